package report

import (
	"encoding/json"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Figures are a run's main figures. Each is the JSON report's key of the same name,
// which docs/json.md explains, and nil is a figure that nobody measured.
type Figures struct {
	Complete   bool               `json:"complete"`
	Simulated  bool               `json:"simulated"`
	Bottleneck Bottleneck         `json:"bottleneck"`
	Device     *Device            `json:"device"`
	Steps      Steps              `json:"steps"`
	Ranks      []Rank             `json:"ranks"`
	Calls      []Call             `json:"calls"`
	GPUs       []GPU              `json:"gpus"`
	Findings   []Finding          `json:"findings"`
	Hotspots   []Hotspot          `json:"hotspots"`
	Unmeasured []trace.Unmeasured `json:"unmeasured"`
	Losses     map[string]int64   `json:"losses"`
}

// Bottleneck is the one-line answer. Its ID is the first finding's, or else gpu_bound, none or unknown.
type Bottleneck struct {
	ID      string `json:"id"`
	Summary string `json:"summary"`
}

// Device is the GPU's time in so many captured steps, as a mean over ranks. The parts add up to Span.
type Device struct {
	Steps       int64         `json:"steps"`
	Span        time.Duration `json:"span_ns"`
	Compute     time.Duration `json:"compute_ns"`
	ExposedComm time.Duration `json:"exposed_comm_ns"`
	ExposedCopy time.Duration `json:"exposed_copy_ns"`
	Idle        time.Duration `json:"idle_ns"`
}

// Steps describes the steady training steps of all processes together.
type Steps struct {
	Count  int64 `json:"count"`
	Warmup int64 `json:"warmup"`
	// Duration is on the GPU's clock if Basis is "device". Phases are on the host's, and DevicePhases on the GPU's.
	Basis        string            `json:"basis"`
	Duration     *Times            `json:"duration"`
	Phases       map[string]*Times `json:"phases"`
	DevicePhases map[string]*Times `json:"device_phases"`
}

// Times describes a set of durations.
type Times struct {
	Mean time.Duration `json:"mean_ns"`
	P50  time.Duration `json:"p50_ns"`
	P99  time.Duration `json:"p99_ns"`
	Max  time.Duration `json:"max_ns"`
}

// Rank is one process that trained.
type Rank struct {
	Rank     *int   `json:"rank"`
	Host     string `json:"host"`
	Steps    int64  `json:"steps"`
	Duration *Times `json:"duration"`
}

// Call is one CUDA or NCCL function, over all processes.
type Call struct {
	API       string        `json:"api"`
	Count     int64         `json:"count"`
	Estimated bool          `json:"estimated"`
	Total     time.Duration `json:"total_ns"`
}

// GPU is one card or MIG instance.
type GPU struct {
	Host            string   `json:"host"`
	UUID            string   `json:"uuid"`
	BusyPct         *float64 `json:"busy_pct"`
	SMActivePct     *float64 `json:"sm_active_pct"`
	PowerW          *float64 `json:"power_w"`
	MemoryPeakBytes *int64   `json:"memory_peak_bytes"`
}

// Finding is something that is wrong with a run.
type Finding struct {
	ID       string `json:"id"`
	Rank     *int   `json:"rank"`
	Summary  string `json:"summary"`
	Evidence string `json:"evidence"`
	Advice   string `json:"advice"`
	// Where is the line of code that it is about, if it is about one.
	Where *trace.Frame `json:"where"`
}

// Hotspot is a line of Python that holds some of a phase's time.
type Hotspot struct {
	trace.Frame
	Phase    string  `json:"phase"`
	Role     string  `json:"role"`
	SharePct float64 `json:"share_pct"`
}

// Figures gives the figures so far. The caller may keep and change them.
func (s *Summary) Figures() (f Figures, _ error) {
	// Going by the keys keeps the two forms equal, and the internal model free to change.
	data, err := json.Marshal(s.inner.Figures())
	if err == nil {
		err = json.Unmarshal(data, &f)
	}
	return f, err
}
