//go:build linux && cgo

package protocol

import (
	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Version must rise when a privileged copy from an earlier release would misread a request.
const Version = 6

// Request asks for a recording.
type Request struct {
	// The recorder sets the commands and functions of Options for itself.
	tracer.Options
	// Tasks, if it is not 0, is how many recorders share the run and print one report between them.
	Tasks int
	// A Detached recorder outlives its launcher, warns on its standard error, and ends on SIGTERM
	// or at MaxMemoryBytes.
	Detached       bool
	MaxMemoryBytes int64
	// WantsStatus asks for one now and then, and for one before the last Reply.
	WantsStatus bool
	// Verbose asks for the debug log.
	Verbose bool

	// The launcher's end fills in the rest.
	Version int
	// A copy with capabilities gets the launcher's Environment here, and runs the GPU sampler from its Unprivileged binary.
	Environment  []string
	Unprivileged string
}

// Ending ends it. With no Exit, the job never started or is still running.
type Ending struct {
	Exit         *trace.Exit
	NeverStarted bool
	// ExitCode is as in trace.Job.
	ExitCode *string
}

// Status is how the job is going.
type Status struct {
	// Own is the JSON report of this recorder's rows, and Metrics the same for Prometheus.
	Own, Metrics []byte
	// Whole is that of all the run's recorders, if this one has read the others' files at the end. Text is the fuller of the two.
	Whole, Text []byte
}

// Reply answers either. At any other time it has only a Warning, a line of the Log or a Status, or says that an attached job is Over.
type Reply struct {
	Warning, Log string
	Over         bool
	Status       *Status

	Refusal   string
	Dir       string
	Variables []string
	Report    []byte
}
