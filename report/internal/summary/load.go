package summary

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// contents is a run's recorders, each once, from one directory or several.
type contents struct {
	manifests []trace.Manifest
	parts     []trace.Part
	damaged   []error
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
	for _, part := range run.parts {
		run.damaged = append(run.damaged, part.Scan(visit)...)
	}
	return run.manifests, run.damaged, nil
}

func openRun(dirs []string) (contents, error) {
	copies, err := openDirs(dirs)
	if err != nil {
		return contents{}, err
	}
	// Of two copies of a recorder the first is read, so it should be the fuller.
	slices.SortStableFunc(copies, func(a, b *trace.Run) int {
		closedA, updatedA := progress(a)
		closedB, updatedB := progress(b)
		return cmp.Or(updatedB.Compare(updatedA), cmp.Compare(closedB, closedA))
	})
	return contentsOf(copies...), nil
}

func contentsOf(dirs ...*trace.Run) (all contents) {
	taken := map[string]bool{}
	for _, dir := range dirs {
		manifests := slices.DeleteFunc(slices.Clone(dir.Manifests), func(m trace.Manifest) bool { return taken[m.Recorder] })
		if len(manifests) == 0 {
			continue
		}
		parts, damaged := dir.Parts()
		all.manifests, all.damaged = append(all.manifests, manifests...), append(all.damaged, damaged...)
		all.parts = append(all.parts, slices.DeleteFunc(parts, func(p trace.Part) bool { return taken[p.Recorder] })...)
		for _, m := range manifests {
			taken[m.Recorder] = true
		}
	}
	return all
}

func openDirs(dirs []string) ([]*trace.Run, error) {
	if len(dirs) == 0 {
		return nil, errors.New("no run directory given; name one that `gpuprof run` wrote")
	}
	var parts []*trace.Run
	for _, dir := range dirs {
		part, err := trace.Open(dir)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
		runID := parts[0].Manifests[0].RunID
		for _, m := range part.Manifests {
			switch {
			case m.RunID == runID:
			case len(parts) == 1:
				return nil, fmt.Errorf("%s mixes runs %q and %q; give each run a directory of its own", dir, runID, m.RunID)
			default:
				return nil, fmt.Errorf("%s holds run %q but %s holds run %q; report on one run at a time", dirs[0], runID, dir, m.RunID)
			}
		}
	}
	return parts, nil
}

func progress(part *trace.Run) (closed int, updated time.Time) {
	for _, m := range part.Manifests {
		if m.Closed {
			closed++
		}
		if m.UpdatedAt.After(updated) {
			updated = m.UpdatedAt
		}
	}
	return closed, updated
}
