package trace

import (
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/redact"
)

// Manifest is one recorder's account of its part of a run.
type Manifest struct {
	// FormatVersion is the format's version.
	FormatVersion int `json:"format_version"`
	// These are the run, the node, and the name on this recorder's files.
	RunID    string `json:"run_id"`
	Host     string `json:"host"`
	Recorder string `json:"recorder"`
	// Simulated is true if the figures were made up.
	Simulated bool `json:"simulated"`
	// Command and User are the command line, and the scheduler's user or else whoever started gpuprof.
	Command []string `json:"command"`
	User    *string  `json:"user"`
	// Workload is what the user said that a step does.
	Workload Workload `json:"workload"`
	// Context is what else may make runs differ: versions, the git commit, the loader's settings and some variables.
	Context map[string]string `json:"context"`
	// Job is the scheduler's job, if there is one.
	Job *Job `json:"job"`
	// Launch is how this recorder's command was started, which tells attempts apart.
	Launch Launch `json:"launch"`
	// Attached and Imported are whether the job was already running, and whether the run was made from traces.
	Attached bool `json:"attached"`
	Imported bool `json:"imported"`
	// TotalSteps is how many steps the job said that it would take.
	TotalSteps *int64 `json:"total_steps"`

	// StartedAt and StartedMonotonicNS are the start of recording, by the wall clock and by "CLOCK_MONOTONIC". All
	// timestamps derive from this pair, so none jumps.
	StartedAt          time.Time `json:"started_at"`
	StartedMonotonicNS int64     `json:"started_monotonic_ns"`
	// UpdatedAt and Closed are when this was written, and whether the recorder has finished its files.
	UpdatedAt time.Time `json:"updated_at"`
	Closed    bool      `json:"closed"`
	// Tables lists what the recorder had written. The first release left it out.
	Tables []Table `json:"tables"`
	// Exit is how the job ended, if the recorder saw that.
	Exit *Exit `json:"exit"`
	// Deaths lists the watched processes that were killed or failed, in order.
	Deaths []Death `json:"deaths"`
	// Growth lists up to eight processes whose memory grew most after the first step, by 32 MiB or more.
	Growth []Growth `json:"growth"`
	// OutOfMemory lists the processes for which a card had no room.
	OutOfMemory []OutOfMemory `json:"out_of_memory"`
	// Contexts lists the cards on which each training process has a CUDA context.
	Contexts []CardContext `json:"contexts"`
	// CanCapture is whether the job has the Python hook.
	CanCapture bool `json:"can_capture"`
	// Captures lists each process's part in the latest captures, or the imported traces.
	Captures []Capture `json:"captures"`

	// Ranks lists the processes that train, as last seen.
	Ranks []Progress `json:"ranks"`
	// StalledNS is how long none has made progress, or nil if none is running.
	StalledNS *int64 `json:"stalled_ns"`
	// Starting lists the processes that have loaded PyTorch and not yet trained.
	Starting []Progress `json:"starting"`
	// Stacks is set in a long stall, and after `gpuprof stacks` has asked.
	Stacks *StackDump `json:"stacks"`
	// Hang is the latest hang.
	Hang *Hang `json:"hang"`

	// Hardware is the node.
	Hardware Hardware `json:"hardware"`
	// Sources is how "processes", "probes", "marks", "ranges", "device_timing", "stacks", "gpu" and "host" were measured.
	Sources map[string]string `json:"sources"`
	// Processes is how many processes the job had.
	Processes int64 `json:"processes"`
	// DeviceMemory lists what each process took from the CUDA driver.
	DeviceMemory []DeviceMemory `json:"device_memory"`
	// GPUs lists the job's cards. The "gpu" table may also hold one that turned out to be another job's.
	GPUs []JobGPU `json:"gpus"`
	// Losses counts what was dropped, by cause.
	Losses map[string]int64 `json:"losses"`
	// Unmeasured lists what could not be measured.
	Unmeasured []Unmeasured `json:"unmeasured"`
	// Overhead is what recording cost.
	Overhead Overhead `json:"overhead"`
}

// JAXMarks is the source of "marks" where the hook found the steps of a JAX loop.
const JAXMarks = "jax.jit"

