package tracer

import (
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/dcgm"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/owner"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
)

// Options says what to record, and where.
type Options = source.Options

// Placement says what to do if a run's directory cannot be used.
type Placement = source.Placement

// GPUNumbering is what is known of how Slurm numbers a node's cards.
type GPUNumbering = owner.Numbering

// Outcome is how a scheduler says that a job ended, which it settles only after the job's recorders have.
type Outcome = rundir.Outcome

// AddOutcome puts that in the run in dir, and then saves the text that report gives.
func AddOutcome(dir string, outcome Outcome, report func() ([]byte, error)) error {
	return rundir.AddOutcome(dir, outcome, report)
}

// IsExporterAddress says whether Start would take a value of Options.DCGMExporter.
func IsExporterAddress(text string) bool {
	_, err := dcgm.ParseURL(text)
	return err == nil
}
