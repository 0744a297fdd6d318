package summary

import (
	"runtime"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/snapshot"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// maxReaders is modest, for a login node.
const maxReaders = 8

// Snapshot gives what the rows so far have come to, for Gather.
func (s *Summary) Snapshot() []byte { return snapshot.Encode(&s.rowSummary) }

// Gather reads the rows only of recorders that left no usable snapshot.
func Gather(dir string) (*Summary, error) { return readOne(dir, true) }

// readOne summarises recorders side by side, and merges them in order so that the figures repeat exactly.
func readOne(dir string, useSnapshots bool) (*Summary, error) {
	runs, err := openParts([]string{dir})
	if err != nil {
		return nil, err
	}
	run, whole, merged := runs[0], New(), map[string]bool{}
	for _, m := range run.Manifests {
		whole.AddManifest(m)
		var part rowSummary
		if merged[m.Recorder] = useSnapshots && m.Closed && snapshot.Decode(run.Snapshot(m.Recorder), &part) == nil; merged[m.Recorder] {
			whole.merge(&part)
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
	return whole, nil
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
