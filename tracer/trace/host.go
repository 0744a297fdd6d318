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

	Processes      *int64 `parquet:"processes"`
	CPUNS          *int64 `parquet:"cpu_ns"`
	RunQueueWaitNS *int64 `parquet:"run_queue_wait_ns"`
	RSSBytes       *int64 `parquet:"rss_bytes"`
	DiskReadBytes  *int64 `parquet:"disk_read_bytes"`
	DiskWriteBytes *int64 `parquet:"disk_write_bytes"`
	NetworkRXBytes *int64 `parquet:"network_rx_bytes"`
	NetworkTXBytes *int64 `parquet:"network_tx_bytes"`

	CPUThrottledNS   *int64 `parquet:"cpu_throttled_ns"`
	MemoryLimitBytes *int64 `parquet:"memory_limit_bytes"`
	OOMKills         *int64 `parquet:"oom_kills"`

	Load1             *float64 `parquet:"load1"`
	CPUTemperatureC   *float64 `parquet:"cpu_temperature_c"`
	CPUPowerW         *float64 `parquet:"cpu_power_w"`
	InletTemperatureC *float64 `parquet:"inlet_temperature_c"`
}

// Port is a row of the ports table: a sample of an InfiniBand or RoCE port,
// taken at Time. Its counts are for the IntervalNS before that.
type Port struct {
	Origin
	Time       time.Time `parquet:"time,timestamp(microsecond)"`
	IntervalNS int64     `parquet:"interval_ns"`
	Device     string    `parquet:"device,dict"`
	Port       int32     `parquet:"port,dict"`
	LinkLayer  *string   `parquet:"link_layer,dict"`
	State      *string   `parquet:"state,dict"`
	RateGbps   *float64  `parquet:"rate_gbps"`
	RXBytes    *int64    `parquet:"rx_bytes"`
	TXBytes    *int64    `parquet:"tx_bytes"`
	Errors     *int64    `parquet:"errors"`
}
