// Package model is the finished report as plain data. Its JSON form is the
// JSON report, in which nil is a figure that nobody measured.
package model

import (
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// FormatVersion changes when a key is removed or changes its meaning.
const FormatVersion = 1

// Report is everything that is said about a run.
type Report struct {
	FormatVersion int `json:"format_version"`
	Run
	Bottleneck Bottleneck `json:"bottleneck"`
	// Part says which steps or rank a report is narrowed to, or is nil.
	Part     *string   `json:"part"`
	Damaged  []string  `json:"damaged"`
	Steps    Steps     `json:"steps"`
	Ranks    []Rank    `json:"ranks"`
	Spans    []Span    `json:"spans"`
	Metrics  []Metric  `json:"metrics"`
	Calls    []Call    `json:"calls"`
	GPUs     []GPU     `json:"gpus"`
	Hosts    []Host    `json:"hosts"`
	Ports    []Port    `json:"ports"`
	Findings []Finding `json:"findings"`

	Hotspots []Hotspot `json:"hotspots"`
	Python   *Python   `json:"python"`
	// Profile is empty in a saved report.
	Profile []Sampled `json:"-"`

	Captures  []Capture  `json:"captures"`
	Device    *Device    `json:"device"`
	Operators []Operator `json:"operators"`

	Time       *Time      `json:"time"`
	Throughput Throughput `json:"throughput"`
	// Cards are those that trained together, which after a requeue are not all of GPUs. A saved report has none.
	Cards []GPU `json:"-"`
	// The steady steps lie between these times, which are zero if there are none.
	SteadyFrom, SteadyTo time.Time `json:"-"`
	// Scan reads the rows of the training steps from first to last again. It is nil where no files are known.
	Scan func(first, last int64, visit func(trace.Rows), tables ...string) []error `json:"-"`
	// Pipeline says that the ranks' sends and receives are those of a pipeline's stages.
	Pipeline bool `json:"-"`
}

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
	RunID        *string            `json:"run_id"`
	Complete     bool               `json:"complete"`
	Simulated    bool               `json:"simulated"`
	Job          Job                `json:"job"`
	Attempts     []Attempt          `json:"attempts"`
	Deaths       []Death            `json:"deaths"`
	Growth       []Growth           `json:"growth"`
	Context      map[string]string  `json:"context"`
	Sources      map[string]string  `json:"sources"`
	Recorders    []Recorder         `json:"recorders"`
	DeviceMemory []DeviceMemory     `json:"device_memory"`
	Unmeasured   []trace.Unmeasured `json:"unmeasured"`
	Losses       map[string]int64   `json:"losses"`
	Overhead     Overhead           `json:"overhead"`
	Hang         *trace.Hang        `json:"hang"`
}

// Job is the profiled command, over all recorders.
type Job struct {
	Command    []string    `json:"command"`
	User       *string     `json:"user"`
	Scheduled  *trace.Job  `json:"scheduled"`
	Attached   bool        `json:"attached"`
	Imported   bool        `json:"imported"`
	TotalSteps *int64      `json:"total_steps"`
	Hosts      []string    `json:"hosts"`
	Processes  *int64      `json:"processes"`
	StartedAt  *time.Time  `json:"started_at"`
	RecordedNS *int64      `json:"recorded_ns"`
	Exit       *trace.Exit `json:"exit"`
}

// Recorder is one recorder's part in the run.
type Recorder struct {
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
	UnsampledOverBudget bool `json:"unsampled_over_budget"`
}

// Distribution describes a set of durations.
type Distribution struct {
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
	Count          int64             `json:"count"`
	Total          int64             `json:"total"`
	Warmup         int64             `json:"warmup"`
	FirstStepsOnly bool              `json:"first_steps_only"`
	Slowed         int64             `json:"slowed"`
	SlowedKept     bool              `json:"slowed_kept"`
	Captured       int64             `json:"captured"`
	Unranked       int64             `json:"unranked"`
	Basis          *Basis            `json:"basis"`
	Duration       *Distribution     `json:"duration"`
	HostDuration   *Distribution     `json:"host_duration"`
	Phases         map[string]*Phase `json:"phases"`
	Eval           Eval              `json:"eval"`

	// Steady is the most steps that any process has in Duration.
	Steady int64 `json:"steady"`
	Tail   *Tail `json:"tail"`
	// LaunchWaitNS is the part of a mean step's gpu_wait that was estimated from launches that blocked.
	LaunchWaitNS *int64 `json:"launch_wait_ns"`
	// These say how far Duration can be trusted, so that a saved report can be a baseline.
	P50ErrorPct     *float64   `json:"p50_error_pct"`
	Autocorrelation *float64   `json:"autocorrelation"`
	Histogram       *Histogram `json:"histogram"`
	// Stretches has the first step of each, in a run where new optimizers take over. Otherwise it is empty.
	Stretches []int64  `json:"stretches"`
	History   []Period `json:"-"`
	Stalls    []Stall  `json:"-"`
	Epochs    Epochs   `json:"-"`
	// Late has the steps in which one rank came latest to where the ranks meet.
	Late []Late `json:"-"`
}

// PhaseNames lists the keys of Steps.Phases in the order of a step.
var PhaseNames = func() (names []string) {
	for _, phase := range new(trace.Step).Phases() {
		names = append(names, phase.Name)
	}
	return names
}()

// Phase describes one phase over the steps that measured it.
type Phase struct {
	Distribution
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
	Rank      *int32    `json:"rank"`
	Host      string    `json:"host"`
	PID       int32     `json:"pid"`
	Steps     int64     `json:"steps"`
	Warmup    int64     `json:"warmup"`
	WarmupNS  int64     `json:"warmup_ns"`
	WorldSize *int32    `json:"world_size"`
	Restart   *int32    `json:"restart"`
	Attempt   *int      `json:"attempt"`
	StartedAt time.Time `json:"started_at"`
	// PhasesNS has each phase's median or, where only some steps synchronize, its mean.
	PhasesNS map[string]*int64 `json:"phases_ns"`
	Basis    Basis             `json:"basis"`
	Duration *Distribution     `json:"duration"`
	// GCStepNS is its time in Python's garbage collector, in a mean step.
	GCStepNS *int64 `json:"gc_step_ns"`
	// Lines has their time in its mean step.
	Lines map[Line]float64 `json:"-"`
	// Timed counts the steps in Duration.
	Timed   int64            `json:"-"`
	Phases  map[string]Total `json:"-"`
	History []Cell           `json:"-"`
}

// Call is one CUDA or NCCL function, over all processes.
type Call struct {
	API           string  `json:"api"`
	Kind          string  `json:"kind"`
	Count         int64   `json:"count"`
	Estimated     bool    `json:"estimated"`
	CountLow      *int64  `json:"count_low"`
	CountHigh     *int64  `json:"count_high"`
	TooFewSamples bool    `json:"too_few_samples"`
	Seen          int64   `json:"seen"`
	Captured      int64   `json:"captured"`
	Failures      int64   `json:"failures"`
	Bytes         *int64  `json:"bytes"`
	BytesPartial  bool    `json:"bytes_partial"`
	Direction     *string `json:"direction"`
	TotalNS       int64   `json:"total_ns"`
	P50NS         *int64  `json:"p50_ns"`
	P99NS         *int64  `json:"p99_ns"`
	// PerStep and StepNS are the calls in a training step after the first, and their time.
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
