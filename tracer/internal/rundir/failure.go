package rundir

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
)

var (
	errRemoved = errors.New("the directory was removed")
	errTaken   = errors.New("the directory now holds another run")
)

// checkOwner keeps a recorder whose directory was removed out of a later run of the same name.
// A missing claim proves nothing: the recorder that made it takes it back if its own job cannot start.
func (w *Writer) checkOwner() error {
	if first, now := w.firstOwner(), ownerOf(w.dir); now != "" && now != first {
		return errTaken
	}
	return nil
}

func ownerOf(dir string) string {
	claim, _ := layout.Read(filepath.Join(dir, layout.RunID), 1)
	return strings.TrimSpace(string(claim))
}

// explainMissing says why a path in the directory does not exist.
func (w *Writer) explainMissing(err error) error {
	if noRoom := w.noRoom.Load(); noRoom != nil {
		return cmp.Or(errors.Unwrap(*noRoom), *noRoom)
	}
	if _, missing := os.Stat(w.dir); errors.Is(missing, os.ErrNotExist) {
		return errRemoved
	}
	return err
}

func remedyFor(err error) string {
	switch {
	case IsFull(err):
		return "free space there, or name another directory with -o"
	case errors.Is(err, errRemoved), errors.Is(err, errTaken):
		return "leave the directory in place until the job ends"
	}
	return "name a directory on another file system with -o"
}
