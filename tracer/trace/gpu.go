package trace

import "time"

// GPU is a row of the gpu table: a sample of a card or a MIG instance, taken
// at Time. Its counts and its energy are for the IntervalNS before that.
//
// A measured column's line is all that describes it: its name ends in its unit, and its tags give its
// label, where NVML has it, and whether the report has its mean. docs/development.md explains them.
type GPU struct {
	Origin
	Time       time.Time `parquet:"time,timestamp(microsecond)"`
	IntervalNS int64     `parquet:"interval_ns"`
	UUID       string    `parquet:"uuid,dict"`
	Name       *string   `parquet:"name,dict"`

	BusyPct       *float64 `parquet:"busy_pct" label:"GPU busy" from:"busy" report:"mean"`
	MemoryBusyPct *float64 `parquet:"memory_busy_pct" label:"memory busy" from:"memory busy" report:"mean"`

	// The work figures come from WorkSource, and cover the WorkIntervalNS before Time.
	SMActivePct     *float64 `parquet:"sm_active_pct" label:"SM active" from:"gpm 2" report:"work"`
	SMOccupancyPct  *float64 `parquet:"sm_occupancy_pct" label:"SM occupancy" from:"gpm 3" report:"work"`
	TensorActivePct *float64 `parquet:"tensor_active_pct" label:"tensor active" from:"gpm 5" report:"work"`
	DRAMActivePct   *float64 `parquet:"dram_active_pct" label:"DRAM active" from:"gpm 10" report:"work"`
	WorkSource      *string  `parquet:"work_source,dict"`
	WorkIntervalNS  *int64   `parquet:"work_interval_ns"`

	PowerW           *float64 `parquet:"power_w" label:"GPU power" from:"power" report:"mean"`
	PowerLimitW      *float64 `parquet:"power_limit_w" label:"power limit" from:"power limit" report:"mean"`
	EnergyJ          *float64 `parquet:"energy_j" label:"energy" from:"energy"`
	MemoryUsedBytes  *int64   `parquet:"memory_used_bytes" label:"GPU memory" from:"memory used"`
	MemoryTotalBytes *int64   `parquet:"memory_total_bytes" label:"GPU memory size" from:"memory total"`

	TemperatureC       *float64 `parquet:"temperature_c" label:"GPU temperature" from:"temperature" report:"mean"`
	MemoryTemperatureC *float64 `parquet:"memory_temperature_c" label:"memory temperature" from:"memory temperature"`
	SMClockMHz         *float64 `parquet:"sm_clock_mhz" label:"SM clock" from:"SM clock" report:"mean"`
	// ThrottleReasons and Xids are lists with commas between, and empty for none.
	ThrottleReasons *string `parquet:"throttle_reasons,dict" label:"throttling" from:"clock reasons"`
	Xids            *string `parquet:"xids,dict" label:"Xids" from:"events"`
	ECCCorrected    *int64  `parquet:"ecc_corrected" label:"ECC errors" from:"ECC corrected"`
	ECCUncorrected  *int64  `parquet:"ecc_uncorrected" label:"ECC errors" from:"ECC uncorrected"`
	RemappedRows    *int64  `parquet:"remapped_rows" label:"remapped rows" from:"remapped rows"`
	RemapState      *string `parquet:"remap_state,dict"`

	PCIeReplays       *int64   `parquet:"pcie_replays" label:"PCIe replays" from:"PCIe replays"`
	PCIeTXBytesPerS   *float64 `parquet:"pcie_tx_bytes_per_s" label:"PCIe throughput" from:"PCIe TX" report:"mean"`
	PCIeRXBytesPerS   *float64 `parquet:"pcie_rx_bytes_per_s" label:"PCIe throughput" from:"PCIe RX" report:"mean"`
	NVLinkTXBytesPerS *float64 `parquet:"nvlink_tx_bytes_per_s" label:"NVLink throughput" from:"NVLink TX" report:"mean"`
	NVLinkRXBytesPerS *float64 `parquet:"nvlink_rx_bytes_per_s" label:"NVLink throughput" from:"NVLink RX" report:"mean"`

	OtherProcesses *int64 `parquet:"other_processes"`
}

// GPUUse is the mean of the samples of a process's cards that lie wholly within
// a step or a span. One that is too short to hold a sample has none.
type GPUUse struct {
	GPUBusyPct     *float64 `parquet:"gpu_busy_pct"`
	GPUSMActivePct *float64 `parquet:"gpu_sm_active_pct"`
	GPUPowerW      *float64 `parquet:"gpu_power_w"`
}

// JobGPU says why a card or a MIG instance counts as the job's, and who was on it.
type JobGPU struct {
	UUID string `json:"uuid"`
	// ParentUUID is the card that a MIG instance is a part of.
	ParentUUID *string `json:"parent_uuid"`
	FoundBy    string  `json:"found_by"`
	// PIDs and Ranks are those of the job that are known to have used it.
	PIDs  []int32 `json:"pids"`
	Ranks []int32 `json:"ranks"`
	// Shared is nil if nobody could tell. OtherPIDs may lack some of the sharers.
	Shared    *bool   `json:"shared"`
	OtherPIDs []int32 `json:"other_pids"`
	// Sources maps each column of the gpu table that was measured to how.
	Sources map[string]string `json:"sources"`
}
