package rundir

import (
	"errors"
	"fmt"
	"os"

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

// explainMissing says why a path in the directory does not exist.
func (w *Writer) explainMissing(err error) error {
	if noRoom := w.noRoom.Load(); noRoom != nil {
		return rootCause(*noRoom)
	}
	if _, missing := os.Stat(w.dir); errors.Is(missing, os.ErrNotExist) {
		return errRemoved
	}
	return err
}

func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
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

// Err is the last failure to write, if there has been one.
func (w *Writer) Err() error {
	if failure := w.failure.Load(); failure != nil {
		return layout.Cause(*failure)
	}
	return nil
}

func (w *Writer) check(err error) {
	if err == nil {
		return
	}
	if errors.Is(err, os.ErrNotExist) {
		err = w.explainMissing(err)
	}
	w.failure.Store(&err)
	w.warned.Do(func() {
		w.warn(fmt.Sprintf("cannot write to %s: %v; the job goes on, and its report will still be printed", w.dir, layout.Cause(err)))
	})
}
