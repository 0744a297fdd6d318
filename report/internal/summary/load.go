package summary

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// runFiles is a run's recorders, each once, from one directory or several.
type runFiles struct {
	manifests []trace.Manifest
	parts     []trace.Part
	damaged   []error
	// dirs are in the order in which they were taken, and homes has the one of each recorder.
	dirs  []*trace.Run
	homes map[string]*trace.Run
}

// Load reads the rows of the run in dirs.
func Load(dirs ...string) (*Summary, error) {
	run, err := openRun(dirs)
	if err != nil {
		return nil, err
	}
	return run.assemble(noSnapshots), nil
}

func noSnapshots(trace.Manifest) *Summary { return nil }

// Scan visits the rows of the run in dirs.
func Scan(dirs []string, visit func(trace.Rows)) (_ []trace.Manifest, damaged []error, _ error) {
	run, err := openRun(dirs)
	if err != nil {
		return nil, nil, err
	}
	return run.manifests, run.scan(visit), nil
}

func (c runFiles) scan(visit func(trace.Rows)) []error {
	damaged := lo.FlatMap(c.parts, func(part trace.Part, _ int) []error { return part.Scan(visit) })
	return slices.Concat(c.damaged, damaged)
}

func openRun(dirs []string) (runFiles, error) {
	if len(dirs) == 0 {
		return runFiles{}, errors.New("no run directory given; name one that `gpuprof run` wrote")
	}
	var parts []*trace.Run
	for _, dir := range dirs {
		part, err := trace.Open(dir)
		if err != nil {
			return runFiles{}, err
		}
		parts = append(parts, part)
		runID := parts[0].Manifests[0].RunID
		switch other, differs := lo.Find(part.Manifests, func(m trace.Manifest) bool { return m.RunID != runID }); {
		case differs && len(parts) == 1:
			return runFiles{}, fmt.Errorf("%s mixes runs %q and %q; give each run a directory of its own",
				dir, runID, other.RunID)
		case differs:
			return runFiles{}, fmt.Errorf("%s holds run %q but %s holds run %q; report on one run at a time",
				dirs[0], runID, dir, other.RunID)
		}
	}
	return filesOf(parts...), nil
}

// NewestFirst sorts a run's directories. Of two copies of a recorder, the one in the earlier directory is read.
func NewestFirst(dirs []*trace.Run) []*trace.Run {
	updated := func(dir *trace.Run) time.Time {
		return lo.LatestBy(dir.Manifests, func(m trace.Manifest) time.Time { return m.UpdatedAt }).UpdatedAt
	}
	closed := func(dir *trace.Run) int { return lo.CountBy(dir.Manifests, isClosed) }
	return slices.SortedStableFunc(slices.Values(dirs), func(a, b *trace.Run) int {
		return cmp.Or(updated(b).Compare(updated(a)), closed(b)-closed(a))
	})
}

func filesOf(dirs ...*trace.Run) runFiles {
	all := runFiles{dirs: NewestFirst(dirs), homes: map[string]*trace.Run{}}
	isTaken := func(recorder string) bool { return all.homes[recorder] != nil }
	for _, dir := range all.dirs {
		manifests := lo.Reject(dir.Manifests, func(m trace.Manifest, _ int) bool { return isTaken(m.Recorder) })
		if len(manifests) == 0 {
			continue
		}
		parts, damaged := dir.Parts()
		all.manifests, all.damaged = append(all.manifests, manifests...), append(all.damaged, damaged...)
		all.parts = append(all.parts, slices.DeleteFunc(parts, func(p trace.Part) bool { return isTaken(p.Recorder) })...)
		for _, m := range manifests {
			all.homes[m.Recorder] = dir
		}
	}
	return all
}

func (c runFiles) partOf(recorder string) (_ trace.Part, found bool) {
	return lo.Find(c.parts, func(p trace.Part) bool { return p.Recorder == recorder })
}

// scanSteps lists the files again, since a running job adds to them.
func (c runFiles) scanSteps(ctx context.Context, first, last int64, visit func(trace.Rows), tables ...string) []error {
	now := filesOf(c.dirs...)
	for _, part := range now.parts {
		if _, found := c.partOf(part.Recorder); found {
			now.damaged = append(now.damaged, part.ScanSteps(ctx, first, last, visit, tables...)...)
		}
	}
	return now.damaged
}
