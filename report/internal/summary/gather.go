package summary

import (
	"runtime"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/snapshot"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// maxReaders is modest, for a login node.
const maxReaders = 8

// AppendSnapshot adds to data what the rows so far have come to.
func (s *Summary) AppendSnapshot(data []byte) []byte { return snapshot.Append(data, &s.rowSummary) }

// Restore undoes AppendSnapshot, or is nil for what is no snapshot from this build.
func Restore(data []byte) *Summary {
	var rows rowSummary
	if snapshot.Decode(data, &rows) != nil {
		return nil
	}
	// Merging rebuilds what a snapshot leaves out.
	s := New()
	s.merge(&rows)
	return s
}

// Gather reads the rows only of recorders that left no usable snapshot.
func Gather(dir string) (*Summary, error) {
	runs, err := openParts([]string{dir})
	if err != nil {
		return nil, err
	}
	return Assemble(runs[0], func(m trace.Manifest) *Summary {
		if !m.Closed {
			return nil
		}
		return Restore(runs[0].Snapshot(m.Recorder))
	}), nil
}

// Assemble merges each recorder's summary, and reads the rows of those for which summaryOf is nil.
// It reads them side by side, and merges them in order so that the figures repeat exactly.
func Assemble(run *trace.Run, summaryOf func(trace.Manifest) *Summary) *Summary {
	whole, merged := New(), map[string]bool{}
	for _, m := range run.Manifests {
		whole.AddManifest(m)
		if part := summaryOf(m); part != nil {
			whole.merge(&part.rowSummary)
			merged[m.Recorder] = true
		}
	}
	parts, damaged := run.Parts()
	whole.addDamage(damaged)
	inOrder := make(chan chan *Summary, min(runtime.GOMAXPROCS(0), maxReaders))
	go func() {
		defer close(inOrder)
		for _, part := range slices.DeleteFunc(parts, func(p trace.Part) bool { return merged[p.Recorder] }) {
			done := make(chan *Summary, 1)
			inOrder <- done
			go func() {
				s := New()
				s.addDamage(part.Scan(s.Add))
				done <- s
			}()
		}
	}()
	for done := range inOrder {
		part := <-done
		whole.merge(&part.rowSummary)
		whole.damaged = append(whole.damaged, part.damaged...)
	}
	return whole
}

func (s *Summary) addDamage(errs []error) {
	for _, err := range errs {
		s.damaged = append(s.damaged, err.Error())
	}
}

// merge takes over another recorder's accumulators.
func (s *rowSummary) merge(other *rowSummary) {
	s.steps.Merge(&other.steps)
	s.spent.Merge(&other.spent)
	s.spans.Merge(&other.spans)
	s.metrics.Merge(&other.metrics)
	s.calls.Merge(&other.calls)
	s.gpus.Merge(&other.gpus)
	s.hosts.Merge(&other.hosts)
}
