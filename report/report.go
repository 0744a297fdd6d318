// Package report summarises a run: rows and manifests in, text or JSON out.
// docs/report.md says what each figure means.
package report

import (
	"encoding/json"
	"io"

	"github.com/gpuprof/gpuprof/report/internal/calls"
	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/findings"
	"github.com/gpuprof/gpuprof/report/internal/gpus"
	"github.com/gpuprof/gpuprof/report/internal/hosts"
	"github.com/gpuprof/gpuprof/report/internal/named"
	"github.com/gpuprof/gpuprof/report/internal/recorders"
	"github.com/gpuprof/gpuprof/report/internal/series"
	"github.com/gpuprof/gpuprof/report/internal/steps"
	"github.com/gpuprof/gpuprof/report/internal/text"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary accumulates a run in memory that does not grow with its length.
// Writing a report leaves it as it was, so more may be added afterwards.
// It is not safe for concurrent use.
type Summary struct {
	rowSummary
	recorders recorders.Summary
	damaged   []string
}

type rowSummary struct {
	steps   steps.Summary
	spans   named.Spans
	metrics named.Metrics
	calls   calls.Summary
	gpus    gpus.Summary
	hosts   hosts.Summary
}

// New returns an empty summary.
func New() *Summary { return &Summary{} }

// Add takes a batch of rows and keeps no reference to it. Each process's steps
// must come in time order; tables and processes may be interleaved in any way.
func (s *Summary) Add(rows trace.Rows) {
	for i := range rows.Steps {
		s.steps.Add(&rows.Steps[i])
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

// AddManifest takes a recorder's manifest, before or after its rows. It
// replaces any earlier one from the same recorder.
func (s *Summary) AddManifest(m trace.Manifest) { s.recorders.Add(m) }

// WriteText writes the report as plain text, at most 100 columns wide.
func (s *Summary) WriteText(w io.Writer) error {
	_, err := io.WriteString(w, text.Render(s.figures()))
	return err
}

// WriteJSON writes the report as one JSON object.
func (s *Summary) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(s.figures())
}

func (s *Summary) figures() *figures.Report {
	training := s.steps.Figures()
	steady := series.Between(training.SteadyFrom, training.SteadyTo)
	s.gpus.DescribePhases(training.Steps.Phases, steady)
	r := &figures.Report{
		FormatVersion: figures.FormatVersion,
		Run:           s.recorders.Figures(),
		Damaged:       append([]string{}, s.damaged...),
		Steps:         training.Steps,
		Ranks:         training.Ranks,
		Spans:         s.spans.Figures(),
		Metrics:       s.metrics.Figures(),
		Calls:         s.calls.Figures(),
		GPUs:          s.gpus.Figures(s.recorders.Manifests(), steady, training.Steps.Duration),
		Hosts:         s.hosts.Hosts(training.SteadyFrom, training.SteadyTo),
		Ports:         s.hosts.Ports(training.SteadyFrom, training.SteadyTo),
	}
	r.Complete = r.Complete && len(s.damaged) == 0
	findings.Add(r)
	return r
}
