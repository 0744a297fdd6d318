package summary

import (
	"cmp"
	"runtime"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// maxReaders is modest, for a login node.
const maxReaders = 8

// AppendSnapshot adds to data what the rows so far have come to.
func (s *Summary) AppendSnapshot(data []byte) []byte {
	return appendSnapshot(data, s.snapshotted()...)
}

// Restore undoes AppendSnapshot, or is nil for what is no snapshot from this build.
func Restore(data []byte) (s *Summary) {
	// A snapshot with a valid checksum may still be malformed.
	defer func() {
		if recover() != nil {
			s = nil
		}
	}()
	rows := New()
	if decodeSnapshot(data, rows.snapshotted()...) != nil {
		return nil
	}
	// Merging rebuilds what a snapshot leaves out.
	s = New()
	s.merge(rows)
	return s
}

// Gather reads the rows only of recorders that left no usable snapshot.
func Gather(dirs ...string) (*Summary, error) { return gather(dirs, runFiles.snapshot) }

func gather(dirs []string, snapshotOf func(runFiles, trace.Manifest) *Summary) (whole *Summary, err error) {
	run, err := openRun(dirs)
	if err != nil {
		return nil, err
	}
	// What makes no sense in a snapshot may show only beside the others, or in the figures.
	defer func() {
		if recover() != nil {
			whole = run.assemble(noSnapshots)
		}
	}()
	whole = run.assemble(func(m trace.Manifest) *Summary { return snapshotOf(run, m) })
	whole.Figures()
	return whole, nil
}

func (c runFiles) snapshot(m trace.Manifest) *Summary {
	if !m.Closed {
		return nil
	}
	return Restore(c.homes[m.Recorder].Snapshot(m.Recorder))
}

// checkedSnapshot is nil for a recorder whose files are damaged, so that reading them says so, as it does in a report.
func (c runFiles) checkedSnapshot(m trace.Manifest) *Summary {
	if part, found := c.partOf(m.Recorder); m.Closed && found && part.Check() != nil {
		return nil
	}
	return c.snapshot(m)
}

// Assemble merges the summaries of a run's recorders. ofOpen gives that of one which has not closed, or nil to have its rows read.
func Assemble(dirs []*trace.Run, ofOpen func(trace.Manifest) *Summary) *Summary {
	run := filesOf(dirs...)
	return run.assemble(func(m trace.Manifest) *Summary {
		if m.Closed {
			return run.checkedSnapshot(m)
		}
		return ofOpen(m)
	})
}

func (c runFiles) assemble(summaryOf func(trace.Manifest) *Summary) *Summary {
	whole := &Summary{scan: c.scanSteps, damaged: slices.Clone(c.damaged)}
	attempts := trace.Attempts(c.manifests)
	for _, manifests := range attempts {
		rows, toRead := whole, map[string]bool{}
		if len(attempts) > 1 {
			rows = New()
		}
		for _, m := range slices.SortedFunc(slices.Values(manifests), byName) {
			whole.AddManifest(m)
			if part := summaryOf(m); part != nil {
				rows.merge(part)
			} else {
				toRead[m.Recorder] = true
			}
		}
		damaged := rows.read(c.parts, func(p trace.Part) bool { return toRead[p.Recorder] })
		whole.damaged = append(whole.damaged, damaged...)
		if rows != whole {
			// Merging takes its argument over, so the whole gets a copy.
			whole.merge(Restore(rows.AppendSnapshot(nil)))
			whole.byAttempt.begin(manifests, rows)
		}
	}
	hasNoManifest := func(p trace.Part) bool { return c.homes[p.Recorder] == nil }
	whole.damaged = append(whole.damaged, whole.read(c.parts, hasNoManifest)...)
	return whole
}

// byName is the order of the parts, so that snapshots and rows are added up alike.
func byName(a, b trace.Manifest) int { return cmp.Compare(a.Recorder, b.Recorder) }

// read takes some recorders' rows side by side, and merges them in order so that the figures repeat exactly.
func (s *Summary) read(parts []trace.Part, isWanted func(trace.Part) bool) (damaged []error) {
	inOrder := make(chan chan *Summary, min(runtime.GOMAXPROCS(0), maxReaders))
	go func() {
		defer close(inOrder)
		for _, part := range parts {
			if !isWanted(part) {
				continue
			}
			done := make(chan *Summary, 1)
			inOrder <- done
			go func() {
				own := New()
				own.damaged = part.Scan(own.Add)
				done <- own
			}()
		}
	}()
	for done := range inOrder {
		part := <-done
		s.merge(part)
		damaged = append(damaged, part.damaged...)
	}
	return damaged
}
