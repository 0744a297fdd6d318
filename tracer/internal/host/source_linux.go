package host

import (
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// hostSource is a Sampler as a recorder uses it.
type hostSource struct {
	source.Base
	job *source.Job
	// sampler is an idle one, with no PID, until an awaited job has a process.
	sampler *Sampler
}

// NewSource never fails.
func NewSource(job *source.Job) (source.Source, error) {
	s := &hostSource{job: job, sampler: &Sampler{closing: make(chan struct{})}}
	if !job.Awaited {
		s.start(int32(job.PID))
	}
	return s, nil
}

func (s *hostSource) start(first int32) {
	job := s.job
	s.sampler = Start(Options{
		PID: first, Running: job.Attach, Origin: job.Origin, Recorder: job.Recorder, Epoch: job.Epoch,
	})
}

func (s *hostSource) Change(c tree.Change) {
	switch c.Kind {
	case tree.Forked:
		if s.sampler.opts.PID == 0 {
			s.start(c.PID)
		}
		s.sampler.AddProcess(c.PID)
	case tree.Exited:
		s.sampler.RemoveProcess(c.PID)
	}
}

func (s *hostSource) Collect(int64, trace.Rows) (rows trace.Rows) {
	s.sampler.SetTrainers(s.job.Trainers)
	rows.Host, rows.Ports = s.sampler.Take()
	return rows
}

func (s *hostSource) Describe(m *trace.Manifest) { s.sampler.Describe(m) }

func (s *hostSource) Close(int64) { s.sampler.Close() }
