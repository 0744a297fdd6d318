// Package jobs is the store's table: one row for each job on each of its nodes. docs/store.md has its layout.
package jobs

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

// Running is the state of a job that has not ended.
const Running = "RUNNING"

// Identity is enough to find a job.
type Identity struct {
	// These are the job, and its place in an array.
	JobID      string  `parquet:"job_id"      json:"job_id"`
	ArrayID    *string `parquet:"array_id"    json:"array_id"`
	ArrayIndex *string `parquet:"array_index" json:"array_index"`
}

// Usage is all that a report on many jobs needs.
type Usage struct {
	Identity
	// These are the cluster or Nomad region, this node, and the job's name.
	Cluster *string `parquet:"cluster"                          json:"cluster"`
	Node    string  `parquet:"node"                             json:"node"`
	Name    *string `parquet:"name"                             json:"name"`
	// These are whose job it is. Nomad has no user, and its partition is the namespace.
	User      *string `parquet:"user"                             json:"user"`
	Account   *string `parquet:"account"                          json:"account"`
	Partition *string `parquet:"partition"                        json:"partition"`
	// Start and End are the times of the prolog and the epilog.
	Start time.Time `parquet:"started_at,timestamp(microsecond)" json:"started_at"`
	End   time.Time `parquet:"ended_at,timestamp(microsecond)" json:"ended_at"`
	// State is Slurm's last word, such as "COMPLETED" or "TIMEOUT", or else "RUNNING".
	State *string `parquet:"state" json:"state"`
	// Steps is the most steps that a rank of this node took.
	Steps *int64 `parquet:"steps" json:"steps"`

	// GPUHours is the allocated cards times the elapsed time.
	GPUHours *float64 `parquet:"gpu_hours"        json:"gpu_hours"`
	// BusyPct and SMActivePct are means over its cards.
	BusyPct     *float64 `parquet:"busy_pct"         json:"busy_pct"`
	SMActivePct *float64 `parquet:"sm_active_pct"    json:"sm_active_pct"`
	// WastedGPUHours had no work. WastedAtLeast says that some time went unrecorded, or that a card's work was not
	// measured and only its idle time counts.
	WastedGPUHours *float64 `parquet:"wasted_gpu_hours" json:"wasted_gpu_hours"`
	WastedAtLeast  bool     `parquet:"wasted_at_least" json:"wasted_at_least"`

	// ReportNodes is how many nodes the findings and the report cover. The last node to end has read the others' files,
	// so take a job's row with the most.
	ReportNodes int32 `parquet:"report_nodes" json:"report_nodes"`
	// Finding is the first finding's id.
	Finding *string `parquet:"finding"      json:"finding"`
}

// Health is what a report on nodes, cards and causes needs as well.
type Health struct {
	Usage
	// GPUUUIDs and ThrottledGPUs are its cards, and those that were throttled.
	GPUUUIDs      []string `parquet:"gpu_uuids,list"      json:"gpu_uuids"`
	ThrottledGPUs []string `parquet:"throttled_gpus,list" json:"throttled_gpus"`
	// StragglerNode and StragglerGPU are where the straggler was.
	StragglerNode *string `parquet:"straggler_node"      json:"straggler_node"`
	StragglerGPU  *string `parquet:"straggler_gpu"       json:"straggler_gpu"`
	// Causes and CausesPct divide the time of the job's cards among the ledger's causes, "startup", "outside_steps",
	// "hang" and "idle_gpu". Older rows lack them.
	Causes    []string  `parquet:"causes,list"     json:"causes"`
	CausesPct []float64 `parquet:"causes_pct,list" json:"causes_pct"`
}

