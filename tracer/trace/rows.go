// Package trace is gpuprof's on-disk format: the rows and manifests of a run
// directory, and a reader for them. docs/format.md describes every column.
//
// A nil pointer is a figure that nobody measured.
//
// It is for users, who start with [Open].
package trace

import (
	"cmp"
	"time"

	"k8s.io/utils/ptr"
)

// FormatVersion is the version of the run directories that this release writes.
const FormatVersion = 1

// Values of Step.Kind.
const (
	Train = "train"
	Eval  = "eval"
)

// Values of Span.Kind.
const (
	PhaseSpan      = "phase"
	CheckpointSpan = "checkpoint"
	RangeSpan      = "range"
	// A DevicePhaseSpan is a phase on the GPU's clock. Its name is DevicePrefix and the phase's.
	DevicePhaseSpan = "device_phase"
	// A FrameworkSpan sums a step's ranges of one family, and a FrameworkSampleSpan is one of them.
	FrameworkSpan       = "framework"
	FrameworkSampleSpan = "framework_sample"
)

// DevicePrefix starts the names of what is on the GPU's clock.
const DevicePrefix = "device_"

// Origin names the run and the node that a row comes from.
type Origin struct {
	// RunID and Host are the run and the node.
	RunID string `parquet:"run_id,dict"`
	Host  string `parquet:"host,dict"`
}

// Process names the process that a row describes.
type Process struct {
	Origin
	// PID and Rank are the process and its global rank.
	PID  int32  `parquet:"pid,dict"`
	Rank *int32 `parquet:"rank,dict"`
}

// ProcessID tells a process from the others that run beside it.
type ProcessID struct {
	Host string
	PID  int32
}

// ID gives the process's.
func (p *Process) ID() ProcessID { return ProcessID{p.Host, p.PID} }

// Compare orders them by host and then by pid.
func (a ProcessID) Compare(b ProcessID) int {
	return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID))
}

// Step is a row of the steps table. Its phases add up to DurationNS exactly.
type Step struct {
	Process
	// Kind is "train" or "eval".
	Kind string `parquet:"kind,dict"`
	// Step is its number, from 0 for each process and kind.
	Step int64 `parquet:"step"`
	// Start and DurationNS are its start and its length on the host.
	Start      time.Time `parquet:"start,timestamp(microsecond)"`
	DurationNS int64     `parquet:"duration_ns"`
	// These are its phases, which add up to "duration_ns" exactly. docs/steps.md defines them and says when each is
	// nil.
	DataNS       *int64 `parquet:"data_ns"`
	ForwardNS    *int64 `parquet:"forward_ns"`
	BackwardNS   *int64 `parquet:"backward_ns"`
	OptimizerNS  *int64 `parquet:"optimizer_ns"`
	CommNS       *int64 `parquet:"comm_ns"`
	GPUWaitNS    *int64 `parquet:"gpu_wait_ns"`
	GraphNS      *int64 `parquet:"graph_ns"`
	CheckpointNS *int64 `parquet:"checkpoint_ns"`
	OtherNS      *int64 `parquet:"other_ns"`
	// BackwardCalls is the number of backward passes, without nested ones.
	BackwardCalls int32 `parquet:"backward_calls"`
	// Synchronized is whether it waited for the GPU, other than to save. It is nil until the process uses CUDA.
	Synchronized *bool `parquet:"synchronized"`
	// ProbeCostNS estimates the time that probes and the hook took from it. SamplingCostNS is the sampling windows'
	// part.
	ProbeCostNS    *int64 `parquet:"probe_cost_ns"`
	SamplingCostNS *int64 `parquet:"sampling_cost_ns"`
	// WorldSize and Restart are the job's number of ranks and of torchrun's restarts.
	WorldSize *int32 `parquet:"world_size,dict"`
	Restart   *int32 `parquet:"restart,dict"`
	// Profiled is "capture" if PyTorch's profiler ran, started or stopped in it, or "import" if it came from a trace.
	Profiled *string `parquet:"profiled,dict"`
	// StartsEpoch is whether the DataLoader began a new pass. It is nil in evaluation, or with no DataLoader.
	StartsEpoch *bool `parquet:"starts_epoch"`
	// Stretch is how often new optimizers have taken over. It needs the Python hook.
	Stretch *int32 `parquet:"stretch,dict"`
	GPUUse
	// DeviceDurationNS is its length on the GPU's clock.
	DeviceDurationNS *int64 `parquet:"device_duration_ns"`
	// These are its phases on the GPU's clock, which add up to "device_duration_ns" exactly. They are all nil in a step
	// that was not sampled.
	DeviceDataNS       *int64 `parquet:"device_data_ns"`
	DeviceForwardNS    *int64 `parquet:"device_forward_ns"`
	DeviceBackwardNS   *int64 `parquet:"device_backward_ns"`
	DeviceOptimizerNS  *int64 `parquet:"device_optimizer_ns"`
	DeviceCommNS       *int64 `parquet:"device_comm_ns"`
	DeviceGPUWaitNS    *int64 `parquet:"device_gpu_wait_ns"`
	DeviceGraphNS      *int64 `parquet:"device_graph_ns"`
	DeviceCheckpointNS *int64 `parquet:"device_checkpoint_ns"`
	DeviceOtherNS      *int64 `parquet:"device_other_ns"`
	Readings
}

// Phase is one of a step's phases.
type Phase struct {
	Name string
	NS   *int64
}

// Phases lists every phase, measured or not, in the order of the columns.
func (s *Step) Phases() []Phase {
	return []Phase{
		{"data", s.DataNS}, {"forward", s.ForwardNS}, {"backward", s.BackwardNS},
		{"optimizer", s.OptimizerNS}, {"comm", s.CommNS}, {"gpu_wait", s.GPUWaitNS},
		{"graph", s.GraphNS}, {"checkpoint", s.CheckpointNS}, {"other", s.OtherNS},
	}
}

