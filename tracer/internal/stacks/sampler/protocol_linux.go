// Package sampler is the process that reads a job's Python stacks, and the recorder's end of the line to it.
//
// The sampler has no capabilities, since what it parses is the job's heap. The kernel checks the right to
// read a process as /proc/PID/mem is opened, so whoever has that right opens it and passes it on.
package sampler

import (
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/tree"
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

// Process is one that has Python in one of its Images.
type Process struct {
	Target
	PID    int32
	Images []tree.Mapping
}

type request struct {
	// Each of Added comes with its memory, and then with a file for each of its Images.
	Added []Process
	// Targets has all that are still wanted. With a Period of 0, none is sampled.
	Targets []Target
	Period  time.Duration
	Dump    bool
}

type reply struct {
	// Stacks continues the list that samples point into, which Restarts empties first.
	Restarts bool
	Stacks   []trace.Frames
	Answer
}

// Answer is what has been read since the last.
type Answer struct {
	Samples []Sample
	Dumps   []Dump
	// Problems are by target. A zero one withdraws an earlier one.
	Problems map[int64]Problem
	Torn     int64
	// Failure is set if there is no sampler.
	Failure error `cbor:"-"`
}

// Problem is why a process cannot be read.
type Problem struct{ Why, Remedy string }

// Sample is one look at a thread, which stands for NS of its time.
// It is sent without its fields' names, since there are many.
type Sample struct {
	_            struct{} `cbor:",toarray"`
	ID, Time, NS int64
	Thread       uint32
	// Running is what the kernel says, if it does. A thread that waits for a CPU is running.
	Running        *bool
	HoldsGIL, InGC bool
	// Stack is the number by which the Client finds its Frames, so samples with the same stack mostly share those.
	Stack  int
	Frames *trace.Frames `cbor:"-"`
}

// Dump is the stack of one thread. IsSampled is true of the one that is sampled.
type Dump struct {
	ID        int64
	IsSampled bool
	Running   *bool
	Frames    trace.Frames
}
