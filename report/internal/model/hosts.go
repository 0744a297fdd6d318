package model

// Host is one node of the run. Means and rates are over Window; totals, peaks
// and limits are over the whole run.
type Host struct {
	// Host and Window are the node, and what its means and rates cover: the "steady" steps or the whole "run".
	Host   string `json:"host"`
	Window Window `json:"window"`

	// CPUsUsed and CPUsAllowed are the CPUs that the job kept busy, and those that its affinity and quota allow.
	CPUsUsed    *float64 `json:"cpus_used"`
	CPUsAllowed *float64 `json:"cpus_allowed"`
	// RunQueueWaitPct is wait as a share of wait plus CPU time. It is nil for a job that used under 100 ms.
	RunQueueWaitPct *float64 `json:"run_queue_wait_pct"`
	// These are the rates, totals and peak of the job's own processes.
	DiskReadBytesPerS  *int64 `json:"disk_read_bytes_per_s"`
	DiskWriteBytesPerS *int64 `json:"disk_write_bytes_per_s"`
	ReadCallBytesPerS  *int64 `json:"read_call_bytes_per_s"`
	CPUNS              *int64 `json:"cpu_ns"`
	RunQueueWaitNS     *int64 `json:"run_queue_wait_ns"`
	DiskReadBytes      *int64 `json:"disk_read_bytes"`
	DiskWriteBytes     *int64 `json:"disk_write_bytes"`
	ReadCallBytes      *int64 `json:"read_call_bytes"`
	RSSPeakBytes       *int64 `json:"rss_peak_bytes"`
	// MemoryPeakBytes counts a shared page once, and no mapped files. CopiedPeakBytes is the most that forked
	// processes had copied from their parents.
	MemoryPeakBytes *int64 `json:"memory_peak_bytes"`
	CopiedPeakBytes *int64 `json:"copied_peak_bytes"`

	// These are the traffic of its network namespaces, which may hold more than the job.
	NetworkRXBytesPerS *int64 `json:"network_rx_bytes_per_s"`
	NetworkTXBytesPerS *int64 `json:"network_tx_bytes_per_s"`
	NetworkRXBytes     *int64 `json:"network_rx_bytes"`
	NetworkTXBytes     *int64 `json:"network_tx_bytes"`
	// These are the sum of its cgroups' quotas, and the time throttled, which can exceed 100%.
	CPUQuota        *float64 `json:"cpu_quota"`
	CPUThrottledPct *float64 `json:"cpu_throttled_pct"`
	CPUThrottledNS  *int64   `json:"cpu_throttled_ns"`
	// MemoryLimitBytes and OOMKills are its cgroups' lowest memory limit, and their OOM kills.
	MemoryLimitBytes *int64 `json:"memory_limit_bytes"`
	OOMKills         *int64 `json:"oom_kills"`

	// These are the whole node's means and extremes.
	Load1                       *float64 `json:"load1"`
	NodeCPUPct                  *float64 `json:"node_cpu_pct"`
	NodeIOStallPct              *float64 `json:"node_io_stall_pct"`
	NodeMemoryAvailableMinBytes *int64   `json:"node_memory_available_min_bytes"`
	CPUTemperatureC             *float64 `json:"cpu_temperature_c"`
	CPUTemperaturePeakC         *float64 `json:"cpu_temperature_peak_c"`
	CPUPowerW                   *float64 `json:"cpu_power_w"`
	InletTemperatureC           *float64 `json:"inlet_temperature_c"`
	InletTemperaturePeakC       *float64 `json:"inlet_temperature_peak_c"`

	History HostHistory `json:"-"`
}

// PeakMemory is the job's peak, with its name. It is the summed RSS in a run that has nothing better.
func (h Host) PeakMemory() (bytes *int64, name string) {
	if h.MemoryPeakBytes == nil {
		return h.RSSPeakBytes, "RSS"
	}
	return h.MemoryPeakBytes, "memory"
}

// HostHistory is the job's use of a node over the run.
type HostHistory struct {
	CPUsUsed, RSSBytes, DiskReadBytesPerS, DiskWriteBytesPerS Curve
	// These are as in the host table.
	MemoryBytes, ShmemBytes, NodeShmemBytes, CopiedBytes, WorkerCopiedBytes Curve
}

// PortActive is the state of a port that can carry traffic.
const PortActive = "ACTIVE"

// Port is one InfiniBand or RoCE port, with the traffic of every job that uses it.
// Rates are over Window, and totals over the whole run.
type Port struct {
	// These are the port, and what its rates cover.
	Host      string  `json:"host"`
	Device    string  `json:"device"`
	Port      int32   `json:"port"`
	Window    Window  `json:"window"`
	LinkLayer *string `json:"link_layer"`
	// These are its last state, whether it was ever "ACTIVE", and its lowest speed while it had a link.
	State     *string  `json:"state"`
	WasActive bool     `json:"was_active"`
	RateGbps  *float64 `json:"rate_gbps"`
	// These are rates and totals for every job that uses the port.
	RXBytesPerS *int64 `json:"rx_bytes_per_s"`
	TXBytesPerS *int64 `json:"tx_bytes_per_s"`
	RXBytes     *int64 `json:"rx_bytes"`
	TXBytes     *int64 `json:"tx_bytes"`
	Errors      *int64 `json:"errors"`
	LinkDowns   *int64 `json:"link_downs"`
	Retries     *int64 `json:"retries"`
}