// DevicePhases is Phases, on the GPU's clock.
func (s *Step) DevicePhases() []Phase {
	return []Phase{
		{"data", s.DeviceDataNS}, {"forward", s.DeviceForwardNS}, {"backward", s.DeviceBackwardNS},
		{"optimizer", s.DeviceOptimizerNS}, {"comm", s.DeviceCommNS}, {"gpu_wait", s.DeviceGPUWaitNS},
		{"graph", s.DeviceGraphNS}, {"checkpoint", s.DeviceCheckpointNS}, {"other", s.DeviceOtherNS},
	}
}

// TimeNS is the step's length on the GPU's clock or, if it has none, on the host.
func (s *Step) TimeNS() int64 {
	return ptr.Deref(s.DeviceDurationNS, s.DurationNS)
}

// DeviceStart is when the GPU began the step. It is false of a step that is not on the GPU's clock.
func (s *Step) DeviceStart() (time.Time, bool) {
	if s.DeviceDurationNS == nil || s.GPULagNS == nil {
		return s.Start, false
	}
	return s.Start.Add(time.Duration(s.DurationNS + *s.GPULagNS - *s.DeviceDurationNS)), true
}

// Span is a row of the spans table: an unbroken interval of a phase, a checkpoint or a named range.
type Span struct {
	Process
	// Start and DurationNS are its start and length.
	Start      time.Time `parquet:"start,timestamp(microsecond)"`
	DurationNS int64     `parquet:"duration_ns"`
	// Name and Kind are the phase's or range's name, and the kind of span.
	Name string `parquet:"name,dict"`
	Kind string `parquet:"kind,dict"`
	// StepKind and Step are its step, or nil outside steps.
	StepKind *string `parquet:"step_kind,dict"`
	Step     *int64  `parquet:"step"`
	// Count is how many ranges a "framework" row sums. That row has the first one's start.
	Count *int64 `parquet:"count"`
	GPUUse
	// DeviceDurationNS and GPULagNS are a named range's or a checkpoint's length on the GPU's clock, and how long after
	// "start" the GPU began it. A range has them only in a sampled step.
	DeviceDurationNS *int64 `parquet:"device_duration_ns"`
	GPULagNS         *int64 `parquet:"gpu_lag_ns"`
}

// Metric is a row of the metrics table: a value that the job reported.
type Metric struct {
	Process
	// These are when it was reported, its name, and its value, which may be NaN or infinite.
	Time  time.Time `parquet:"time,timestamp(microsecond)"`
	Name  string    `parquet:"name,dict"`
	Value float64   `parquet:"value"`
	// Step is the training step under way or, between an update and the next fetch, the one just taken. It is nil while
	// steps are undecided.
	Step *int64 `parquet:"step"`
}

// Call is a row of the calls table: a process's calls to one function in one
// phase of a step, or in one second outside steps.
type Call struct {
	Process
	// Start is the start of the step, or of the second.
	Start time.Time `parquet:"start,timestamp(microsecond)"`
	// API is the function's documented name, without "_v2", "_ptsz", "_ptds" or "Config". An imported run has the
	// trace's name.
	API string `parquet:"api,dict"`
	// Kind is "launch", "graph_launch", "sync", "copy", "memset", "alloc", "free", "collective" or "group".
	Kind string `parquet:"kind,dict"`
	// These are the step and phase that made the calls, or nil outside steps. The phase is never "gpu_wait" or "comm".
	StepKind *string `parquet:"step_kind,dict"`
	Step     *int64  `parquet:"step"`
	Phase    *string `parquet:"phase,dict"`
	// Count is the number of calls seen, and Coverage is 1 unless they were sampled.
	Count    int64   `parquet:"count"`
	Coverage float64 `parquet:"coverage"`
	// Failures and TotalNS are the calls that returned an error, and the sum of all latencies.
	Failures int64 `parquet:"failures"`
	TotalNS  int64 `parquet:"total_ns"`
	// Bytes is the size copied, allocated or given to a collective.
	Bytes *int64 `parquet:"bytes"`
	// Direction is a copy's "htod", "dtoh", "dtod" or "peer".
	Direction *string `parquet:"direction,dict"`
	// Captured is true during CUDA graph capture, when calls run nothing.
	Captured bool `parquet:"captured"`
	// These are the NCCL communicator, numbered from 0 in each process, the process's rank in it, and its size.
	Communicator *int32 `parquet:"communicator"`
	CommRank     *int32 `parquet:"comm_rank"`
	CommSize     *int32 `parquet:"comm_size"`
	// LatencyNS and LatencyCount are a histogram's non-empty buckets, ascending, at 16 an octave. To merge rows, add
	// the counts of equal latencies.
	LatencyNS    []int64 `parquet:"latency_ns,list"`
	LatencyCount []int64 `parquet:"latency_count,list"`
}

// Window is a row of the windows table: one short look at a function that is
// too hot to probe all the time.
type Window struct {
	Process
	// Start and DurationNS are when it opened, and for how long. A length of 0 marks the time after a process's last
	// window, which no "calls" row stands for.
	Start      time.Time `parquet:"start,timestamp(microsecond)"`
	DurationNS int64     `parquet:"duration_ns"`
	// PeriodNS is the time that it stands for.
	PeriodNS int64 `parquet:"period_ns"`
	// These are the function, the calls seen, and the calls estimated for the whole period.
	API            string  `parquet:"api,dict"`
	Count          int64   `parquet:"count"`
	EstimatedCount float64 `parquet:"estimated_count"`
}
