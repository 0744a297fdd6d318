package model

import (
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// OutOfMemory is the times that a card had no room for a request.
type OutOfMemory struct {
	// Caught and Fatal count the errors that a process survived, and those that ended one.
	Caught int64 `json:"caught"`
	Fatal  int64 `json:"fatal"`
	// Errors lists each process's latest, the earliest first.
	Errors []MemoryError `json:"errors"`
}

// Values of MemoryError.Cause.
const (
	Leak          = "leak"
	Fragmentation = "fragmentation"
	LargeBatch    = "large_batch"
	OtherProcess  = "other_process"
	NeverFitted   = "never_fitted"
)

// MemoryError is one out-of-memory error.
type MemoryError struct {
	// Host is the node.
	Host string `json:"host"`
	// Cause is "leak", "fragmentation", "large_batch", "other_process" or "never_fitted", or nil if the figures do not
	// tell.
	Cause *string `json:"cause"`
	// Where is the user's own line.
	Where *trace.Frame `json:"where"`
	trace.OutOfMemory
}

// RanOutOfMemory is true if that ended a process.
func (r *Report) RanOutOfMemory() bool { return r.OutOfMemory != nil && r.OutOfMemory.Fatal > 0 }

// When is for a sentence, as in "in forward of step 3".
func (e *MemoryError) When() string {
	phase := e.Phase
	if phase == trace.Eval {
		phase = "evaluation"
	}
	switch {
	case e.Step == nil && (phase == trace.StartupPhase || phase == trace.OutsidePhase || phase == "other"):
		return "before its first step"
	case e.Step == nil:
		return "in " + phase + ", before any step"
	case phase == trace.OutsidePhase:
		return fmt.Sprint("after step ", *e.Step)
	case phase == "other":
		return fmt.Sprint("at step ", *e.Step)
	case e.Phase == trace.Eval || phase == "checkpoint":
		return fmt.Sprintf("in %s after step %d", phase, *e.Step)
	}
	return fmt.Sprintf("at step %d, in %s", *e.Step, phase)
}

// Note counts the errors that were caught, in a sentence. It is empty if none was, or if a finding has them.
func (o *OutOfMemory) Note() string {
	if o == nil || o.Fatal > 0 || slices.ContainsFunc(o.Errors, MemoryError.IsStuck) {
		return ""
	}
	last, which := o.Errors[len(o.Errors)-1], ""
	if o.Caught > 1 {
		which = "the last "
	}
	if last.IsRank() {
		which += fmt.Sprintf("on rank %d ", *last.Rank)
	}
	note := fmt.Sprintf("The job caught %s, %s%s", units.Counted(o.Caught, "out-of-memory error"), which, last.When())
	if last.Where != nil {
		note += fmt.Sprintf(": %v", *last.Where)
	}
	return note + "."
}

// IsRank is true if its process is one of several ranks.
func (e *MemoryError) IsRank() bool { return e.Rank != nil && ptr.Deref(e.WorldSize, 0) > 1 }

// IsStuck is true of a process that had been training, and has since only caught one error after another.
func (e MemoryError) IsStuck() bool {
	const leastStreak = 10
	return e.Streak >= leastStreak && ptr.Deref(e.Step, 0) > 0 && e.Phase != trace.Eval
}

// StrayContext is a rank's context on another rank's card.
type StrayContext struct {
	// Host and Owner are the node, and the rank that works on the card.
	Host  string `json:"host"`
	Owner int32  `json:"owner"`
	trace.CardContext
}

// Bytes is what it takes of the card, as far as is known.
func (s StrayContext) Bytes() int64 { return max(ptr.Deref(s.HeldBytes, 0), s.ReservedBytes) }
