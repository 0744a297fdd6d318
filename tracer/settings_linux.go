package tracer

import (
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
)

// resets each put back the default of a setting that a source may refuse.
var resets = []func(*source.Settings){
	func(s *source.Settings) { s.StepSymbol = "" },
	func(s *source.Settings) { s.Phases = nil },
	func(s *source.Settings) { s.Ranges = nil },
	func(s *source.Settings) { s.Capture = pyhook.CaptureSetting{} },
	func(s *source.Settings) { s.GPUs = "" },
	func(s *source.Settings) { s.DCGMExporter = "" },
	func(s *source.Settings) { s.Probes = "auto" },
}

// Refuse gives back the error of a setting that cannot be used. For a job that must run, it warns and gives nil.
func (o Options) Refuse(err error) error {
	if err == nil || !o.MustRun {
		return err
	}
	o.Warn(err.Error() + "; going on without that setting")
	return nil
}

// startSource, for a job that must run, leaves out each setting whose absence changes the source's refusal.
func (r *Recorder) startSource(start source.Starter) (source.Source, error) {
	started, refusal := start(r.job)
	for _, reset := range resets {
		if refusal == nil || !r.opts.MustRun {
			break
		}
		given := r.job.Settings
		reset(&r.job.Settings)
		retried, err := start(r.job)
		if err != nil && err.Error() == refusal.Error() {
			r.job.Settings = given
			continue
		}
		_ = r.opts.Refuse(refusal)
		started, refusal = retried, err
	}
	return started, refusal
}