// Workload is what the user says that a step does, on all ranks together.
type Workload struct {
	// These are the flags of the same names: what all ranks together do in a step, and one card's peak.
	TokensPerStep  *float64 `json:"tokens_per_step"`
	SamplesPerStep *float64 `json:"samples_per_step"`
	FLOPsPerStep   *float64 `json:"flops_per_step"`
	PeakFLOPs      *float64 `json:"peak_flops"`
}

// Exit is how the job ended. Its usage covers the job's first process and the
// descendants that were waited for.
type Exit struct {
	// Code and Signal are the exit status or the fatal signal. The other is nil.
	Code   *int    `json:"code"`
	Signal *string `json:"signal"`
	// StopSignal is the "SIGTERM", "SIGINT" or "SIGHUP" that told the job to stop. A job may catch it and exit 0.
	StopSignal *string `json:"stop_signal"`
	// These are the wall time, CPU time and largest resident size of the first process and the descendants that were
	// waited for.
	WallNS      int64 `json:"wall_ns"`
	CPUNS       int64 `json:"cpu_ns"`
	MaxRSSBytes int64 `json:"max_rss_bytes"`
}

// DeviceMemory is what one process took from the CUDA driver's allocators.
// The sizes are nil if some allocations went unseen.
type DeviceMemory struct {
	// These are a process, and what it held last and at most. The sizes are nil if some allocations went unseen.
	PID       int32  `json:"pid"`
	LiveBytes *int64 `json:"live_bytes"`
	PeakBytes *int64 `json:"peak_bytes"`
}

// Unmeasured explains a missing figure.
type Unmeasured struct {
	// These are the figure, the cause, and what to do.
	What   string `json:"what"`
	Why    string `json:"why"`
	Remedy string `json:"remedy"`
	// ID is the kind of figure, for programs. The first release left it out.
	ID string `json:"id,omitempty"`
}

// AddUnmeasured notes that something was not measured.
func (m *Manifest) AddUnmeasured(notes ...Unmeasured) { m.Unmeasured = append(m.Unmeasured, notes...) }

// HasUnmeasured reports whether some note has an id.
func (m *Manifest) HasUnmeasured(id string) bool {
	return slices.ContainsFunc(m.Unmeasured, func(u Unmeasured) bool { return u.ID == id })
}

// Overhead is what recording cost. The probe figures are hits times the cost
// of a hit as calibrated on the node, for the process that paid the most.
// ProbePct also has what the Python hook timed of itself.
type Overhead struct {
	// BudgetPct is the "--budget" asked for.
	BudgetPct *float64 `json:"budget_pct"`
	// ProbePct and PeakProbePct are the share of time that probes took: while the process was probed, and of its worst
	// 10 s, even in a shorter run.
	ProbePct     *float64 `json:"probe_pct"`
	PeakProbePct *float64 `json:"peak_probe_pct"`
	// UnsampledPct is the share that step marks and blocking calls, which are never sampled, took of those 10 s or of a
	// shorter run.
	UnsampledPct *float64 `json:"unsampled_pct"`
	// RecorderCPUNS and RecorderMaxRSSBytes are the recorder's own CPU time and peak memory.
	RecorderCPUNS       *int64 `json:"recorder_cpu_ns"`
	RecorderMaxRSSBytes *int64 `json:"recorder_max_rss_bytes"`
}

// Lag is how much later than every 10 s a running recorder's next manifest may come. It is 0 for its
// first five minutes, after which it has settled, and spares the file system.
func (m Manifest) Lag() time.Duration {
	if m.UpdatedAt.Sub(m.StartedAt) < 5*time.Minute {
		return 0
	}
	return 20 * time.Second
}

// Redacted gives a copy with no secret in its command, its context or its job's name.
// A manifest that gpuprof writes or reads is so already.
func (m Manifest) Redacted() Manifest {
	m.Command, m.Context, m.Job = redact.Command(m.Command), redact.Settings(m.Context), m.Job.Redacted()
	return m
}

// Redacted gives a copy with no secret in its name, or nil for nil.
func (j *Job) Redacted() *Job {
	if j == nil {
		return nil
	}
	clean := *j
	clean.Name = redact.Optional(j.Name)
	return &clean
}
