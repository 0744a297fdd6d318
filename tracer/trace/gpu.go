package trace

import "time"

// GPU is a row of the gpu table: a sample of a card or a MIG instance, taken
// at Time. Its counts and its energy are for the IntervalNS before that.
//
// A measured column needs no other code: its name ends in its unit, and its tags give its
// label, where NVML has it, and whether the report has its mean. docs/development.md explains them.
type GPU struct {
	Origin
	// Time and IntervalNS are the sample's time, and the time before it that energy and error counts cover.
	Time       time.Time `parquet:"time,timestamp(microsecond)"`
	IntervalNS int64     `parquet:"interval_ns"`
	// UUID and Name are the card and its model.
	UUID string  `parquet:"uuid,dict"`
	Name *string `parquet:"name,dict"`

	// BusyPct and MemoryBusyPct are the shares of time in which any kernel ran, and in which the memory controller was
	// in use.
	BusyPct       *float64 `parquet:"busy_pct" label:"GPU busy" from:"busy" report:"mean"`
	MemoryBusyPct *float64 `parquet:"memory_busy_pct" label:"memory busy" from:"memory busy" report:"mean"`

	// SMActivePct is the share of time in which an SM had work, averaged over the SMs.
	SMActivePct *float64 `parquet:"sm_active_pct" label:"SM active" from:"gpm 2" report:"work"`
	// SMOccupancyPct is resident warps as a share of the most that fit.
	SMOccupancyPct *float64 `parquet:"sm_occupancy_pct" label:"SM occupancy" from:"gpm 3" report:"work"`
	// TensorActivePct is the share of time in which tensor cores were active.
	TensorActivePct *float64 `parquet:"tensor_active_pct" label:"tensor active" from:"gpm 5" report:"work"`
	// DRAMActivePct is the share of memory bandwidth in use.
	DRAMActivePct *float64 `parquet:"dram_active_pct" label:"DRAM active" from:"gpm 10" report:"work"`
	// WorkSource is where those four came from, "nvml gpm" or "dcgm-exporter", and WorkIntervalNS the time that they
	// cover. An exporter's reading is in one row only.
	WorkSource     *string `parquet:"work_source,dict"`
	WorkIntervalNS *int64  `parquet:"work_interval_ns"`

	// These are the power draw, its enforced limit, and the energy used.
	PowerW      *float64 `parquet:"power_w" label:"GPU power" from:"power" report:"mean"`
	PowerLimitW *float64 `parquet:"power_limit_w" label:"power limit" from:"power limit" report:"mean"`
	EnergyJ     *float64 `parquet:"energy_j" label:"energy" from:"energy"`
	// MemoryUsedBytes and MemoryTotalBytes are the memory that any process uses, and the card's size. An old driver
	// counts its own reserve as used.
	MemoryUsedBytes  *int64 `parquet:"memory_used_bytes" label:"GPU memory" from:"memory used"`
	MemoryTotalBytes *int64 `parquet:"memory_total_bytes" label:"GPU memory size" from:"memory total"`

	// These are the chip's and the memory's temperatures, and the SMs' clock.
	TemperatureC       *float64 `parquet:"temperature_c" label:"GPU temperature" from:"temperature" report:"mean"`
	MemoryTemperatureC *float64 `parquet:"memory_temperature_c" label:"memory temperature" from:"memory temperature"`
	SMClockMHz         *float64 `parquet:"sm_clock_mhz" label:"SM clock" from:"SM clock" report:"mean"`
	// ThrottleReasons and Xids are what holds the clock down, and the driver's error numbers. Both are comma-separated,
	// and empty for none.
	ThrottleReasons *string `parquet:"throttle_reasons,dict" label:"throttling" from:"clock reasons"`
	Xids            *string `parquet:"xids,dict" label:"Xids" from:"events"`
	// ECCCorrected and ECCUncorrected are new memory errors.
	ECCCorrected   *int64 `parquet:"ecc_corrected" label:"ECC errors" from:"ECC corrected"`
	ECCUncorrected *int64 `parquet:"ecc_uncorrected" label:"ECC errors" from:"ECC uncorrected"`
	// RemappedRows counts memory rows retired over the card's life. RemapState is "none", "pending" (until a reset) or
	// "failed".
	RemappedRows *int64  `parquet:"remapped_rows" label:"remapped rows" from:"remapped rows"`
	RemapState   *string `parquet:"remap_state,dict"`

	// PCIeReplays counts the PCIe packets sent again.
	PCIeReplays *int64 `parquet:"pcie_replays" label:"PCIe replays" from:"PCIe replays"`
	// These are what the card sent and received.
	PCIeTXBytesPerS   *float64 `parquet:"pcie_tx_bytes_per_s" label:"PCIe throughput" from:"PCIe TX" report:"mean"`
	PCIeRXBytesPerS   *float64 `parquet:"pcie_rx_bytes_per_s" label:"PCIe throughput" from:"PCIe RX" report:"mean"`
	NVLinkTXBytesPerS *float64 `parquet:"nvlink_tx_bytes_per_s" label:"NVLink throughput" from:"NVLink TX" report:"mean"`
	NVLinkRXBytesPerS *float64 `parquet:"nvlink_rx_bytes_per_s" label:"NVLink throughput" from:"NVLink RX" report:"mean"`

	// OtherProcesses counts the processes on it from outside this recorder's job.
	OtherProcesses *int64 `parquet:"other_processes"`
}

// GPUUse is the mean of the samples of a process's cards that lie wholly within
// a step or a span. One that is too short to hold a sample has none.
type GPUUse struct {
	// These are means of the GPU samples that lie wholly within it, or nil if none does.
	GPUBusyPct     *float64 `parquet:"gpu_busy_pct"`
	GPUSMActivePct *float64 `parquet:"gpu_sm_active_pct"`
	GPUPowerW      *float64 `parquet:"gpu_power_w"`
}

// JobGPU says why a card or a MIG instance counts as the job's, and who was on it.
type JobGPU struct {
	// UUID and ParentUUID are the card or MIG instance, and an instance's card.
	UUID       string  `json:"uuid"`
	ParentUUID *string `json:"parent_uuid"`
	// FoundBy is why it counts as the job's; see docs/gpu.md.
	FoundBy string `json:"found_by"`
	// PIDs and Ranks are the job's processes and ranks on it, up to 64.
	PIDs  []int32 `json:"pids"`
	Ranks []int32 `json:"ranks"`
	// Shared and OtherPIDs are whether other processes used it, and those that are known.
	Shared    *bool   `json:"shared"`
	OtherPIDs []int32 `json:"other_pids"`
	// Holders lists what NVML has shown up to 64 of the job's processes to hold on it.
	Holders []Holder `json:"holders"`
	// Sources is how each column of the "gpu" table was measured.
	Sources map[string]string `json:"sources"`
}
