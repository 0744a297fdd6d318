package trace

import "time"

// Host is a row of the host table: a sample of the job's processes and of their
// node, taken at Time. Its times and counts are for the IntervalNS before that.
type Host struct {
	Origin
	// These are the sample's time, the time since the last, and the recorder that took it.
	Time       time.Time `parquet:"time,timestamp(microsecond)"`
	IntervalNS int64     `parquet:"interval_ns"`
	Recorder   string    `parquet:"recorder,dict"`

	// Processes and CPUNS are the job's running processes, and their user and system time in steps of 10 ms.
	Processes *int64 `parquet:"processes"`
	CPUNS     *int64 `parquet:"cpu_ns"`
	// RunQueueWaitNS is the time that the job's threads waited for a CPU, summed.
	RunQueueWaitNS *int64 `parquet:"run_queue_wait_ns"`
	// CPUsAllowed lists the CPUs that those threads may run on, as in "0-15,32".
	CPUsAllowed *string `parquet:"cpus_allowed,dict"`
	// RSSBytes is the sum of the job's resident sizes. A shared page counts once for each process.
	RSSBytes *int64 `parquet:"rss_bytes"`
	// DiskReadBytes and DiskWriteBytes are what the job read from storage, and wrote or left in the page cache to be
	// written.
	DiskReadBytes  *int64 `parquet:"disk_read_bytes"`
	DiskWriteBytes *int64 `parquet:"disk_write_bytes"`
	// ReadCallBytes is what its "read" calls returned, from files, the page cache or pipes.
	ReadCallBytes *int64 `parquet:"read_call_bytes"`

	// These are the inode and traffic of the job's network namespace, which outside a container is the node's. Loopback
	// and RDMA are left out.
	NetworkNamespace *int64 `parquet:"network_namespace,dict"`
	NetworkRXBytes   *int64 `parquet:"network_rx_bytes"`
	NetworkTXBytes   *int64 `parquet:"network_tx_bytes"`

	// These are the cgroup with the tightest CPU quota, that quota in CPUs, and the time throttled, summed over CPUs.
	// They are nil with no quota.
	CPUCgroup      *string  `parquet:"cpu_cgroup,dict"`
	CPUQuota       *float64 `parquet:"cpu_quota"`
	CPUThrottledNS *int64   `parquet:"cpu_throttled_ns"`
	// These are the job's memory cgroup, the lowest limit on it or an ancestor, and its OOM kills.
	MemoryCgroup     *string `parquet:"memory_cgroup,dict"`
	MemoryLimitBytes *int64  `parquet:"memory_limit_bytes"`
	OOMKills         *int64  `parquet:"oom_kills"`

	// These are the node's one-minute load average, its CPU use, and its "MemAvailable" in whole MiB.
	Load1                    *float64 `parquet:"load1"`
	NodeCPUPct               *float64 `parquet:"node_cpu_pct"`
	NodeMemoryAvailableBytes *int64   `parquet:"node_memory_available_bytes"`
	// NodeIOStallNS is the time in which any task on the node was stalled on I/O.
	NodeIOStallNS *int64 `parquet:"node_io_stall_ns"`
	// These are the hottest CPU package, the power of all packages, and the warmest air inlet.
	CPUTemperatureC   *float64 `parquet:"cpu_temperature_c"`
	CPUPowerW         *float64 `parquet:"cpu_power_w"`
	InletTemperatureC *float64 `parquet:"inlet_temperature_c"`

	// MemoryBytes is an estimate of the job's resident memory, with a shared page counted once and no mapped files.
	MemoryBytes *int64 `parquet:"memory_bytes"`
	// ShmemBytes is the part of that in shared memory, such as /dev/shm. NodeShmemBytes is the node's, in whole MiB.
	ShmemBytes     *int64 `parquet:"shmem_bytes"`
	NodeShmemBytes *int64 `parquet:"node_shmem_bytes"`
	// CopiedBytes is the part that forked processes have copied from their parents, by writing to it.
	// WorkerCopiedBytes is the most that one has copied, of those that have made no step.
	CopiedBytes       *int64 `parquet:"copied_bytes"`
	WorkerCopiedBytes *int64 `parquet:"worker_copied_bytes"`
}

// Port is a row of the ports table: a sample of an InfiniBand or RoCE port,
// taken at Time. Its counts are for the IntervalNS before that.
type Port struct {
	Origin
	// These are the sample's time, the time since the last, and the recorder that took it.
	Time       time.Time `parquet:"time,timestamp(microsecond)"`
	IntervalNS int64     `parquet:"interval_ns"`
	Recorder   string    `parquet:"recorder,dict"`
	// Device and Port are the adapter, such as "mlx5_0", and its port, from 1.
	Device string `parquet:"device,dict"`
	Port   int32  `parquet:"port,dict"`
	// LinkLayer is "InfiniBand", "Ethernet" (RoCE) or "Unknown" (EFA).
	LinkLayer *string `parquet:"link_layer,dict"`
	// State is "ACTIVE" if it can carry traffic. RateGbps is its speed, or nil while it is down.
	State    *string  `parquet:"state,dict"`
	RateGbps *float64 `parquet:"rate_gbps"`
	// RXBytes and TXBytes are the data received and sent.
	RXBytes *int64 `parquet:"rx_bytes"`
	TXBytes *int64 `parquet:"tx_bytes"`
	// Errors and LinkDowns are link errors and bad or dropped packets, and the times that the link failed.
	Errors    *int64 `parquet:"errors"`
	LinkDowns *int64 `parquet:"link_downs"`
	// Retries counts the timeouts and sequence errors that make a sender repeat packets.
	Retries *int64 `parquet:"retries"`
}
