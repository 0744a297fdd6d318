// Package node says what this node has, and what gpuprof can measure on it.
//
// It is gpuprof's own plumbing, and not meant for users.
package node

import (
	"github.com/gpuprof/gpuprof/tracer/internal/capability"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Options says what to examine.
type Options struct {
	// Dir is the directory whose free space, writability and read rate are wanted.
	Dir string
	// GPUSampler is a command that calls wire.Serve on its standard input.
	GPUSampler []string
	// Bench spends a few seconds timing the CPUs and Dir.
	Bench bool
}

// Report describes a node, as one user finds it.
type Report struct {
	// These are the node's own name, who examined it, and "--dir".
	Host string `json:"host"`
	User string `json:"user"`
	Dir  string `json:"dir"`
	// Hardware is what the node has.
	Hardware trace.Hardware `json:"hardware"`
	// Capabilities lists what gpuprof tried, each with an "id" for programs and a "what" for people.
	Capabilities []Capability `json:"capabilities"`
	// Bench is the speeds from "--bench": the CPUs' "matrix_gflops" on "matrix_threads" threads, and the disk's.
	Bench *Bench `json:"bench"`
}

// Capability says whether gpuprof can do one thing here and, if not, what to do about it.
type Capability = capability.Result
