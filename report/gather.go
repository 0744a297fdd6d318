package report

import (
	"github.com/gpuprof/gpuprof/report/internal/snapshot"
)

// Snapshot gives what the rows so far have come to, for Gather.
func (s *Summary) Snapshot() []byte { return snapshot.Encode(&s.rowSummary) }

// Gather gives the same figures as Load does for one directory, in a time that does not
// grow with the run. It reads rows only for a recorder that left no snapshot which it can use.
func Gather(dir string) (*Summary, error) {
	parts, err := openParts([]string{dir})
	if err != nil {
		return nil, err
	}
	run, whole := parts[0], New()
	for _, m := range run.Manifests {
		whole.AddManifest(m)
		var part rowSummary
		if m.Closed && snapshot.Decode(run.Snapshot(m.Recorder), &part) == nil {
			whole.merge(&part)
			continue
		}
		whole.addDamage(run.ScanRecorder(m.Recorder, whole.Add))
	}
	whole.addDamage(run.Damaged())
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
	s.spans.Merge(&other.spans)
	s.metrics.Merge(&other.metrics)
	s.calls.Merge(&other.calls)
	s.gpus.Merge(&other.gpus)
	s.hosts.Merge(&other.hosts)
}
