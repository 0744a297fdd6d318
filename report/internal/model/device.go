package model

import "github.com/gpuprof/gpuprof/tracer/trace"

// Ids of a Bottleneck that is no finding.
const (
	GPUBound     = "gpu_bound"
	NothingFound = "none"
	Unknown      = "unknown"
)

// Bottleneck is the one-line answer.
type Bottleneck struct {
	ID      string `json:"id"`
	Summary string `json:"summary"`
}

// Capture is some steps that PyTorch's profiler saw, over all the processes that took part.
type Capture struct {
	// These are as in the manifest, with the number of processes that took part.
	Trigger   string `json:"trigger"`
	FirstStep int64  `json:"first_step"`
	Steps     int64  `json:"steps"`
	Processes int    `json:"processes"`
	Truncated bool   `json:"truncated"`
	// PauseNS is the longest pause of any process, since the others wait for it.
	PauseNS *int64 `json:"pause_ns"`
	// These are the usual step on either side, and its change.
	StepBeforeNS *int64   `json:"step_before_ns"`
	StepAfterNS  *int64   `json:"step_after_ns"`
	SlowdownPct  *float64 `json:"slowdown_pct"`
}

// DeviceTime is what a card did in so many steps. Compute, the exposed parts and idle add up to the span.
type DeviceTime struct {
	// Steps and SpanNS are the captured steps and their span on the card.
	Steps  int64 `json:"steps"`
	SpanNS int64 `json:"span_ns"`
	// These are the parts that add up to the span; see docs/gpu.md.
	ComputeNS     int64 `json:"compute_ns"`
	ExposedCommNS int64 `json:"exposed_comm_ns"`
	ExposedCopyNS int64 `json:"exposed_copy_ns"`
	IdleNS        int64 `json:"idle_ns"`
	// CommNS is the time in which NCCL ran, hidden behind compute or not.
	CommNS int64 `json:"comm_ns"`
}

// PerStep divides a total by the steps.
func (t DeviceTime) PerStep(total int64) float64 { return float64(total) / float64(max(t.Steps, 1)) }

// Share is a time's part of the span, from 0 to 1.
func (t DeviceTime) Share(ns int64) float64 { return float64(ns) / float64(max(t.SpanNS, 1)) }

// Device is the GPU's time in captured steps. Its times and counts are totals over Steps, and means over ranks.
type Device struct {
	DeviceTime
	// Card is the card's name.
	Card *string `json:"card"`
	// PhasesNS is the work by the phase that launched it.
	PhasesNS map[string]int64 `json:"phases_ns"`
	// IdleCauses and Idle are idle time by cause, and by cause and phase.
	IdleCauses map[string]int64 `json:"idle_causes"`
	Idle       []Idle           `json:"idle"`

	// KernelCount is the number of kernels run.
	KernelCount int64 `json:"kernel_count"`
	// Kernels lists the "name", "count" and "total_ns" of each kernel, largest first.
	Kernels []Kernel `json:"kernels"`
	// ClassesNS is the kernels' time by class.
	ClassesNS map[string]int64 `json:"classes_ns"`
	// NoTensorCoresPct is the share without tensor cores, of the matrix kernels whose names tell.
	NoTensorCoresPct *float64 `json:"no_tensor_cores_pct"`
	// TinyKernels is the "count" and "total_ns" of kernels under 5 µs.
	TinyKernels Tally `json:"tiny_kernels"`
	// Copies lists the "count", "total_ns" and "bytes" of the copies and memsets of each "name".
	Copies []Copy `json:"copies"`

	// Collectives lists the traffic of each "op", such as "all_reduce".
	Collectives []Collective `json:"collectives"`
	// Ranks lists each process's card, by "rank", "host" and "pid".
	Ranks []DeviceRank `json:"ranks"`
	// LastRank is the "rank" and "host" that the others wait for, with their "wait_ns" in one step.
	LastRank *LastRank `json:"last_rank"`
}

// TinyKernelNS is about twice what a kernel takes that does nothing.
const TinyKernelNS = 5000

