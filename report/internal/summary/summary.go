// Package summary accumulates a run, from rows or from snapshots of them, and gives its figures.
package summary

import (
	"github.com/gpuprof/gpuprof/report/internal/calls"
	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/findings"
	"github.com/gpuprof/gpuprof/report/internal/gpus"
	"github.com/gpuprof/gpuprof/report/internal/hosts"
	"github.com/gpuprof/gpuprof/report/internal/named"
	"github.com/gpuprof/gpuprof/report/internal/recorders"
	"github.com/gpuprof/gpuprof/report/internal/series"
	"github.com/gpuprof/gpuprof/report/internal/spent"
	"github.com/gpuprof/gpuprof/report/internal/steps"
	"github.com/gpuprof/gpuprof/report/internal/throughput"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary is what report.Summary describes. Its zero value is empty.
type Summary struct {
	rowSummary
	recorders recorders.Summary
	damaged   []string
	apart     apart
	// Workload overrides that of the manifests.
	Workload trace.Workload
}

type rowSummary struct {
	steps   steps.Summary
	spent   spent.Summary
	spans   named.Spans
	metrics named.Metrics
	calls   calls.Summary
	gpus    gpus.Summary
	hosts   hosts.Summary
}

// New returns an empty summary.
func New() *Summary { return &Summary{} }

// Add takes a batch of rows and keeps no reference to it.
func (s *Summary) Add(rows trace.Rows) {
	if s.apart.latest != nil {
		s.apart.latest.Add(rows)
	}
	for i := range rows.Steps {
		s.steps.Add(&rows.Steps[i])
		s.spent.Add(&rows.Steps[i])
	}
	for i := range rows.Calls {
		s.calls.Add(&rows.Calls[i])
	}
	for i := range rows.Windows {
		s.calls.AddWindow(&rows.Windows[i])
	}
	for i := range rows.Spans {
		s.gpus.AddSpan(&rows.Spans[i])
		s.spans.Add(&rows.Spans[i])
		s.spent.AddSpan(&rows.Spans[i])
	}
	for i := range rows.Metrics {
		s.metrics.Add(&rows.Metrics[i])
	}
	for i := range rows.GPU {
		s.gpus.Add(&rows.GPU[i])
	}
	for i := range rows.Host {
		s.hosts.Add(&rows.Host[i])
	}
	for i := range rows.Ports {
		s.hosts.AddPort(&rows.Ports[i])
	}
}

// AddManifest takes a recorder's latest manifest.
func (s *Summary) AddManifest(m trace.Manifest) {
	s.recorders.Add(m)
	s.apart.update(m)
}

// Figures leaves the summary as it was.
func (s *Summary) Figures() *figures.Report {
	training := s.steps.Figures()
	steady := series.Between(training.SteadyFrom, training.SteadyTo)
	s.gpus.DescribePhases(training.Steps.Phases, steady)
	r := &figures.Report{
		FormatVersion: figures.FormatVersion,
		Run:           s.recorders.Figures(),
		Damaged:       append([]string{}, s.damaged...),
		Steps:         training.Steps,
		Ranks:         training.Ranks,
		SteadyFrom:    training.SteadyFrom,
		SteadyTo:      training.SteadyTo,
		Spans:         s.spans.Figures(),
		Metrics:       s.metrics.Figures(),
		Calls:         s.calls.Figures(training.Steps.Total - int64(len(training.Ranks))),
		GPUs:          s.gpus.Figures(s.recorders.Manifests(), steady, training.Steps.Duration),
		Hosts:         s.hosts.Hosts(training.SteadyFrom, training.SteadyTo),
		Ports:         s.hosts.Ports(training.SteadyFrom, training.SteadyTo),
	}
	r.Complete = r.Complete && len(s.damaged) == 0
	r.Time = s.spent.Figures(s.recorders.Manifests(), r)
	r.Cards = append([]figures.GPU{}, r.GPUs...)
	if s.apart.latest != nil {
		s.apart.combine(r)
	} else {
		findings.Add(r)
	}
	if len(r.Attempts) == 1 {
		markOnlyAttempt(r)
	}
	for _, m := range s.recorders.Manifests() {
		r.Throughput.Workload = throughput.Combined(r.Throughput.Workload, m.Workload)
	}
	throughput.Add(r, s.Workload)
	return r
}
