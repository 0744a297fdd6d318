package model

import (
	"fmt"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Memory is what the job's allocators held on the cards. Each figure is the worst of any process, trainer or not.
type Memory struct {
	Allocator
	// Others lists the processes that are not in "ranks", such as one that only evaluates.
	Others []Allocator `json:"others"`
}

// Allocator is what a process's allocator held. With several cards, each figure is of the one on which it is worst.
type Allocator struct {
	// AllocatedBytes and ReservedBytes are what live tensors and the allocator held at the end of the latest step.
	AllocatedBytes *int64 `json:"allocated_bytes"`
	ReservedBytes  *int64 `json:"reserved_bytes"`
	// PeakAllocatedBytes and PeakReservedBytes are the most that they held at any moment.
	PeakAllocatedBytes *int64 `json:"peak_allocated_bytes"`
	PeakReservedBytes  *int64 `json:"peak_reserved_bytes"`
	// PeakAt is where "peak_allocated_bytes" was first reached.
	PeakAt *PeakAt `json:"peak_at"`
	// These are as in the "peaks" table.
	HeadroomBytes *int64 `json:"headroom_bytes"`
	LimitBytes    *int64 `json:"limit_bytes"`
	OutsideBytes  *int64 `json:"outside_bytes"`
	// History has the training steps that were read, in order, in up to 128 runs.
	History []MemoryCell `json:"-"`
}

// MemoryCell is what was held at the ends of some steps.
type MemoryCell struct {
	// FirstStep and LastStep were both read, as were Count steps in all.
	FirstStep, LastStep, Count int64
	// AllocatedBytes is their mean, and ReservedBytes their greatest.
	AllocatedBytes int64
	ReservedBytes  *int64
}

// PeakAt is a process, and a place in its run.
type PeakAt struct {
	// These are as in the "peaks" table.
	Host     string  `json:"host"`
	PID      int32   `json:"pid"`
	Rank     *int32  `json:"rank"`
	StepKind *string `json:"step_kind"`
	Step     *int64  `json:"step"`
	Phase    *string `json:"phase"`
	ByStep   *int64  `json:"by_step"`
}

var outsideSteps = map[string]string{
	trace.Startup: "at start-up", trace.BeforeBackward: "before the first backward", trace.Ending: "after the last step",
}

// When is as in "in backward of step 3", or empty if that is not known.
func (p *PeakAt) When() string {
	switch {
	case p.StepKind != nil && *p.StepKind == trace.Eval:
		return "in evaluation"
	case p.Step != nil && p.Phase != nil && *p.Phase == "other":
		return fmt.Sprintf("in the rest of step %d", *p.Step)
	case p.Step != nil && p.Phase != nil:
		return fmt.Sprintf("in %s of step %d", *p.Phase, *p.Step)
	case p.Step != nil:
		return fmt.Sprint("in step ", *p.Step)
	case p.Phase != nil:
		return outsideSteps[*p.Phase]
	case p.ByStep != nil:
		return fmt.Sprint("by step ", *p.ByStep)
	}
	return ""
}

// HasPeak is false of nil.
func (m *Memory) HasPeak() bool { return m != nil && m.PeakAllocatedBytes != nil && m.PeakAt != nil }
