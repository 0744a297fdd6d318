// Package model is the finished report as plain data. Its JSON form is the
// JSON report, in which nil is a figure that nobody measured.
package model

import (
	"context"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// FormatVersion changes when a key is removed or changes its meaning.
const FormatVersion = 1

// Report is everything that is said about a run.
type Report struct {
	// FormatVersion is this output's version, which is 1.
	FormatVersion int `json:"format_version"`
	Run
	// Bottleneck is the one-line answer, as "summary". Its "id" is the first finding's, or else "gpu_bound", "none" or
	// "unknown".
	Bottleneck Bottleneck `json:"bottleneck"`
	// Ledger divides the mean step among its causes, the longest first. Its entries add up to "steps.duration.mean_ns".
	Ledger []Entry `json:"ledger"`
	// Prediction is for the first finding that takes a part of each step, or nil if none does.
	Prediction *Prediction `json:"prediction"`
	// Part is the rank and steps that "--rank" and "--steps" chose.
	Part *string `json:"part"`
	// Damaged lists a message for each missing, stray or unreadable file.
	Damaged []string `json:"damaged"`
	// Steps and Ranks are the training steps of all processes together, and of each.
	Steps Steps  `json:"steps"`
	Ranks []Rank `json:"ranks"`
	// Spans lists the named ranges and checkpoints, pooled by name.
	Spans []Span `json:"spans"`
	// Metrics lists the values that the job reported.
	Metrics []Metric `json:"metrics"`
	// Calls lists the CUDA and NCCL functions.
	Calls []Call `json:"calls"`
	// GPUs, Hosts and Ports are the cards, nodes and RDMA ports.
	GPUs  []GPU  `json:"gpus"`
	Hosts []Host `json:"hosts"`
	Ports []Port `json:"ports"`
	// Memory is what the job's allocators held on the cards, or nil if none was read.
	Memory *Memory `json:"memory"`
	// OutOfMemory is the times that a card had no room for a request, or nil if that never happened.
	OutOfMemory *OutOfMemory `json:"out_of_memory"`
	// StrayContexts lists the ranks' contexts on cards that only other ranks work on, the largest first.
	StrayContexts []StrayContext `json:"stray_contexts"`
	// Findings lists what is wrong, in the report's order.
	Findings []Finding `json:"findings"`

	// Hotspots lists the lines that hold most time, up to 20 a phase. Steady steps come first, by share,
	// with their waits for the GPU last.
	Hotspots []Hotspot `json:"hotspots"`
	// Python is the interpreter's own work, as means over ranks. It is nil with no "samples".
	Python *Python `json:"python"`
	// Profile is empty in a saved report.
	Profile []Sampled `json:"-"`

	// Captures lists the steps that PyTorch's profiler saw.
	Captures []Capture `json:"captures"`
	// Device is the GPU's time in those steps, or nil if none was captured.
	Device *Device `json:"device"`
	// Operators lists the top PyTorch operators in those steps, as means over processes.
	Operators []Operator `json:"operators"`

	// Time is where the run's time went.
	Time *Time `json:"time"`
	// Throughput is the workload over the mean steady step.
	Throughput Throughput `json:"throughput"`
	// Cards are those that trained together, which after a requeue are not all of GPUs. A saved report has none.
	Cards []GPU `json:"-"`
	// SteadyTimes are when steady steps ran, in order. The start-up of a later attempt or launch lies between two.
	SteadyTimes []Interval `json:"-"`
	// Scan is nil where no files are known.
	Scan Scan `json:"-"`
	// Pipeline says that the ranks' sends and receives are those of a pipeline's stages.
	Pipeline bool `json:"-"`
}

// Scan reads again those of some tables' rows that may be of the steps from first to last. It names the damaged files.
type Scan func(ctx context.Context, first, last int64, visit func(trace.Rows), tables ...string) []error

// WorldSize is how many processes trained together: as many as they said, or else as have a rank of their own.
func (r *Report) WorldSize() int {
	size, ranks := 1, map[int32]bool{}
	for _, rank := range r.Ranks {
		if rank.WorldSize != nil {
			size = max(size, int(*rank.WorldSize))
		}
		if rank.Rank != nil {
			ranks[*rank.Rank] = true
		}
	}
	return max(size, len(ranks))
}

// UsesGPU is true if the job made CUDA calls, or has a card that was not seen to be idle.
func (r *Report) UsesGPU() bool {
	return len(r.Calls) > 0 || len(r.WorkingGPUs()) > 0 || len(r.GPUs) == 0 && r.Steps.DevicePhases != nil
}

// Lacks is true if something of that id was not measured.
func (r *Report) Lacks(id string) bool {
	return slices.ContainsFunc(r.Unmeasured, func(u trace.Unmeasured) bool { return u.ID == id })
}

// IsTruncated is true if a capture lacks some of the GPU's activity.
func (r *Report) IsTruncated() bool {
	return slices.ContainsFunc(r.Captures, func(c Capture) bool { return c.Truncated })
}

// Run is what the manifests say.
type Run struct {
	// RunID is the run.
	RunID *string `json:"run_id"`
	// Complete is true if every recorder closed its files and none is damaged, whatever the job's status.
	Complete bool `json:"complete"`
	// Simulated is true if any part of the run was simulated.
	Simulated bool `json:"simulated"`
	// Job is the profiled command. With several attempts it has the last one's command and status, and the time of all.
	Job Job `json:"job"`
	// Attempts lists each time that the job was started.
	Attempts []Attempt `json:"attempts"`
	// Deaths and Growth are the manifests' lists, with each entry's "host".
	Deaths []Death  `json:"deaths"`
	Growth []Growth `json:"growth"`
	// Context and Sources are as in the manifest.
	Context map[string]string `json:"context"`
	Sources map[string]string `json:"sources"`
	// Recorders lists each recorder's part.
	Recorders []Recorder `json:"recorders"`
	// DeviceMemory lists the manifests' list, with each entry's "host".
	DeviceMemory []DeviceMemory `json:"device_memory"`
	// Unmeasured and Losses are as in the manifest. A cause that lost nothing is left out.
	Unmeasured []trace.Unmeasured `json:"unmeasured"`
	Losses     map[string]int64   `json:"losses"`
	// Overhead is what profiling cost where it cost most.
	Overhead Overhead `json:"overhead"`
	// Hang is the latest hang.
	Hang *trace.Hang `json:"hang"`
}

// Job is the profiled command, over all recorders.
type Job struct {
	// These are as in the manifest, where "scheduled" is called "job".
	Command    []string   `json:"command"`
	User       *string    `json:"user"`
	Scheduled  *trace.Job `json:"scheduled"`
	Attached   bool       `json:"attached"`
	Imported   bool       `json:"imported"`
	TotalSteps *int64     `json:"total_steps"`
	// These are its nodes, number of processes, start and recorded time.
	Hosts      []string   `json:"hosts"`
	Processes  *int64     `json:"processes"`
	StartedAt  *time.Time `json:"started_at"`
	RecordedNS *int64     `json:"recorded_ns"`
	// Exit is the first failure, with the longest wall time, summed CPU and largest RSS. It is nil if nothing failed
	// and some recorder missed the end.
	Exit *trace.Exit `json:"exit"`
}

// Recorder is one recorder's part in the run.
type Recorder struct {
	// These are as in its manifest.
	Host     string         `json:"host"`
	Name     string         `json:"recorder"`
	Closed   bool           `json:"closed"`
	Exit     *trace.Exit    `json:"exit"`
	Hardware trace.Hardware `json:"hardware"`
}

// Growth is how one process's memory grew while the job trained.
type Growth struct {
	Host string `json:"host"`
	trace.Growth
}

// DeviceMemory is what one process took from the CUDA driver.
type DeviceMemory struct {
	Host string `json:"host"`
	trace.DeviceMemory
}

// Overhead is what profiling cost where it cost the most.
type Overhead struct {
	trace.Overhead
	// UnsampledOverBudget is true if the probes that are never sampled overran the budget alone.
	UnsampledOverBudget bool `json:"unsampled_over_budget"`
}

// Distribution describes a set of durations.
type Distribution struct {
	// These are the mean, percentiles and maximum of some durations.
	MeanNS int64 `json:"mean_ns"`
	P50NS  int64 `json:"p50_ns"`
	P95NS  int64 `json:"p95_ns"`
	P99NS  int64 `json:"p99_ns"`
	MaxNS  int64 `json:"max_ns"`
}

// Total is a distribution with how much is in it.
type Total struct {
	Distribution
	Count int64
	SumNS float64
}

// Call is one CUDA or NCCL function, over all processes.
type Call struct {
	// API and Kind are as in the "calls" table.
	API  string `json:"api"`
	Kind string `json:"kind"`
	// Count is the calls made, scaled up from samples if Estimated is true.
	Count     int64 `json:"count"`
	Estimated bool  `json:"estimated"`
	// These are an estimate's 95% interval, and whether that spans more than tenfold. An exact count has no interval.
	CountLow      *int64 `json:"count_low"`
	CountHigh     *int64 `json:"count_high"`
	TooFewSamples bool   `json:"too_few_samples"`
	// Seen and Captured are the calls that a probe saw, and those during CUDA graph capture, which are in no other
	// figure.
	Seen     int64 `json:"seen"`
	Captured int64 `json:"captured"`
	// Failures counts the calls that returned an error.
	Failures int64 `json:"failures"`
	// Bytes and BytesPartial are the total size, and whether only some calls had one.
	Bytes        *int64 `json:"bytes"`
	BytesPartial bool   `json:"bytes_partial"`
	// Direction is a copy's direction, or "mixed".
	Direction *string `json:"direction"`
	// These are latencies on the host.
	TotalNS int64  `json:"total_ns"`
	P50NS   *int64 `json:"p50_ns"`
	P99NS   *int64 `json:"p99_ns"`
	// PerStep and StepNS are the calls and their time in a mean training step, after the first.
	PerStep   *float64   `json:"per_step"`
	StepNS    *int64     `json:"step_ns"`
	Histogram *Histogram `json:"-"`
}

// Window says over what time a card's means were taken.
type Window string

const (
	// Steady is from the end of warm-up to the end of the last step.
	Steady Window = "steady"
	// WholeRun is every sample.
	WholeRun Window = "run"
)
