package trace

import "time"

// Manifest is one recorder's account of its part of a run.
type Manifest struct {
	FormatVersion int      `json:"format_version"`
	RunID         string   `json:"run_id"`
	Host          string   `json:"host"`
	Recorder      string   `json:"recorder"`
	Simulated     bool     `json:"simulated"`
	Command       []string `json:"command"`
	// User is the scheduler's job's, or else whoever started gpuprof.
	User     *string  `json:"user"`
	Workload Workload `json:"workload"`
	// Context has what else may make two runs differ: versions, the git commit, the loader's settings and some variables.
	Context map[string]string `json:"context"`
	// Job is nil outside a scheduler.
	Job    *Job   `json:"job"`
	Launch Launch `json:"launch"`
	// Attached is true if the job was running before recording began.
	Attached bool `json:"attached"`
	// Imported is true if the run was made from traces.
	Imported bool `json:"imported"`
	// TotalSteps is how many steps the job said that it would take.
	TotalSteps *int64 `json:"total_steps"`

	StartedAt time.Time `json:"started_at"`
	// StartedMonotonicNS is CLOCK_MONOTONIC at StartedAt. Every timestamp of the
	// recorder derives from this pair, so none jumps with the wall clock.
	StartedMonotonicNS int64     `json:"started_monotonic_ns"`
	UpdatedAt          time.Time `json:"updated_at"`
	// Closed is true once every row has been written.
	Closed bool `json:"closed"`
	// Tables is nil in the manifests of the first release.
	Tables []Table `json:"tables"`
	// Exit is nil if the recorder did not see the job end.
	Exit *Exit `json:"exit"`
	// Deaths are of processes that had a part in training, in order.
	Deaths []Death `json:"deaths"`
	// Growth has the processes whose memory has grown most since training began.
	Growth []Growth `json:"growth"`
	// CanCapture is true if the job was given the Python hook, which captures need.
	CanCapture bool `json:"can_capture"`
	// Captures has those that have ended, in order.
	Captures []Capture `json:"captures"`

	// Ranks has the processes that train, and StalledNS says for how long none has made progress.
	Ranks     []Progress `json:"ranks"`
	StalledNS *int64     `json:"stalled_ns"`
	// Starting has those that have loaded PyTorch, and have not yet been seen to train.
	Starting []Progress `json:"starting"`
	// Stacks is set during a long stall, and for a while after `gpuprof stacks` has asked.
	Stacks *StackDump `json:"stacks"`
	// Hang is the latest, if there was one.
	Hang *Hang `json:"hang"`

	Hardware Hardware `json:"hardware"`
	// Sources maps what was measured ("processes", "probes", "marks", "gpu", "host") to how.
	Sources      map[string]string `json:"sources"`
	Processes    int64             `json:"processes"`
	DeviceMemory []DeviceMemory    `json:"device_memory"`
	// GPUs lists the cards that turned out to be the job's.
	GPUs []JobGPU `json:"gpus"`
	// Losses counts what was dropped, by cause.
	Losses     map[string]int64 `json:"losses"`
	Unmeasured []Unmeasured     `json:"unmeasured"`
	Overhead   Overhead         `json:"overhead"`
}

// JAXMarks is the source of "marks" where the hook found the steps of a JAX loop.
const JAXMarks = "jax.jit"

// Workload is what the user says that a step does, on all ranks together.
type Workload struct {
	TokensPerStep  *float64 `json:"tokens_per_step"`
	SamplesPerStep *float64 `json:"samples_per_step"`
	FLOPsPerStep   *float64 `json:"flops_per_step"`
	// PeakFLOPs is what one card can do in a second.
	PeakFLOPs *float64 `json:"peak_flops"`
}

// Exit is how the job ended. Its usage covers the job's first process and the
// descendants that were waited for.
type Exit struct {
	Code        *int    `json:"code"`
	Signal      *string `json:"signal"`
	WallNS      int64   `json:"wall_ns"`
	CPUNS       int64   `json:"cpu_ns"`
	MaxRSSBytes int64   `json:"max_rss_bytes"`
}

// DeviceMemory is what one process took from the CUDA driver's allocators.
// The sizes are nil if some allocations went unseen.
type DeviceMemory struct {
	PID       int32  `json:"pid"`
	LiveBytes *int64 `json:"live_bytes"`
	PeakBytes *int64 `json:"peak_bytes"`
}

// Unmeasured explains a missing figure.
type Unmeasured struct {
	What   string `json:"what"`
	Why    string `json:"why"`
	Remedy string `json:"remedy"`
	// ID names the kind of figure, for programs. The first release left it out.
	ID string `json:"id,omitempty"`
}

// Overhead is what recording cost. The probe figures are hits times the cost
// of a hit as calibrated on the node, for the process that paid the most.
// ProbePct also has what the Python hook timed of itself.
type Overhead struct {
	BudgetPct *float64 `json:"budget_pct"`
	// ProbePct is over the time for which that process was probed, and
	// PeakProbePct over its worst ten seconds.
	ProbePct     *float64 `json:"probe_pct"`
	PeakProbePct *float64 `json:"peak_probe_pct"`
	// UnsampledPct is the share of those seconds, or of a shorter run, spent on
	// probes that are never sampled: step marks and blocking calls.
	UnsampledPct        *float64 `json:"unsampled_pct"`
	RecorderCPUNS       *int64   `json:"recorder_cpu_ns"`
	RecorderMaxRSSBytes *int64   `json:"recorder_max_rss_bytes"`
}

// Lag is how much later than every 10 s a running recorder's next manifest may come. It is 0 for its
// first five minutes, after which it has settled, and spares the file system.
func (m Manifest) Lag() time.Duration {
	if m.UpdatedAt.Sub(m.StartedAt) < 5*time.Minute {
		return 0
	}
	return 20 * time.Second
}
