// Package sampler is the process that reads a job's Python stacks, and the recorder's end of the line to it.
//
// The sampler has no capabilities, since what it parses is the job's heap. The kernel checks the right to
// read a process as /proc/PID/mem is opened, so whoever has that right opens it and passes it on.
package sampler

import (
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Tier says how often a process is sampled. Those of a tier take turns.
type Tier uint8

const (
	Main Tier = iota
	Worker
	Background

	tiers
)

// Target is a process to sample. Its ID changes when it starts another program.
type Target struct {
	ID   int64
	Tier Tier
	// Thread is 0 for its first.
	Thread uint32
}

// request comes with the files of Added.
type request struct {
	Added []opened
	// Targets has all that are still wanted. With a Period of 0, none is sampled.
	Targets []Target
	Period  time.Duration
	Dump    bool
}

// opened is a new target. It comes with its memory, and then with a file for each of its Images.
type opened struct {
	ID     int64
	PID    int32
	Images []image
}

// image is a file that may hold the interpreter, with its code from Offset on mapped at Start.
type image struct{ Start, Offset uint64 }

type reply struct {
	// Stacks continues the list that samples point into, which Restarts empties first.
	Restarts bool
	Stacks   []trace.Frames
	Samples  []sample
	// Problems are by target. An empty one withdraws an earlier one.
	Problems map[int64]string
	Torn     int64
	Dumps    []Dump
}

// sample is sent without its fields' names, since there are many.
type sample struct {
	_ struct{} `cbor:",toarray"`
	Reading
	Stack int
}

// Reading is a sample but for its stack. It stands for NS of its thread's time.
type Reading struct {
	ID, Time, NS   int64
	Thread         uint32
	State          State
	HoldsGIL, InGC bool
}

// State is what the kernel says of a thread. One that waits for a CPU is Running.
type State uint8

const (
	Unknown State = iota
	Running
	Blocked
)

// IsRunning is nil if that is unknown.
func (s State) IsRunning() *bool {
	if s == Unknown {
		return nil
	}
	return new(s == Running)
}

// Dump is the stack of one thread. IsSampled is true of the one that is sampled.
type Dump struct {
	ID        int64
	IsSampled bool
	State     State
	Frames    trace.Frames
}
