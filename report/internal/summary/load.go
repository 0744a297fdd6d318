package summary

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Load reads the rows of the run in dirs.
func Load(dirs ...string) (*Summary, error) {
	if len(dirs) == 1 {
		runs, err := openParts(dirs)
		if err != nil {
			return nil, err
		}
		return Assemble(runs[0], func(trace.Manifest) *Summary { return nil }), nil
	}
	s := New()
	manifests, damaged, err := Scan(dirs, s.Add)
	if err != nil {
		return nil, err
	}
	for _, m := range manifests {
		s.AddManifest(m)
	}
	s.addDamage(damaged)
	return s, nil
}

// Scan visits the rows of the run in dirs. A recorder that is in more than one counts once.
func Scan(dirs []string, visit func(trace.Rows)) (_ []trace.Manifest, damaged []error, _ error) {
	parts, err := openParts(dirs)
	if err != nil {
		return nil, nil, err
	}
	// Of two copies of a recorder the first is read, so it should be the fuller.
	slices.SortStableFunc(parts, func(a, b *trace.Run) int {
		closedA, updatedA := progress(a)
		closedB, updatedB := progress(b)
		return cmp.Or(updatedB.Compare(updatedA), cmp.Compare(closedB, closedA))
	})
	l := loader{visit: visit, recorders: map[recorderID]bool{}, owners: map[processID]*trace.Run{}}
	for _, part := range parts {
		damaged = append(damaged, l.read(part)...)
	}
	return l.manifests, damaged, nil
}

func openParts(dirs []string) ([]*trace.Run, error) {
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

type recorderID struct{ host, name string }

type processID struct {
	host string
	pid  int32
}

type loader struct {
	visit     func(trace.Rows)
	manifests []trace.Manifest
	recorders map[recorderID]bool
	// owners has the part in which each process was first seen. Rows do not name
	// their recorder, so where parts overlap this is what tells the copies.
	owners map[processID]*trace.Run
}

func (l *loader) read(part *trace.Run) (damaged []error) {
	repeats, repeated := 0, map[recorderID]bool{}
	for _, m := range part.Manifests {
		if id := (recorderID{m.Host, m.Recorder}); l.recorders[id] {
			repeats++
			repeated[id] = true
		} else {
			l.recorders[id] = true
			l.manifests = append(l.manifests, m)
		}
	}
	if repeats == len(part.Manifests) {
		return nil
	}
	copied := func(p *trace.Process) bool {
		id := processID{p.Host, p.PID}
		if l.owners[id] == nil {
			l.owners[id] = part
		}
		return repeats > 0 && l.owners[id] != part
	}
	return part.Scan(func(rows trace.Rows) {
		// GPU samples may stay: an instant that was sampled twice weighs no more.
		rows.Steps = slices.DeleteFunc(rows.Steps, func(r trace.Step) bool { return copied(&r.Process) })
		rows.Spans = slices.DeleteFunc(rows.Spans, func(r trace.Span) bool { return copied(&r.Process) })
		rows.Metrics = slices.DeleteFunc(rows.Metrics, func(r trace.Metric) bool { return copied(&r.Process) })
		rows.Calls = slices.DeleteFunc(rows.Calls, func(r trace.Call) bool { return copied(&r.Process) })
		rows.Windows = slices.DeleteFunc(rows.Windows, func(r trace.Window) bool { return copied(&r.Process) })
		rows.Host = slices.DeleteFunc(rows.Host, func(r trace.Host) bool { return repeated[recorderID{r.Host, r.Recorder}] })
		rows.Ports = slices.DeleteFunc(rows.Ports, func(r trace.Port) bool { return repeated[recorderID{r.Host, r.Recorder}] })
		l.visit(rows)
	})
}
