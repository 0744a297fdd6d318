//go:build linux && cgo

package protocol

import (
	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Version must rise when a privileged copy from an earlier release would misread a request.
const Version = 3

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
}

// Reply answers either. At any other time it has only a Warning or a line of the Log, or says that an attached job is Over.
type Reply struct {
	Warning, Log string
	Over         bool

	Refusal   string
	Dir       string
	Variables []string
	Report    []byte
}
