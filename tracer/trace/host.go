package trace

import "time"

// Host is a row of the host table: a sample of the job's processes and of their
// node, taken at Time. Its times and counts are for the IntervalNS before that.
type Host struct {
	Origin
	Time       time.Time `parquet:"time,timestamp(microsecond)"`
	IntervalNS int64     `parquet:"interval_ns"`
	// Recorder tells apart the parts of a job that share a node.
	Recorder string `parquet:"recorder,dict"`

	// These are of the job's own processes.
	Processes      *int64  `parquet:"processes"`
	CPUNS          *int64  `parquet:"cpu_ns"`
	RunQueueWaitNS *int64  `parquet:"run_queue_wait_ns"`
	CPUsAllowed    *string `parquet:"cpus_allowed,dict"`
	RSSBytes       *int64  `parquet:"rss_bytes"`
	DiskReadBytes  *int64  `parquet:"disk_read_bytes"`
	DiskWriteBytes *int64  `parquet:"disk_write_bytes"`
	ReadCallBytes  *int64  `parquet:"read_call_bytes"`

	// These are of a network namespace, which may hold more than the job.
	NetworkNamespace *int64 `parquet:"network_namespace,dict"`
	NetworkRXBytes   *int64 `parquet:"network_rx_bytes"`
	NetworkTXBytes   *int64 `parquet:"network_tx_bytes"`

	// These are of cgroups, which may too.
	CPUCgroup        *string  `parquet:"cpu_cgroup,dict"`
	CPUQuota         *float64 `parquet:"cpu_quota"`
	CPUThrottledNS   *int64   `parquet:"cpu_throttled_ns"`
	MemoryCgroup     *string  `parquet:"memory_cgroup,dict"`
	MemoryLimitBytes *int64   `parquet:"memory_limit_bytes"`
	OOMKills         *int64   `parquet:"oom_kills"`

	// These are of the whole node.
	Load1                    *float64 `parquet:"load1"`
	NodeCPUPct               *float64 `parquet:"node_cpu_pct"`
	NodeMemoryAvailableBytes *int64   `parquet:"node_memory_available_bytes"`
	NodeIOStallNS            *int64   `parquet:"node_io_stall_ns"`
	CPUTemperatureC          *float64 `parquet:"cpu_temperature_c"`
	CPUPowerW                *float64 `parquet:"cpu_power_w"`
	InletTemperatureC        *float64 `parquet:"inlet_temperature_c"`
}

// Port is a row of the ports table: a sample of an InfiniBand or RoCE port,
// taken at Time. Its counts are for the IntervalNS before that.
type Port struct {
	Origin
	Time       time.Time `parquet:"time,timestamp(microsecond)"`
	IntervalNS int64     `parquet:"interval_ns"`
	// Recorder tells apart the samples that several recorders take of one port.
	Recorder  string   `parquet:"recorder,dict"`
	Device    string   `parquet:"device,dict"`
	Port      int32    `parquet:"port,dict"`
	LinkLayer *string  `parquet:"link_layer,dict"`
	State     *string  `parquet:"state,dict"`
	RateGbps  *float64 `parquet:"rate_gbps"`
	RXBytes   *int64   `parquet:"rx_bytes"`
	TXBytes   *int64   `parquet:"tx_bytes"`
	Errors    *int64   `parquet:"errors"`
	LinkDowns *int64   `parquet:"link_downs"`
	Retries   *int64   `parquet:"retries"`
}
