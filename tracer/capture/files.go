package capture

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func findTraces(paths []string) (files []string, _ error) {
	if len(paths) == 0 {
		return nil, errors.New("no trace given; name a file from torch.profiler, or a directory of them")
	}
	for _, path := range paths {
		found := []string{path}
		info, err := os.Stat(path)
		if err != nil {
			return nil, fmt.Errorf("cannot import %s: %w; name a trace, or a directory of them", path, layout.Cause(err))
		}
		if info.IsDir() {
			if found, err = tracesIn(path); err != nil {
				return nil, err
			}
		}
		files = append(files, found...)
	}
	return files, nil
}

// tracesIn puts shorter names first, so that step 10 follows step 9.
func tracesIn(dir string) (files []string, _ error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot import %s: %w; name a directory that you can read", dir, layout.Cause(err))
	}
	for _, entry := range entries {
		name := strings.ToLower(entry.Name())
		if !entry.IsDir() && name[0] != '.' && (strings.HasSuffix(name, ".json") || strings.HasSuffix(name, ".gz")) {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s has no .json or .gz file; name the traces, or the directory that they are in", dir)
	}
	slices.SortStableFunc(files, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
	return files, nil
}

// process has one trace or, where the profiler's schedule repeated, several.
type process struct {
	trace.Process
	// traced is the host that its traces name, which Host may not be.
	traced  string
	windows []window
	steps   int64
}

type window struct {
	path     string
	from, to time.Time
}

// handlerName is how tensorboard_trace_handler names a file: for the host, the pid and the time.
var handlerName = regexp.MustCompile(`^(.+)_\d+\.\d+\.pt\.trace\.json`)

func hostOf(path string, t *kineto.Trace) string {
	if named := handlerName.FindStringSubmatch(filepath.Base(path)); named != nil && t.Host == "" {
		return strings.ToValidUTF8(named[1], "?")
	}
	return cmp.Or(t.Host, "unknown")
}

func (i *importer) processOf(w window, t *kineto.Trace, pid int32) (*process, error) {
	next := &process{traced: hostOf(w.path, t), windows: []window{w}}
	next.Process = trace.Process{Origin: trace.Origin{RunID: i.manifest.RunID, Host: next.traced}, PID: pid, Rank: t.Rank}
	for _, p := range i.processes {
		sameID, sameRank := p.PID == pid && p.traced == next.traced, ptr.Equal(p.Rank, t.Rank)
		switch {
		case sameID && sameRank:
			return p, p.addWindow(w)
		case sameRank && t.Rank != nil:
			return nil, fmt.Errorf("%s and %s are both rank %d, of different processes; import one job's traces at a time",
				p.windows[0].path, w.path, *t.Rank)
		case sameID:
			// Ranks with one pid are on different nodes, and the run must tell them apart.
			next.Host = fmt.Sprintf("%s-%d", next.traced, len(i.processes))
		}
	}
	i.processes = append(i.processes, next)
	return next, nil
}

func (p *process) addWindow(next window) error {
	// A schedule with no wait starts a trace as the last one ends.
	const slack = time.Millisecond
	for _, w := range p.windows {
		if next.from.Add(slack).Before(w.to) && w.from.Add(slack).Before(next.to) || next.from.Equal(w.from) {
			return fmt.Errorf("%s and %s trace the same process at the same time; import only one of them", w.path, next.path)
		}
	}
	p.windows = append(p.windows, next)
	return nil
}
