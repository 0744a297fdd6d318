package gpu

import (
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
	if s.job.Shared {
		rows.GPU = s.locks.keepOwn(s.job.Origin.RunID, rows.GPU)
	}
	if s.job.IsOver {
		s.locks.release(0)
	}
	return rows
}

func (s *cards) Close(int64) { s.Sampler.Close() }
