package trace

import "time"

// Values of Kernel.Kind.
const (
	ComputeKernel = "kernel"
	MemoryCopy    = "copy"
	MemorySet     = "memset"
)

// Some values of Kernel.Class. NCCL's kernels are communication.
const (
	CommunicationClass = "communication"
	MatrixClass        = "matrix"
)

// Values of Idle.Cause.
const (
	IdleForData         = "data"
	IdleForCheckpoint   = "checkpoint"
	IdleForSynchronize  = "synchronize"
	IdleForPageableCopy = "pageable_copy"
	IdleForHost         = "host"
	IdleWhileQueued     = "queued"
)

// Values of Step.Profiled.
const (
	Captured = "capture"
	Imported = "import"
)

// Kernel is a row of the kernels table: a kernel, a copy or a memset that a capture's steps launched.
type Kernel struct {
	Process
	// Capture is its capture's "number" in the manifest.
	Capture int32 `parquet:"capture,dict"`
	// Start and DurationNS are its start and length on the card.
	Start      time.Time `parquet:"start,timestamp(microsecond)"`
	DurationNS int64     `parquet:"duration_ns"`
	// ExposedNS is its part of the capture's span. With the "idle" rows, these add up to the span exactly.
	ExposedNS int64 `parquet:"exposed_ns"`
	// Name is its whole name, and Kind is "kernel", "copy" or "memset".
	Name string `parquet:"name,dict"`
	Kind string `parquet:"kind,dict"`
	// Class is a kernel's "matrix", "attention", "elementwise", "reduction", "communication" or "other".
	Class *string `parquet:"class,dict"`
	// TensorCores is whether a matrix kernel uses tensor cores, where its name tells.
	TensorCores *bool `parquet:"tensor_cores"`
	// Stream is its CUDA stream.
	Stream int32 `parquet:"stream,dict"`
	// Step, Phase and Operator are the training step, phase and PyTorch operator that launched it.
	Step     *int64  `parquet:"step"`
	Phase    string  `parquet:"phase,dict"`
	Operator *string `parquet:"operator,dict"`
	// Bytes is a copy's, memset's or collective's size.
	Bytes *int64 `parquet:"bytes"`
	// Collective and GroupSize are an NCCL kernel's operation, such as "all_reduce", and its number of ranks.
	Collective *string `parquet:"collective,dict"`
	GroupSize  *int32  `parquet:"group_size,dict"`
}

// Idle is a row of the idle table: the time that a card ran nothing for one cause, while its host was in one phase of a step.
type Idle struct {
	Process
	// Capture, Step and Phase are the capture, and where the host was.
	Capture int32  `parquet:"capture,dict"`
	Step    *int64 `parquet:"step"`
	Phase   string `parquet:"phase,dict"`
	// Cause is "data", "checkpoint", "synchronize", "pageable_copy", "host" or "queued"; see docs/gpu.md.
	Cause string `parquet:"cause,dict"`
	// DurationNS and LongNS are the time, and its part in gaps of a millisecond or more.
	DurationNS int64 `parquet:"duration_ns"`
	LongNS     int64 `parquet:"long_ns"`
}

// Operator is a row of the operators table: a process's calls of one PyTorch operator in a capture, timed on the host.
type Operator struct {
	Process
	// Capture and Name are the capture and the operator, such as "aten::mm".
	Capture int32  `parquet:"capture,dict"`
	Name    string `parquet:"name,dict"`
	// Count and SelfNS are its calls, and their host time less the operators that they called.
	Count  int64 `parquet:"count"`
	SelfNS int64 `parquet:"self_ns"`
}

// Capture is one process's part in a capture, or one imported trace.
type Capture struct {
	// These are the capture and the process.
	Number int32  `json:"number"`
	Host   string `json:"host"`
	PID    int32  `json:"pid"`
	Rank   *int32 `json:"rank"`
	// Trigger is "flag", "steady", "slower", "request" or "import". Request is the id of a request.
	Trigger string  `json:"trigger"`
	Request *string `json:"request"`
	// FirstStep and Steps are the steps captured, which are 0 if it failed.
	FirstStep int64 `json:"first_step"`
	Steps     int64 `json:"steps"`
	// LostSteps counts those of the steps whose GPU time is left out, since the trace lacks some of it.
	LostSteps int64 `json:"lost_steps"`
	// Problem says why it has fewer steps than were asked for, and Truncated whether its trace was cut short.
	Problem   *string `json:"problem"`
	Truncated bool    `json:"truncated"`
	// Remedy says what to do about the problem.
	Remedy *string `json:"remedy"`
	// Card is the card's name.
	Card *string `json:"card"`
	// These are how long the process stood still to start, stop and save it, and its usual step on either side.
	PauseNS      *int64 `json:"pause_ns"`
	StepBeforeNS *int64 `json:"step_before_ns"`
	StepAfterNS  *int64 `json:"step_after_ns"`
}
