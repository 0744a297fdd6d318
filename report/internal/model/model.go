// Package model is the finished report as plain data. Its JSON form is the
// JSON report, in which nil is a figure that nobody measured.
package model

import (
	"context"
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
	// Findings lists what is wrong, in the report's order.
	Findings []Finding `json:"findings"`

	// Hotspots lists the lines that hold most time, up to 20 a phase. Steady steps come first, by share.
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

// Basis says what a step's duration is taken to be.
type Basis string

const (
	// EachStep is the step's own time: no work outlives it.
	EachStep Basis = "step"
	// BetweenSynchronizes is the time per step from one synchronize to the next.
	BetweenSynchronizes Basis = "between_synchronizes"
	// HostSide is the step's own time, though the GPU may have lagged behind.
	HostSide Basis = "host"
)

// Steps describes the training steps of all processes together.
type Steps struct {
	// Count and Total are the most training steps of any process, and the sum over all. Both include warm-up. With
	// several attempts, "count", "warmup", "captured" and "steady" are the sums of each attempt's.
	Count int64 `json:"count"`
	Total int64 `json:"total"`
	// Warmup is the most warm-up steps of any process.
	Warmup int64 `json:"warmup"`
	// FirstStepsOnly is true if no process had a second step, so that the figures include warm-up.
	FirstStepsOnly bool `json:"first_steps_only"`
	// Slowed and SlowedKept are the steps that sampling slowed, and whether they are in the figures.
	Slowed     int64 `json:"slowed"`
	SlowedKept bool  `json:"slowed_kept"`
	// Captured counts the steps that a capture touched.
	Captured int64 `json:"captured"`
	// Unranked counts the steps of processes beyond a recorder's limit. Those are pooled, with one warm-up step each,
	// and are not in "ranks".
	Unranked int64 `json:"unranked"`
	// Basis is what step time means: "step", "between_synchronizes" or "host"; see docs/report.md.
	Basis *Basis `json:"basis"`
	// Duration is step time on that basis. Processes with a "host" basis are left out if others synchronize.
	Duration *Distribution `json:"duration"`
	// HostDuration is the rows' own durations.
	HostDuration *Distribution `json:"host_duration"`
	// Phases is keyed by "data", "forward", "backward", "optimizer", "comm", "gpu_wait", "graph", "checkpoint" and
	// "other". An unmeasured phase is nil.
	Phases map[string]*Phase `json:"phases"`
	// Eval is the "total" of evaluation batches, with their "duration" and "phases".
	Eval Eval `json:"eval"`

	// Steady is the most steps that any process has in "duration".
	Steady int64 `json:"steady"`
	// InTurn is what a time for each step is multiplied by, or a total divided by.
	InTurn InTurn `json:"-"`
	// Firsts counts the steps with which a process began. A report on later steps has none.
	Firsts int64 `json:"-"`
	// Tail explains the slowest steps.
	Tail *Tail `json:"tail"`
	// LaunchWaitNS is the part of a mean step's "gpu_wait" that was estimated from blocked launches.
	LaunchWaitNS *int64 `json:"launch_wait_ns"`
	// P50ErrorPct and Autocorrelation are the median's standard error and the lag-1 correlation of log step time, so
	// that a saved report can be a baseline.
	P50ErrorPct     *float64 `json:"p50_error_pct"`
	Autocorrelation *float64 `json:"autocorrelation"`
	// Histogram is the "count" of steps that took about each "ns".
	Histogram *Histogram `json:"histogram"`
	// Stretches lists the first step of each stretch with new optimizers, if there are several.
	Stretches []int64  `json:"stretches"`
	History   []Period `json:"-"`
	Stalls    []Stall  `json:"-"`
	Epochs    Epochs   `json:"-"`
	// Late has the steps in which one rank came latest to where the ranks meet.
	Late []Late `json:"-"`
}

// InTurn counts the steps that ran one after another: over restarts and launches, but not over ranks.
type InTurn struct {
	// AfterWarmup has them all but warm-up, and Timed only those in the step time.
	AfterWarmup, Timed int64
}

// PhaseNames lists the keys of Steps.Phases in the order of a step.
var PhaseNames = func() (names []string) {
	for _, phase := range new(trace.Step).Phases() {
		names = append(names, phase.Name)
	}
	return names
}()

// PhaseInWords is for a sentence, in which "other" alone would read as an adjective.
func PhaseInWords(name string) string {
	if name == "other" {
		return "the rest of the step (other)"
	}
	return name
}

// Phase describes one phase over the steps that measured it.
type Phase struct {
	Distribution
	// SharePct is its share of a step.
	SharePct  float64    `json:"share_pct"`
	Histogram *Histogram `json:"-"`
	GPUUse
}

// Eval describes the batches that trained nothing.
type Eval struct {
	Total    int64             `json:"total"`
	Duration *Distribution     `json:"duration"`
	Phases   map[string]*Phase `json:"phases"`
}

// Rank is one process that trained.
type Rank struct {
	// These are a process that trained.
	Rank *int32 `json:"rank"`
	Host string `json:"host"`
	PID  int32  `json:"pid"`
	// These are its steps, its warm-up steps, and the warm-up's length.
	Steps    int64 `json:"steps"`
	Warmup   int64 `json:"warmup"`
	WarmupNS int64 `json:"warmup_ns"`
	// These are its number of ranks, torchrun's restarts, its attempt, and its first step's start.
	WorldSize *int32    `json:"world_size"`
	Restart   *int32    `json:"restart"`
	Attempt   *int      `json:"attempt"`
	StartedAt time.Time `json:"started_at"`
	// PhasesNS is each phase's median or, where only some steps synchronize, its mean. An unmeasured phase is nil.
	PhasesNS map[string]*int64 `json:"phases_ns"`
	// Basis and Duration are as in "steps".
	Basis    Basis         `json:"basis"`
	Duration *Distribution `json:"duration"`
	// GCStepNS is its garbage collector's time in a mean step.
	GCStepNS *int64 `json:"gc_step_ns"`
	// Lines has their time in its mean step.
	Lines map[Line]float64 `json:"-"`
	// Timed counts the steps in Duration, and Captured those that a capture keeps out of every figure.
	Timed, Captured int64 `json:"-"`
	// HostSteps has the rows' own durations of the steady steps, and Phases divides exactly those.
	HostSteps Total            `json:"-"`
	Phases    map[string]Total `json:"-"`
	History   []Cell           `json:"-"`
	// FirstStep is above 0 in a report on later steps.
	FirstStep int64 `json:"-"`
}

// MeanNS is a phase's part of the process's mean steady step, or 0 if it was not measured.
func (r Rank) MeanNS(phase string) float64 {
	return r.Phases[phase].SumNS / float64(max(r.HostSteps.Count, 1))
}

// LaterSteps counts those after the step with which the process began.
func (r Rank) LaterSteps() int64 { return r.Steps - max(1-r.FirstStep, 0) }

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

// PhaseNS is a phase's part of the mean step, or 0 if it was not measured.
func (s *Steps) PhaseNS(name string) float64 {
	if s.Phases[name] == nil || s.HostDuration == nil {
		return 0
	}
	return s.Phases[name].SharePct / 100 * float64(s.HostDuration.MeanNS)
}
