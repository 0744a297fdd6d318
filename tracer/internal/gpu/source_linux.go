package gpu

import (
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/dcgm"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// cards is a Sampler as a recorder uses it.
type cards struct {
	source.Base
	*Sampler
	job   *source.Job
	use   steps.GPUSamples
	locks cardLocks
}

// NewSource fails for a value of --gpus or --dcgm-exporter that cannot work.
func NewSource(job *source.Job) (source.Source, error) {
	exporter, err := dcgm.ParseURL(job.DCGMExporter)
	if err := job.Refuse(err); err != nil {
		return nil, err
	}
	opts := Options{
		Start: job.StartGPUSampler, Origin: job.Origin, Epoch: job.Epoch,
		GPUs: job.GPUs, Numbering: job.GPUNumbering, Unchecked: job.Awaited,
		Exporter: exporter, Helper: &job.Helper,
	}
	sampler, err := Start(opts)
	if err != nil && job.Refuse(err) == nil {
		opts.GPUs = ""
		sampler, err = Start(opts)
	}
	return &cards{Sampler: sampler, job: job, locks: cardLocks{}}, err
}

func (s *cards) Change(c tree.Change) { s.Sampler.Change(c) }

func (s *cards) Collect(now int64, built trace.Rows) (rows trace.Rows) {
	rows.GPU = s.Take()
	built.GPU = rows.GPU
	s.use.Attach(built, s.CardsOf)
	s.tellBusy(now, rows.GPU)
	if s.job.Shared {
		rows.GPU = s.locks.keepOwn(s.job.Origin.RunID, rows.GPU)
	}
	if s.job.IsOver {
		s.locks.release(0)
	}
	return rows
}

// tellBusy gives the step builder the busiest card of each process whose waits it has to find.
func (s *cards) tellBusy(now int64, samples []trace.GPU) {
	if len(samples) == 0 {
		return
	}
	for pid := range s.job.Members {
		if !s.job.Builder.MarksOf(pid).FindsWaits {
			continue
		}
		own := s.CardsOf(pid)
		busy := lo.FilterMap(samples, func(sample trace.GPU, _ int) (float64, bool) {
			return lo.FromPtr(sample.BusyPct), sample.BusyPct != nil && slices.Contains(own, sample.UUID)
		})
		if len(busy) > 0 {
			s.job.Events.Add(event.Event{Kind: event.Busy, PID: pid, Time: now, Value: slices.Max(busy) / 100})
		}
	}
}

func (s *cards) Close(int64) { s.Sampler.Close() }