// Row is a job on one node.
type Row struct {
	Health
	// Scheduler is "slurm" or "nomad", and ExitCode is "STATUS:SIGNAL".
	Scheduler string  `parquet:"scheduler"                          json:"scheduler"`
	ExitCode  *string `parquet:"exit_code"                          json:"exit_code"`
	// These are the job's time, the recorded part that use and waste cover, and the limit.
	ElapsedNS   int64  `parquet:"elapsed_ns"                         json:"elapsed_ns"`
	RecordedNS  *int64 `parquet:"recorded_ns" json:"recorded_ns"`
	TimeLimitNS *int64 `parquet:"time_limit_ns"                      json:"time_limit_ns"`
	// Nodes is how many nodes the job had.
	Nodes *int32 `parquet:"nodes"                              json:"nodes"`

	// CPUs and CPUsUsed are an even share of the job's allocation, and the mean use over the job or its steady steps,
	// whichever is more.
	CPUs     *float64 `parquet:"cpus"              json:"cpus"`
	CPUsUsed *float64 `parquet:"cpus_used"         json:"cpus_used"`
	// MemoryBytes and MemoryUsedBytes are an even share of the allocation, and the peak resident size. That is the
	// host's "memory_peak_bytes", or where it has none its "rss_peak_bytes".
	MemoryBytes     *int64 `parquet:"memory_bytes"      json:"memory_bytes"`
	MemoryUsedBytes *int64 `parquet:"memory_used_bytes" json:"memory_used_bytes"`
	// These are the cards allocated, those not idle, and their energy.
	GPUs     *int32   `parquet:"gpus"              json:"gpus"`
	GPUsUsed *int32   `parquet:"gpus_used"         json:"gpus_used"`
	EnergyJ  *float64 `parquet:"energy_j"          json:"energy_j"`

	// StepP50NS and StepP99NS are the step times of this node's ranks. Compare only those with the same "step_basis".
	StepP50NS *int64 `parquet:"step_p50_ns"   json:"step_p50_ns"`
	StepP99NS *int64 `parquet:"step_p99_ns"   json:"step_p99_ns"`
	// Findings and Bottleneck are all the findings' ids, and the one-line answer.
	Findings   []string `parquet:"findings,list" json:"findings"`
	Bottleneck *string  `parquet:"bottleneck"    json:"bottleneck"`

	// These are where the run went, and its report unless that is over 256 KiB.
	RunDir     *string `parquet:"run_dir"     json:"run_dir"`
	ReportText *string `parquet:"report_text" json:"-"`
	ReportJSON *string `parquet:"report_json" json:"-"`

	// StepBasis is the report's "steps.basis", where "device" is the GPU's clock. Older rows lack it, and are on the
	// host's.
	StepBasis *string `parquet:"step_basis" json:"step_basis"`
	// HostStepP50NS and HostStepP99NS are the steps' durations on the host, whatever the basis.
	HostStepP50NS *int64 `parquet:"host_step_p50_ns" json:"host_step_p50_ns"`
	HostStepP99NS *int64 `parquet:"host_step_p99_ns" json:"host_step_p99_ns"`

	// These are the size of its smallest card, and the most that tensors held of any.
	GPUMemoryBytes     *int64 `parquet:"gpu_memory_bytes"      json:"gpu_memory_bytes"`
	GPUMemoryPeakBytes *int64 `parquet:"gpu_memory_peak_bytes" json:"gpu_memory_peak_bytes"`
	// GPUMemoryNeededBytes is the smallest card that would have held all that it used. It is nil unless every rank's
	// allocator was read, and none ran out.
	GPUMemoryNeededBytes *int64 `parquet:"gpu_memory_needed_bytes" json:"gpu_memory_needed_bytes"`
}

// AddCards fills in the use of cards that were each held for so many hours.
func (u *Usage) AddCards(cards []model.GPU, hours float64) {
	u.BusyPct = stats.MeanOf(cards, func(g model.GPU) *float64 { return g.RunBusyPct })
	u.SMActivePct = stats.MeanOf(cards, func(g model.GPU) *float64 { return g.RunSMActivePct })
	for _, card := range cards {
		u.GPUHours = stats.Plus(u.GPUHours, &hours)
		if used := cmp.Or(card.RunSMActivePct, card.RunBusyPct); used != nil {
			u.WastedGPUHours = stats.Plus(u.WastedGPUHours, new(hours*(1-*used/100)))
		}
		u.WastedAtLeast = u.WastedAtLeast || card.RunSMActivePct == nil
	}
}

