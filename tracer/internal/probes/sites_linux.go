package probes

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/symbols"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func (l *library) findSites(contents io.ReaderAt, step stepSymbol) {
	// Neither debug/elf nor the disassembler is hardened, and the job chooses the file.
	defer func() {
		if problem := recover(); problem != nil {
			l.sites, l.tripwires = nil, nil
			l.problems = append(l.problems, unprobed(l.family, l.name, fmt.Errorf("it is malformed (%v)", problem)))
		}
	}()
	file, err := symbols.Open(contents)
	switch {
	case err != nil, l.family == none:
	case l.family == torch:
		err = l.findMarks(file)
	case l.family == cxxRuntime:
		l.sites, err = findEntries(file, bpf.FrameUnwind, catch)
	default:
		if err = l.findCalls(file); err == nil && l.family == cuda {
			l.tripwires, err = findEntries(file, bpf.Tripwire, cudaSigns...)
		}
	}
	if err != nil {
		l.sites = nil
		l.problems = append(l.problems, unprobed(l.family, l.name, err))
	}
	if file != nil && l.hasStep {
		if err := l.findStep(file, step); err != nil {
			l.problems = append(l.problems, step.missed(fmt.Sprintf("cannot probe %s: %v", l.name, err)))
		}
	}
}

const stockRemedy = "use a stock build of the library that gpuprof may read"

func unprobed(f family, name string, err error) trace.Unmeasured {
	note := source.NoSteps(fmt.Sprintf("cannot probe %s: %v", name, err), stockRemedy)
	switch f {
	case torch:
		note.Remedy = "use --probes python, or " + note.Remedy
	case cxxRuntime:
		note.ID, note.What = "backward_errors", "the end of a backward pass that raises"
	case cuda:
		note.ID, note.What = "cuda_calls", "CUDA calls"
	case nccl:
		note.ID, note.What = "nccl_calls", "NCCL calls"
	}
	return note
}

func at(point symbols.Point, site bpf.Site) bpf.Site {
	site.Offset, site.Stepped = point.Offset, point.Stepped
	return site
}

func entries(found []symbols.Function, site bpf.Site) []bpf.Site {
	return lo.Map(found, func(f symbols.Function, _ int) bpf.Site { return at(f.Entry(), site) })
}

func findEntries(file *symbols.File, role bpf.Role, names ...string) ([]bpf.Site, error) {
	found, err := file.Exported(func(name []byte) (string, bool) { return "", slices.Contains(names, string(name)) })
	return entries(found[""], bpf.Site{Role: role}), err
}

func (l *library) findCalls(file *symbols.File) error {
	apis := map[string]string{}
	for _, f := range functions {
		for _, symbol := range f.symbols() {
			apis[symbol] = f.api
		}
	}
	found, err := file.Exported(func(name []byte) (string, bool) {
		api, wanted := apis[string(name)]
		return api, wanted
	})
	for i, f := range functions {
		site := bpf.Site{Role: f.role, SizeArg: f.size, TypeArg: f.datatype, HandleArg: f.handle}
		if f.kind != "" {
			site.Function = uint8(i + 1)
			site.Samplable = samplable.Has(site.Function)
		}
		for _, variant := range found[f.api] {
			entry := variant.Entry()
			l.sites = append(l.sites, at(entry, site))
			if past, stackUsed, ok := variant.PastEntry(); ok && entry.Stepped && site.Function != 0 {
				l.sites = append(l.sites, at(past, bpf.Site{Role: bpf.Restart, Function: site.Function, StackUsed: stackUsed}))
			}
		}
	}
	return err
}

func (l *library) findMarks(file *symbols.File) error {
	prefixes := append(lo.Keys(frames), rangeOpen, rangeEnd, saveStart)
	found, err := file.Exported(func(name []byte) (string, bool) {
		return lo.Find(prefixes, func(prefix string) bool { return bytes.HasPrefix(name, []byte(prefix)) })
	})
	var closers []symbols.Function
	for _, prefix := range rangeClose {
		if err == nil && len(closers) == 0 {
			closers, err = file.Local(prefix)
		}
	}
	if err == nil && len(closers) == 0 && len(found[rangeOpen]) > 0 && len(found[rangeEnd]) > 0 {
		closers, err = file.CallersNear(found[rangeOpen][0], found[rangeEnd][0])
	}
	switch {
	case err != nil:
		return err
	case len(found[rangeOpen]) == 0 || len(found[engine]) == 0:
		return errors.New("it lacks the marks of PyTorch 2")
	case len(closers) == 0:
		return errors.New("the function that closes a range was not found in it")
	}
	// The name is the first argument, after the address of the result.
	l.sites = entries(found[rangeOpen], bpf.Site{Role: bpf.RangeOpen, HandleArg: 2})
	l.sites = append(l.sites, entries(closers, bpf.Site{Role: bpf.RangeClose})...)
	l.sites = append(l.sites, entries(found[saveStart], bpf.Site{Role: bpf.SaveStart})...)

	for prefix, activity := range frames {
		for _, f := range found[prefix] {
			if err := l.addFrame(f, activity); err != nil && prefix == engine {
				return fmt.Errorf("in its autograd engine, %w", err)
			} else if err != nil {
				problem := unprobed(torch, l.name, fmt.Errorf("in %s, %w", strings.TrimPrefix(prefix, "_ZN"), err))
				problem.ID, problem.What = "collective_waits", "some waits on collectives"
				if activity == bpf.Checkpoint {
					problem.ID, problem.What = "checkpoints", "checkpoints"
				}
				l.problems = append(l.problems, problem)
			}
		}
	}
	return nil
}

func (l *library) addFrame(f symbols.Function, activity bpf.Activity) error {
	exits, err := f.Exits()
	if err != nil {
		return err
	}
	l.sites = append(l.sites, at(f.Entry(), bpf.Site{Role: bpf.FrameOpen, Activity: activity}))
	for _, exit := range exits {
		site := bpf.Site{Role: bpf.FrameUnwind}
		if exit.InFrame {
			site = bpf.Site{Role: bpf.FrameClose, Activity: activity}
		}
		l.sites = append(l.sites, at(exit, site))
	}
	return nil
}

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
		_ = file.Close()
		return nil, fmt.Errorf("the job has mapped more than %d libraries to probe", maxLibraries)
	}
	name := filepath.Base(m.Path)
	lib := &library{file: file, name: name, family: familyOf(name), hasStep: s.stepSymbol.isIn(name)}
	s.libraries[id] = lib
	go func() {
		lib.findSites(file, s.stepSymbol)
		slog.Debug("library found", "path", m.Path, "sites", len(lib.sites))
		lib.read.Store(true)
		bpf.Wake(s.job.Wake)
	}()
	return lib, nil
}
