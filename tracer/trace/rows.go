// Package trace is gpuprof's on-disk format: the rows and manifests of a run
// directory, and a reader for them. docs/format.md describes every column.
//
// A nil pointer is a figure that nobody measured.
//
// It is for users, who start with [Open].
package trace

import "time"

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
	// A FrameworkSpan sums a step's ranges of one family, and a FrameworkSampleSpan is one of them.
	FrameworkSpan       = "framework"
	FrameworkSampleSpan = "framework_sample"
)

// Origin names the run and the node that a row comes from.
type Origin struct {
	RunID string `parquet:"run_id,dict"`
	Host  string `parquet:"host,dict"`
}

// Process names the process that a row describes.
type Process struct {
	Origin
	PID  int32  `parquet:"pid,dict"`
	Rank *int32 `parquet:"rank,dict"`
}

// Step is a row of the steps table. Its phases add up to DurationNS exactly.
type Step struct {
	Process
	Kind           string    `parquet:"kind,dict"`
	Step           int64     `parquet:"step"`
	Start          time.Time `parquet:"start,timestamp(microsecond)"`
	DurationNS     int64     `parquet:"duration_ns"`
	DataNS         *int64    `parquet:"data_ns"`
	ForwardNS      *int64    `parquet:"forward_ns"`
	BackwardNS     *int64    `parquet:"backward_ns"`
	OptimizerNS    *int64    `parquet:"optimizer_ns"`
	CommNS         *int64    `parquet:"comm_ns"`
	GPUWaitNS      *int64    `parquet:"gpu_wait_ns"`
	GraphNS        *int64    `parquet:"graph_ns"`
	CheckpointNS   *int64    `parquet:"checkpoint_ns"`
	OtherNS        *int64    `parquet:"other_ns"`
	BackwardCalls  int32     `parquet:"backward_calls"`
	Synchronized   *bool     `parquet:"synchronized"`
	ProbeCostNS    *int64    `parquet:"probe_cost_ns"`
	SamplingCostNS *int64    `parquet:"sampling_cost_ns"`
	WorldSize      *int32    `parquet:"world_size,dict"`
	Restart        *int32    `parquet:"restart,dict"`
	// Profiled is set where PyTorch's profiler ran, started or stopped in the step.
	Profiled *string `parquet:"profiled,dict"`
	// StartsEpoch says that the loader began a new pass in the step. Stretch counts the times that new optimizers have taken over.
	StartsEpoch *bool  `parquet:"starts_epoch"`
	Stretch     *int32 `parquet:"stretch,dict"`
	GPUUse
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

// Span is a row of the spans table: an unbroken interval of a phase, a checkpoint or a named range.
type Span struct {
	Process
	Start      time.Time `parquet:"start,timestamp(microsecond)"`
	DurationNS int64     `parquet:"duration_ns"`
	Name       string    `parquet:"name,dict"`
	Kind       string    `parquet:"kind,dict"`
	StepKind   *string   `parquet:"step_kind,dict"`
	Step       *int64    `parquet:"step"`
	// Count is set where the row is a sum.
	Count *int64 `parquet:"count"`
	GPUUse
}

// Metric is a row of the metrics table: a value that the job reported.
type Metric struct {
	Process
	Time  time.Time `parquet:"time,timestamp(microsecond)"`
	Name  string    `parquet:"name,dict"`
	Value float64   `parquet:"value"`
	Step  *int64    `parquet:"step"`
}

// Call is a row of the calls table: a process's calls to one function in one
// phase of a step, or in one second outside steps.
type Call struct {
	Process
	Start        time.Time `parquet:"start,timestamp(microsecond)"`
	API          string    `parquet:"api,dict"`
	Kind         string    `parquet:"kind,dict"`
	StepKind     *string   `parquet:"step_kind,dict"`
	Step         *int64    `parquet:"step"`
	Phase        *string   `parquet:"phase,dict"`
	Count        int64     `parquet:"count"`
	Coverage     float64   `parquet:"coverage"`
	Failures     int64     `parquet:"failures"`
	TotalNS      int64     `parquet:"total_ns"`
	Bytes        *int64    `parquet:"bytes"`
	Direction    *string   `parquet:"direction,dict"`
	Captured     bool      `parquet:"captured"`
	Communicator *int32    `parquet:"communicator"`
	CommRank     *int32    `parquet:"comm_rank"`
	CommSize     *int32    `parquet:"comm_size"`
	// LatencyCount[i] calls took about LatencyNS[i]. All rows share one set of
	// buckets, so histograms merge by adding the counts of equal latencies.
	LatencyNS    []int64 `parquet:"latency_ns,list"`
	LatencyCount []int64 `parquet:"latency_count,list"`
}

// Window is a row of the windows table: one short look at a function that is
// too hot to probe all the time.
type Window struct {
	Process
	Start          time.Time `parquet:"start,timestamp(microsecond)"`
	DurationNS     int64     `parquet:"duration_ns"`
	PeriodNS       int64     `parquet:"period_ns"`
	API            string    `parquet:"api,dict"`
	Count          int64     `parquet:"count"`
	EstimatedCount float64   `parquet:"estimated_count"`
}
