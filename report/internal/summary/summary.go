// Package summary accumulates a run, from rows or from snapshots of them, and gives its figures.
package summary

import (
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/findings"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary is what report.Summary describes. Its zero value is empty.
type Summary struct {
	parts     []part
	recorders recorders
	damaged   []string
	apart     apart
	// part and scan are as model.Report has them.
	part *string
	scan model.Scan
	// Workload overrides that of the manifests.
	Workload trace.Workload
}

// New returns an empty summary.
func New() *Summary { return &Summary{} }

// Add takes a batch of rows and keeps no reference to it.
func (s *Summary) Add(rows trace.Rows) {
	if s.apart.latest != nil {
		s.apart.latest.Add(rows)
	}
	for _, p := range s.accumulators() {
		p.Add(rows)
	}
}

// AddManifest takes a recorder's latest manifest.
func (s *Summary) AddManifest(m trace.Manifest) {
	s.recorders.Add(m)
	s.apart.update(m)
}

// Figures leaves the summary as it was.
func (s *Summary) Figures() *model.Report {
	r := &model.Report{FormatVersion: model.FormatVersion, Run: s.recorders.Figures(), Damaged: slices.Clone(s.damaged)}
	r.Part, r.Scan = s.part, s.scan
	r.Complete = r.Complete && len(s.damaged) == 0
	for _, p := range s.accumulators() {
		p.Describe(r, s.recorders.Manifests())
	}
	r.Cards = append([]model.GPU{}, r.GPUs...)
	var attempts []*model.Report
	if s.apart.latest != nil {
		attempts = s.apart.combine(r)
	}
	findings.Add(r, attempts)
	if len(r.Attempts) == 1 {
		markOnlyAttempt(r)
	}
	for _, m := range s.recorders.Manifests() {
		r.Throughput.Workload = combined(r.Throughput.Workload, m.Workload)
	}
	AddThroughput(r, s.Workload)
	return r
}
