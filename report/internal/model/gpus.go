package model

// GPU is one card or MIG instance. Means cover Window; peaks, energy and errors the whole run.
type GPU struct {
	Host       string  `json:"host"`
	UUID       string  `json:"uuid"`
	Name       *string `json:"name"`
	ParentUUID *string `json:"parent_uuid"`
	FoundBy    *string `json:"found_by"`
	Ranks      []int32 `json:"ranks"`
	Idle       *bool   `json:"idle"`
	Shared     *bool   `json:"shared"`
	// Sources maps each column of the gpu table that was measured to how.
	Sources map[string]string `json:"sources"`

	Window        Window   `json:"window"`
	BusyPct       *float64 `json:"busy_pct"`
	MemoryBusyPct *float64 `json:"memory_busy_pct"`

	SMActivePct     *float64 `json:"sm_active_pct"`
	SMOccupancyPct  *float64 `json:"sm_occupancy_pct"`
	TensorActivePct *float64 `json:"tensor_active_pct"`
	DRAMActivePct   *float64 `json:"dram_active_pct"`
	WorkSource      *string  `json:"work_source"`
	// WorkWindow can differ from Window, since an exporter's readings are long.
	WorkWindow *Window `json:"work_window"`

	// These two are over the whole run, whatever Window is.
	RunBusyPct     *float64 `json:"run_busy_pct"`
	RunSMActivePct *float64 `json:"run_sm_active_pct"`

	PowerW           *float64 `json:"power_w"`
	PowerLimitW      *float64 `json:"power_limit_w"`
	EnergyJ          *float64 `json:"energy_j"`
	SampledNS        *int64   `json:"sampled_ns"`
	EnergyPerStepJ   *float64 `json:"energy_per_step_j"`
	MemoryPeakBytes  *int64   `json:"memory_peak_bytes"`
	MemoryTotalBytes *int64   `json:"memory_total_bytes"`

	TemperatureC           *float64 `json:"temperature_c"`
	TemperaturePeakC       *float64 `json:"temperature_peak_c"`
	MemoryTemperaturePeakC *float64 `json:"memory_temperature_peak_c"`
	SMClockMHz             *float64 `json:"sm_clock_mhz"`
	SMClockPeakMHz         *float64 `json:"sm_clock_peak_mhz"`
	// Throttled has the reasons that occurred. Like Xids, it is nil if nobody could tell.
	Throttled      map[string]Throttling `json:"throttled"`
	Xids           []int                 `json:"xids" null:"unmeasured"`
	ECCCorrected   *int64                `json:"ecc_corrected"`
	ECCUncorrected *int64                `json:"ecc_uncorrected"`
	RemappedRows   *int64                `json:"remapped_rows"`
	RemapState     *string               `json:"remap_state"`

	PCIeReplays       *int64   `json:"pcie_replays"`
	PCIeTXBytesPerS   *float64 `json:"pcie_tx_bytes_per_s"`
	PCIeRXBytesPerS   *float64 `json:"pcie_rx_bytes_per_s"`
	NVLinkTXBytesPerS *float64 `json:"nvlink_tx_bytes_per_s"`
	NVLinkRXBytesPerS *float64 `json:"nvlink_rx_bytes_per_s"`

	History GPUHistory `json:"-"`
}

// GPUHistory is a card's figures over the run.
type GPUHistory struct {
	BusyPct, SMActivePct, PowerW, MemoryBytes, TemperatureC Curve
}

// Throttling is how long a card's clock was held down for one reason.
type Throttling struct {
	Pct float64 `json:"pct"`
	NS  int64   `json:"ns"`
}

// GPUUse is what the cards did in those spans of a phase that were long enough to hold a sample.
type GPUUse struct {
	GPUBusyPct     *float64 `json:"gpu_busy_pct"`
	GPUSMActivePct *float64 `json:"gpu_sm_active_pct"`
	GPUPowerW      *float64 `json:"gpu_power_w"`
}

// BusyPct is the mean of the cards that are not idle, or nil if that was not measured.
func (r *Report) BusyPct() *float64 {
	var sum, cards float64
	for _, g := range r.GPUs {
		if g.BusyPct != nil && (g.Idle == nil || !*g.Idle) {
			sum, cards = sum+*g.BusyPct, cards+1
		}
	}
	if cards == 0 {
		return nil
	}
	return new(sum / cards)
}
