// Package source is what every source of a recorder has in common: one interface, and the job that they share.
package source

import (
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// TickEvery is how often a recorder collects.
const TickEvery = 250 * time.Millisecond

// Source measures one thing about a job. The recorder calls it from one goroutine, so no method may wait
// long, and it calls each method on every source before the next. Times are CLOCK_MONOTONIC nanoseconds.
type Source interface {
	// Change takes the next thing that happened in the job's process tree.
	Change(tree.Change)
	// Poll does what cannot wait for a tick. It is called whenever Job.Wake gets a value.
	Poll(now int64)
	// Emit adds its events to Job.Events. It is called on every tick, before the step builder runs.
	Emit(now int64)
	// Collect gives its new rows, and may fill in columns of those that the step builder has just built.
	// It is called on every tick, and once after Close.
	Collect(now int64, built trace.Rows) trace.Rows
	// Describe adds to a new manifest how it measures, what it lost and what it could not measure.
	Describe(*trace.Manifest)
	// Close stops measuring, and adds its last events. What takes long goes on in Job.Cleanup.
	Close(now int64)
}

// Starter starts a source. Its error keeps the job from starting, so it is only for a setting
// that cannot work, and comes from Job.Refuse. Any other failure is for Describe.
type Starter func(*Job) (Source, error)

// Base is for a source to embed, in place of the methods that it has no use for.
type Base struct{}

func (Base) Change(tree.Change)                   {}
func (Base) Poll(int64)                           {}
func (Base) Emit(int64)                           {}
func (Base) Collect(int64, trace.Rows) trace.Rows { return trace.Rows{} }
func (Base) Close(int64)                          {}

// NoSteps gives a reason that a job has no steps.
func NoSteps(why, remedy string) trace.Unmeasured {
	return trace.Unmeasured{ID: Steps, What: "steps and phases", Why: why, Remedy: remedy}
}

// Steps is the id of any such reason.
const Steps = "steps"
