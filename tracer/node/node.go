// Package node says what this node has, and what gpuprof can measure on it, by trying each thing with the code that a
// run uses.
//
// It is gpuprof's own plumbing, and not meant for users.
package node

import "github.com/gpuprof/gpuprof/tracer/trace"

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
type Capability struct {
	ID   string `json:"id"`
	What string `json:"what"`
	// Works is nil if it could not be found out.
	Works *bool `json:"works"`
	// Detail is how it works, or why it does not.
	Detail string `json:"detail"`
	// Remedy is nil if it works.
	Remedy *string `json:"remedy"`
}

// Bench is how fast the CPUs multiply matrices, and how fast a directory reads.
type Bench struct {
	MatrixGFLOPS  float64 `json:"matrix_gflops"`
	MatrixThreads int     `json:"matrix_threads"`
	// ReadBytesPerSecond is nil if reads could not be made to bypass the cache.
	ReadBytesPerSecond *float64 `json:"read_bytes_per_second"`
	// ReadDetail says what was read, or why nothing was.
	ReadDetail string `json:"read_detail"`
}