// Tally is a number of things, and their time.
type Tally struct {
	Count   int64 `json:"count"`
	TotalNS int64 `json:"total_ns"`
}

// Idle is the time that a card ran nothing for one cause, while its host was in one phase.
type Idle struct {
	// These are sums of the "idle" table's rows.
	Cause   string `json:"cause"`
	Phase   string `json:"phase"`
	TotalNS int64  `json:"total_ns"`
	LongNS  int64  `json:"long_ns"`
}

// Kernel is the calls of one kernel. Its Operator is the one that launched most of its time.
type Kernel struct {
	Name string `json:"name"`
	Tally
	// These are the operator that launched most of its time, its class, and whether it uses tensor cores.
	Operator    *string `json:"operator"`
	Class       string  `json:"class"`
	TensorCores *bool   `json:"tensor_cores"`
}

// Copy is the copies or memsets of one name, which says their direction and kind of memory.
type Copy struct {
	Name string `json:"name"`
	Tally
	Bytes int64 `json:"bytes"`
}

// Traffic is some calls of a collective.
type Traffic struct {
	// The calls have a "count" and a "total_ns".
	Tally
	// Bytes and BusBytesPerS are the size of all the calls, and their bus bandwidth.
	Bytes        *int64 `json:"bytes"`
	BusBytesPerS *int64 `json:"bus_bytes_per_s"`
	// WaitNS is the part spent waiting for the last rank. It takes two ranks to know.
	WaitNS *int64 `json:"wait_ns"`
}

// Collective is one operation, such as all_reduce.
type Collective struct {
	Op string `json:"op"`
	Traffic
	// Sizes lists the same traffic by "bytes_each" and "group_size".
	Sizes []CollectiveSize `json:"sizes"`
}

// CollectiveSize is the calls of a collective that had one size and one size of group.
type CollectiveSize struct {
	BytesEach *int64 `json:"bytes_each"`
	GroupSize *int32 `json:"group_size"`
	Traffic
}

// DeviceRank is one process's card.
type DeviceRank struct {
	Rank *int32 `json:"rank"`
	Host string `json:"host"`
	PID  int32  `json:"pid"`
	DeviceTime
	// Idle lists its idle time by cause and phase.
	Idle []Idle `json:"idle"`
}

// LastRank is the one that the others wait for in collectives. Its times are for one step, and against the others' median.
type LastRank struct {
	Rank   int32  `json:"rank"`
	Host   string `json:"host"`
	WaitNS int64  `json:"wait_ns"`
	// These are how much longer its card computes and idles in a step than the others' median, and where it idles most.
	ExtraComputeNS int64   `json:"extra_compute_ns"`
	ExtraIdleNS    int64   `json:"extra_idle_ns"`
	IdlePhase      *string `json:"idle_phase"`
	// These are the kernel that it loses most time in, and that kernel's time there and elsewhere.
	Kernel         *string `json:"kernel"`
	KernelNS       *int64  `json:"kernel_ns"`
	OthersKernelNS *int64  `json:"others_kernel_ns"`
}

// Operator is a PyTorch operator's calls in the captured steps, timed on the host: a mean over processes.
type Operator struct {
	// These are an operator, its calls, its own time on the host, and its share of all operators' time.
	Name     string  `json:"name"`
	Count    int64   `json:"count"`
	SelfNS   int64   `json:"self_ns"`
	SharePct float64 `json:"share_pct"`
}

// IdleCauses lists the keys of Device.IdleCauses.
var IdleCauses = []string{
	trace.IdleForData, trace.IdleForCheckpoint, trace.IdleForSynchronize, trace.IdleForPageableCopy, trace.IdleForHost, trace.IdleWhileQueued,
}

// MostlySends is true if most of NCCL's time is in sends and receives, as in a pipeline.
func (d *Device) MostlySends() bool {
	var all, sends int64
	for _, c := range d.Collectives {
		all += c.TotalNS
		if c.Op == "send" || c.Op == "recv" || c.Op == "send_recv" {
			sends += c.TotalNS
		}
	}
	return 2*sends > all
}
