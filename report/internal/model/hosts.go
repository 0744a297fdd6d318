package model

// Host is one node of the run. Means and rates are over Window; totals, peaks
// and limits are over the whole run.
type Host struct {
	Host   string `json:"host"`
	Window Window `json:"window"`

	// These are of the job's own processes.
	CPUsUsed           *float64 `json:"cpus_used"`
	CPUsAllowed        *float64 `json:"cpus_allowed"`
	RunQueueWaitPct    *float64 `json:"run_queue_wait_pct"`
	DiskReadBytesPerS  *int64   `json:"disk_read_bytes_per_s"`
	DiskWriteBytesPerS *int64   `json:"disk_write_bytes_per_s"`
	ReadCallBytesPerS  *int64   `json:"read_call_bytes_per_s"`
	CPUNS              *int64   `json:"cpu_ns"`
	RunQueueWaitNS     *int64   `json:"run_queue_wait_ns"`
	DiskReadBytes      *int64   `json:"disk_read_bytes"`
	DiskWriteBytes     *int64   `json:"disk_write_bytes"`
	ReadCallBytes      *int64   `json:"read_call_bytes"`
	RSSPeakBytes       *int64   `json:"rss_peak_bytes"`

	// These are of its network namespaces and cgroups, which may hold more than the job.
	NetworkRXBytesPerS *int64   `json:"network_rx_bytes_per_s"`
	NetworkTXBytesPerS *int64   `json:"network_tx_bytes_per_s"`
	NetworkRXBytes     *int64   `json:"network_rx_bytes"`
	NetworkTXBytes     *int64   `json:"network_tx_bytes"`
	CPUQuota           *float64 `json:"cpu_quota"`
	CPUThrottledPct    *float64 `json:"cpu_throttled_pct"`
	CPUThrottledNS     *int64   `json:"cpu_throttled_ns"`
	MemoryLimitBytes   *int64   `json:"memory_limit_bytes"`
	OOMKills           *int64   `json:"oom_kills"`

	// These are of the whole node.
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

// HostHistory is the job's use of a node over the run.
type HostHistory struct {
	CPUsUsed, RSSBytes, DiskReadBytesPerS, DiskWriteBytesPerS Curve
}

// PortActive is the state of a port that can carry traffic.
const PortActive = "ACTIVE"

// Port is one InfiniBand or RoCE port, with the traffic of every job that uses it.
// Rates are over Window, and totals over the whole run.
type Port struct {
	Host      string  `json:"host"`
	Device    string  `json:"device"`
	Port      int32   `json:"port"`
	Window    Window  `json:"window"`
	LinkLayer *string `json:"link_layer"`
	// State is the last one seen, and RateGbps the lowest.
	State       *string  `json:"state"`
	WasActive   bool     `json:"was_active"`
	RateGbps    *float64 `json:"rate_gbps"`
	RXBytesPerS *int64   `json:"rx_bytes_per_s"`
	TXBytesPerS *int64   `json:"tx_bytes_per_s"`
	RXBytes     *int64   `json:"rx_bytes"`
	TXBytes     *int64   `json:"tx_bytes"`
	Errors      *int64   `json:"errors"`
	LinkDowns   *int64   `json:"link_downs"`
	Retries     *int64   `json:"retries"`
}
