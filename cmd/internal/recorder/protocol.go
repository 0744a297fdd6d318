// Package recorder is the recorder's process, and the launcher's line to it.
// The recorder holds the probes and everything else that could crash or hang,
// and has none of the job's descriptors.
package recorder

import (
	"time"

	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// The hidden commands that run Serve and ServeGPU.
const (
	Command        = "recorder"
	SamplerCommand = "gpu-sampler"
)

const (
	ownBinary = "/proc/self/exe"
	lineFD    = 3
)

// protocolVersion must rise when a privileged copy from an earlier release would misread a request.
const protocolVersion = 2

// Request is the launcher's first message. Its fields are those of tracer.Options.
type Request struct {
	PID          int
	Attach       bool
	Cgroup       string
	Await        []string
	Except       string
	Command      []string
	User         string
	Workload     trace.Workload
	HangAfter    time.Duration
	MaxBytes     int64
	Dir          string
	RunID        string
	Placement    tracer.Placement
	Probes       string
	Phases       []string
	StepSymbol   string
	Budget       float64
	GPUs         string
	DCGMExporter string

	// Scheduler has the variables that say who the job is.
	Scheduler []string
	// Tasks, if it is not 0, is how many recorders share the run and print one report between them.
	Tasks int
	// A Detached recorder outlives its launcher, warns on its standard error, and ends on SIGTERM
	// or at MaxMemoryBytes.
	Detached       bool
	MaxMemoryBytes int64

	// The Client fills in the rest.
	Version int
	// A copy with capabilities gets the launcher's Environment here, and runs the GPU sampler from its Unprivileged binary.
	Environment  []string
	Unprivileged string
}

// ending is its second and last. With no Exit, the job never started or is still running.
type ending struct {
	Exit *trace.Exit
	// Succeeded stands for an Exit.Code of 0, since gob turns a pointer to zero into nil.
	Succeeded    bool
	NeverStarted bool
}

func endingOf(exit trace.Exit) ending {
	return ending{Exit: &exit, Succeeded: exit.Code != nil && *exit.Code == 0}
}

func (e ending) exit() *trace.Exit {
	if e.Succeeded {
		e.Exit.Code = new(0)
	}
	return e.Exit
}

// reply answers each of those, or at any time carries only a Warning, or says that an attached job is Over.
type reply struct {
	Warning   string
	Over      bool
	Refusal   string
	Dir       string
	Variables []string
	Report    []byte
}
