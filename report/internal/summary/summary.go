// Package summary accumulates a run, from rows or from snapshots of them, and gives its figures.
package summary

import (
	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/calls"
	"github.com/gpuprof/gpuprof/report/internal/device"
	"github.com/gpuprof/gpuprof/report/internal/findings"
	"github.com/gpuprof/gpuprof/report/internal/gpus"
	"github.com/gpuprof/gpuprof/report/internal/hosts"
	"github.com/gpuprof/gpuprof/report/internal/memory"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stacks"
	"github.com/gpuprof/gpuprof/report/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary is what report.Summary describes. Its zero value is empty.
type Summary struct {
	parts     []part
	recorders recorders
	damaged   []error
	byAttempt byAttempt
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
	if s.byAttempt.latest != nil {
		s.byAttempt.latest.Add(rows)
	}
	for _, p := range s.accumulators() {
		p.Add(rows)
	}
}

// AddManifest takes a recorder's latest manifest.
func (s *Summary) AddManifest(m trace.Manifest) {
	s.recorders.Add(m)
	if latest := s.byAttempt.latest; latest != nil && hasRecorder(latest.recorders, m.Recorder) {
		latest.AddManifest(m)
	}
}

// Figures leaves the summary as it was.
func (s *Summary) Figures() *model.Report {
	r := &model.Report{FormatVersion: model.FormatVersion, Run: s.recorders.Figures(), Part: s.part, Scan: s.scan}
	for _, err := range s.damaged {
		r.Damaged = append(r.Damaged, err.Error())
	}
	r.Complete = r.Complete && len(s.damaged) == 0
	for _, p := range s.accumulators() {
		p.Describe(r, s.recorders)
	}
	s.recorders.describeCardMemory(r)
	r.Cards = append([]model.GPU{}, r.GPUs...)
	var attempts []*model.Report
	if s.byAttempt.latest != nil {
		attempts = s.byAttempt.combine(r)
	}
	findings.Add(r, attempts)
	if len(r.Attempts) == 1 {
		markOnlyAttempt(r)
	}
	for _, m := range s.recorders {
		r.Throughput.Workload = combined(r.Throughput.Workload, m.Workload)
	}
	AddThroughput(r, s.Workload)
	return r
}

// accumulator sums up some tables, in memory that does not grow with the run. Its zero value is
// empty, and its fields are exported so that a snapshot has them.
type accumulator interface {
	// Add takes its tables' rows from a batch, and keeps no reference to them.
	Add(trace.Rows)
	// Describe fills in its part of a report, and leaves it as it was.
	Describe(r *model.Report, manifests []trace.Manifest)
}

// accumulators lists them all. Each may use what those before it have described.
var accumulators = []func() part{
	partOf[steps.Summary],
	partOf[memory.Summary],
	partOf[spans],
	partOf[metrics],
	partOf[gpus.Summary],
	partOf[calls.Summary],
	partOf[device.Summary],
	partOf[device.Operators],
	partOf[hosts.Summary],
	partOf[wallTime],
	partOf[stacks.Summary],
}

type part struct {
	accumulator
	// merge takes over the same accumulator of another recorder.
	merge func(other accumulator)
}

func partOf[T any, P interface {
	*T
	accumulator
	Merge(*T)
}]() part {
	own := P(new(T))
	return part{own, func(other accumulator) { own.Merge(other.(P)) }}
}

func (s *Summary) accumulators() []part {
	if s.parts == nil {
		s.parts = lo.Map(accumulators, func(newPart func() part, _ int) part { return newPart() })
	}
	return s.parts
}

func (s *Summary) merge(other *Summary) {
	for i, p := range s.accumulators() {
		p.merge(other.accumulators()[i].accumulator)
	}
}

// snapshotted gives what a snapshot holds.
func (s *Summary) snapshotted() []any {
	return lo.Map(s.accumulators(), func(p part, _ int) any { return p.accumulator })
}
