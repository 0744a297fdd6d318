package gpu

import (
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/dcgm"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// cards is a Sampler as a recorder uses it.
type cards struct {
	*Sampler
	job   *source.Job
	use   steps.GPUSamples
	locks cardLocks
}

// NewSource must follow the step builder, whose rows it gives their GPU figures.
func NewSource(job *source.Job) (source.Source, error) {
	sampler, err := Start(Options{
		Start: job.StartGPUSampler, Unchecked: job.Awaited, Numbering: job.GPUNumbering,
		Origin: job.Origin, Epoch: job.Epoch, GPUs: job.GPUs, Exporter: job.DCGMExporter, Scrape: dcgm.ScrapeIn(job.Helper),
	})
	return &cards{Sampler: sampler, job: job}, err
}

func (*cards) Environment() []string { return nil }

func (s *cards) Change(c tree.Change) {
	switch {
	case c.Kind == tree.Identified:
		s.AddProcess(c.PID, c.Environ)
	case c.Kind == tree.Mapped && c.IsCUDA():
		s.UsesCUDA(c.PID)
	case c.Kind == tree.Exited:
		s.RemoveProcess(c.PID)
	}
}

func (s *cards) Collect(now int64, rows *trace.Rows) {
	rows.GPU = s.Take()
	s.use.Attach(*rows, s.CardsOf)
	s.tellBusy(now, rows.GPU)
	if s.job.Shared {
		rows.GPU = s.locks.keepOwn(s.job.Origin.RunID, rows.GPU)
	}
	if s.job.Has(source.RecordingOver) {
		s.locks.release(nil)
	}
}

// tellBusy gives the step builder the busiest card of each process whose waits it has to find.
func (s *cards) tellBusy(now int64, samples []trace.GPU) {
	if len(samples) == 0 {
		return
	}
	for pid := range s.job.Members {
		if !s.job.MarksOf(pid).FindsWaits {
			continue
		}
		own, busiest := s.CardsOf(pid), -1.0
		for _, sample := range samples {
			if sample.BusyPct != nil && slices.Contains(own, sample.UUID) {
				busiest = max(busiest, *sample.BusyPct)
			}
		}
		if busiest >= 0 {
			s.job.Events.Add(event.Event{Kind: event.Busy, PID: pid, Time: now, Value: busiest / 100})
		}
	}
}

func (s *cards) Describe(m *trace.Manifest) {
	status := s.Status()
	if status.Source != "" {
		m.Sources["gpu"] = status.Source
	}
	m.Hardware.Driver, m.Hardware.Accelerators = status.Inventory.Driver, status.Inventory.Cards
	m.GPUs = status.GPUs
	m.Losses["gpu_samples_dropped"] = status.Dropped
	m.Unmeasured = append(m.Unmeasured, status.Unmeasured...)
}

func (s *cards) Close(int64) { s.Sampler.Close() }
