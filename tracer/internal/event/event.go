// Package event is what every source tells the step builder.
package event

import "github.com/gpuprof/gpuprof/tracer/trace"

// Kind says what happened.
type Kind uint8

const (
	// Start introduces a process and its Rank.
	Start Kind = iota
	// Begin and End bracket an Activity on a Thread.
	Begin
	End
	// Blocked says that Thread has just spent Duration in GPUWait or Comm.
	Blocked
	// Called carries Calls made at or after Time and before the process's next mark.
	Called
	// Cost carries nothing but CostNS.
	Cost
	// Gap says that events are missing.
	Gap
	// Exec says that the process has replaced its program.
	Exec
	// Exit ends a process.
	Exit
	// Tick says, for all processes, that no event earlier than Time will follow.
	Tick
)

// Activity is something that a thread does.
type Activity uint8

// ZeroGrad, Forward and GraphLaunch are instants: they Begin and have no End.
const (
	Fetch Activity = iota
	Backward
	Optimizer
	GPUWait
	Comm
	ZeroGrad
	Forward
	GraphLaunch
)

// Event is one fact about one process. Times are CLOCK_MONOTONIC nanoseconds.
type Event struct {
	Time     int64
	PID      int32
	Thread   uint32
	Kind     Kind
	Activity Activity
	Duration int64
	// CostNS is the time that the probes behind this event took from the job.
	// Sampled says that they were attached only for a window.
	CostNS  int64
	Sampled bool
	Rank    *int32
	// Calls has no process, start or step yet: the builder fills those in.
	Calls *trace.Call
}
