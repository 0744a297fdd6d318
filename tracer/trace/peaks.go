package trace

import "time"

// Values of Peak.Phase, besides the phases of a step.
const (
	// Startup is the time before the first step.
	Startup = "startup"
	// BeforeBackward is start-up or the first forward pass, in a loop where no mark divides them.
	BeforeBackward = "before_backward"
	// Ending is the time after the last whole step.
	Ending = "ending"
)

// Peak is a row of the peaks table: the extremes of a process's GPU memory so far, each on the card that has it.
// There is a row when one of them has changed, and at most one a step.
type Peak struct {
	Process
	// Time is when the allocator was read.
	Time time.Time `parquet:"time,timestamp(microsecond)"`
	// AllocatedBytes and ReservedBytes are the most that live tensors, and the allocator, have held.
	AllocatedBytes int64  `parquet:"allocated_bytes"`
	ReservedBytes  *int64 `parquet:"reserved_bytes"`
	// These are where "allocated_bytes" rose, if it did and that is known. Outside steps, the phase is "startup",
	// "before_backward" or "ending".
	StepKind *string `parquet:"step_kind,dict"`
	Step     *int64  `parquet:"step"`
	Phase    *string `parquet:"phase,dict"`
	// ByStep is the training step in which the rise was seen, if it came while short steps went unread.
	ByStep *int64 `parquet:"by_step"`
	// HeadroomBytes is the least that lay between a card's peak and the most that the allocator could have, which was
	// then LimitBytes.
	HeadroomBytes *int64 `parquet:"headroom_bytes"`
	LimitBytes    *int64 `parquet:"limit_bytes"`
	// OutsideBytes is the most that contexts, libraries and other processes have held of a card. It is nil for JAX.
	OutsideBytes *int64 `parquet:"outside_bytes"`
}
