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
	Capture    int32     `parquet:"capture,dict"`
	Start      time.Time `parquet:"start,timestamp(microsecond)"`
	DurationNS int64     `parquet:"duration_ns"`
	// ExposedNS is its part of the capture's span. With the rows of Idle, these add up to that exactly.
	ExposedNS   int64   `parquet:"exposed_ns"`
	Name        string  `parquet:"name,dict"`
	Kind        string  `parquet:"kind,dict"`
	Class       *string `parquet:"class,dict"`
	TensorCores *bool   `parquet:"tensor_cores"`
	Stream      int32   `parquet:"stream,dict"`
	// Step, Phase and Operator are those that launched it.
	Step       *int64  `parquet:"step"`
	Phase      string  `parquet:"phase,dict"`
	Operator   *string `parquet:"operator,dict"`
	Bytes      *int64  `parquet:"bytes"`
	Collective *string `parquet:"collective,dict"`
	GroupSize  *int32  `parquet:"group_size,dict"`
}

// Idle is a row of the idle table: the time that a card ran nothing for one cause, while its host was in one phase of a step.
type Idle struct {
	Process
	Capture    int32  `parquet:"capture,dict"`
	Step       *int64 `parquet:"step"`
	Phase      string `parquet:"phase,dict"`
	Cause      string `parquet:"cause,dict"`
	DurationNS int64  `parquet:"duration_ns"`
	// LongNS is the part that lay in gaps of a millisecond or more.
	LongNS int64 `parquet:"long_ns"`
}

// Operator is a row of the operators table: a process's calls of one PyTorch operator in a capture, timed on the host.
type Operator struct {
	Process
	Capture int32  `parquet:"capture,dict"`
	Name    string `parquet:"name,dict"`
	Count   int64  `parquet:"count"`
	// SelfNS leaves out the operators that it called.
	SelfNS int64 `parquet:"self_ns"`
}

// Capture is one process's part in a capture, or one imported trace.
type Capture struct {
	// Number is as in its rows.
	Number int32  `json:"number"`
	Host   string `json:"host"`
	PID    int32  `json:"pid"`
	Rank   *int32 `json:"rank"`
	// Trigger is "flag", "steady", "slower", "request" or "import". Request is the id of one from `gpuprof capture`.
	Trigger   string  `json:"trigger"`
	Request   *string `json:"request"`
	FirstStep int64   `json:"first_step"`
	// Steps is 0 if it failed. Problem says why, or why it has fewer than were asked for.
	Steps   int64   `json:"steps"`
	Problem *string `json:"problem"`
	// Truncated says that the trace ends before its events do.
	Truncated bool    `json:"truncated"`
	Card      *string `json:"card"`
	// PauseNS is how long the process stood still to start, stop and save it.
	PauseNS *int64 `json:"pause_ns"`
	// StepBeforeNS and StepAfterNS are the usual step on either side of it.
	StepBeforeNS *int64 `json:"step_before_ns"`
	StepAfterNS  *int64 `json:"step_after_ns"`
}