// NoteCards lists a node's cards, and those that a finding says were throttled.
func (h *Health) NoteCards(cards []model.GPU, findings []model.Finding) {
	for _, card := range cards {
		h.GPUUUIDs = append(h.GPUUUIDs, card.UUID)
		if slices.ContainsFunc(findings, func(f model.Finding) bool { return f.ID == "throttled" && slices.Contains(f.GPUs, card.UUID) }) {
			h.ThrottledGPUs = append(h.ThrottledGPUs, card.UUID)
		}
	}
}

// IsWhollyRecorded is false if the recorder began late or ended early, so that the figures are of a part of the job.
func (r *Row) IsWhollyRecorded() bool {
	const share, slack = 0.9, 30 * time.Second
	return r.RecordedNS != nil && float64(*r.RecordedNS+int64(slack)) >= share*float64(r.ElapsedNS)
}

// Measure fills in what a node's own recorder saw. The row has its elapsed time, and its cards if the scheduler told of them.
func (r *Row) Measure(own *model.Report) {
	r.RecordedNS = own.Job.RecordedNS
	recorded := time.Duration(min(ptr.Deref(r.RecordedNS, 0), r.ElapsedNS))
	r.AddCards(own.GPUs, recorded.Hours())
	r.NoteCards(own.GPUs, own.Findings)
	r.EnergyJ = stats.SumOf(own.GPUs, func(g model.GPU) *float64 { return g.EnergyJ })
	judged := lo.Filter(own.GPUs, func(g model.GPU, _ int) bool { return g.Idle != nil })
	// Idle goes by the steady steps, and a job may use a card at other times.
	const leastBusyPct = 1
	used := lo.CountBy(judged, func(g model.GPU) bool { return !*g.Idle || ptr.Deref(g.RunBusyPct, 0) >= leastBusyPct })
	if seen := int32(len(own.GPUs)); seen > 0 {
		r.GPUs = new(max(ptr.Deref(r.GPUs, 0), seen))
		r.WastedAtLeast = r.WastedAtLeast || seen < *r.GPUs || !r.IsWhollyRecorded()
		if len(judged) == int(*r.GPUs) {
			r.GPUsUsed = new(int32(used))
		}
	}
	r.measureCardSize(own)
	for _, host := range own.Hosts {
		r.CPUs = cmp.Or(r.CPUs, host.CPUQuota, host.CPUsAllowed)
		r.MemoryBytes = cmp.Or(r.MemoryBytes, host.MemoryLimitBytes)
		r.MemoryUsedBytes, _ = host.PeakMemory()
		if host.CPUNS != nil && recorded > 0 {
			// Start-up may use fewer than training does, and it is for training that they are asked for.
			r.CPUsUsed = new(max(float64(*host.CPUNS)/float64(recorded), ptr.Deref(host.CPUsUsed, 0)))
		}
	}
	s := &own.Steps
	r.Steps = lo.EmptyableToPtr(s.Count)
	if d := s.Duration; d != nil {
		r.StepP50NS, r.StepP99NS, r.StepBasis = &d.P50NS, &d.P99NS, (*string)(s.Basis)
	}
	if d := s.HostDuration; d != nil {
		r.HostStepP50NS, r.HostStepP99NS = &d.P50NS, &d.P99NS
	}
}

// Judge fills in the verdicts of a report on this node, or on all of the job's.
func (r *Row) Judge(report *model.Report) {
	r.ReportNodes = int32(len(report.Job.Hosts))
	r.Bottleneck = lo.EmptyableToPtr(report.Bottleneck.Summary)
	r.noteCauses(report)
	for _, f := range report.Findings {
		r.Finding = cmp.Or(r.Finding, &f.ID)
		if !slices.Contains(r.Findings, f.ID) {
			r.Findings = append(r.Findings, f.ID)
		}
		// A throttled card has a phase if the other ranks wait for it.
		if f.ID != "straggler" && (f.ID != "throttled" || f.Phase == nil) || r.StragglerNode != nil {
			continue
		}
		r.StragglerNode = f.Host
		for _, card := range report.GPUs {
			// A rank that is slow on the host says nothing of its card.
			if f.Rank != nil && ptr.Deref(f.Phase, "") == "gpu_wait" && ptr.Equal(f.Host, &card.Host) && slices.Equal(card.Ranks, []int32{*f.Rank}) {
				r.StragglerGPU = &card.UUID
			}
		}
	}
}
