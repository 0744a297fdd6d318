// Package recorder is the recorder's process, and the launcher's line to it.
// The recorder holds the probes and everything else that could crash or hang,
// and has none of the job's descriptors.
package recorder

import "github.com/gpuprof/gpuprof/tracer/trace"

// The hidden commands that run Serve and ServeGPU.
const (
	Command        = "recorder"
	SamplerCommand = "gpu-sampler"
)

const (
	ownBinary = "/proc/self/exe"
	lineFD    = 3
)

// Request is the launcher's first message. Its fields are those of tracer.Options.
type Request struct {
	PID          int
	Command      []string
	Dir          string
	RunID        string
	Probes       string
	Budget       float64
	GPUs         string
	DCGMExporter string
}

// ending is its second and last. With no Exit, the job never started.
type ending struct {
	Exit *trace.Exit
	// Succeeded stands for an Exit.Code of 0, since gob turns a pointer to zero into nil.
	Succeeded bool
}

func endingOf(exit trace.Exit) ending { return ending{&exit, exit.Code != nil && *exit.Code == 0} }

func (e ending) exit() *trace.Exit {
	if e.Succeeded {
		e.Exit.Code = new(0)
	}
	return e.Exit
}

// reply answers each of those, or carries only a Warning at any time.
type reply struct {
	Warning string
	Refusal string
	Report  []byte
}
