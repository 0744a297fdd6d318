// Package source is what every source of a recorder has in common: one interface, and the job that they share.
package source

import (
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/owner"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// TickEvery is how often a recorder collects.
const TickEvery = 250 * time.Millisecond

// Source measures one thing about a job. The recorder calls it from one goroutine, so no
// method may wait long. Times are CLOCK_MONOTONIC nanoseconds.
type Source interface {
	// Environment gives the variables to set for the job, as NAME=VALUE.
	Environment() []string
	// Change takes the next thing that happened in the job's process tree.
	Change(tree.Change)
	// Collect adds its new rows, and its events to Job.Events. It is called on every tick, and once after Close.
	Collect(now int64, rows *trace.Rows)
	// Describe adds to a new manifest how it measures, what it lost and what it could not measure.
	Describe(*trace.Manifest)
	// Close stops measuring. What takes long goes on in Job.Cleanup.
	Close(now int64)
}

// Poller is a source with work that cannot wait for a tick. It is called whenever Job.Wake gets a value.
type Poller interface{ Poll(now int64) }

// Starter starts a source. Its error keeps the job from starting, so it is only for a
// setting that cannot work. Any other failure is for Describe.
type Starter func(*Job) (Source, error)

// Settings are the options of tracer.Options that sources follow.
type Settings struct {
	HookDir, HookSpare string
	Probes, StepSymbol string
	DeviceTiming       string
	Phases, Ranges     []string
	Budget             float64
	Capture            pyhook.CaptureSetting
	GPUs, DCGMExporter string
	GPUNumbering       *owner.Numbering
	StartGPUSampler    wire.Starter
}

// Steps is the id of any reason that a job has no steps, and StepsFigure is what those are called.
const Steps, StepsFigure = "steps", "steps and phases"

// Lack notes in a manifest that something was not measured.
func Lack(m *trace.Manifest, id, what, why, remedy string) {
	m.Unmeasured = append(m.Unmeasured, trace.Unmeasured{ID: id, What: what, Why: why, Remedy: remedy})
}

// Lacks reports whether a manifest has a note with that id.
func Lacks(m *trace.Manifest, id string) bool {
	return slices.ContainsFunc(m.Unmeasured, func(u trace.Unmeasured) bool { return u.ID == id })
}
