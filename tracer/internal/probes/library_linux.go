package probes

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxLibraries = 256

// library is one file, read once for all the processes that map it. It stays
// open, so that probes go to the file that was read even if it is replaced.
type library struct {
	file    *os.File
	name    string
	family  family
	hasStep bool
	// The rest is set by another goroutine, until read is true.
	read             atomic.Bool
	sites, tripwires []bpf.Site
	problems         []trace.Unmeasured
}

func (l *library) path() string { return fmt.Sprintf("/proc/self/fd/%d", l.file.Fd()) }

// open finds the library behind a mapping, and starts reading it if it is new.
func (s *Source) open(pid int32, m tree.Mapping) (*library, error) {
	file, err := m.Open(pid)
	if err != nil {
		return nil, err
	}
	id, err := tree.IDOf(file)
	switch lib := s.libraries[id]; {
	case err != nil || lib != nil:
		return lib, errors.Join(err, file.Close())
	case len(s.libraries) == maxLibraries:
		return nil, errors.Join(fmt.Errorf("the job has mapped more than %d libraries to probe", maxLibraries), file.Close())
	}
	lib := &library{file: file, name: filepath.Base(m.Path), family: familyOf(m.Path), hasStep: s.stepSymbol.isIn(m.Path)}
	s.libraries[id] = lib
	go func() {
		lib.findSites(file, s.stepSymbol)
		slog.Debug("library found", "path", m.Path, "sites", len(lib.sites))
		lib.read.Store(true)
		s.wakeUp()
	}()
	return lib, nil
}
