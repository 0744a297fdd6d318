package model

import "slices"

// GPU is one card or MIG instance. Means cover Window; peaks, energy and errors the whole run.
type GPU struct {
	// These are the card, or the MIG instance and its card.
	Host       string  `json:"host"`
	UUID       string  `json:"uuid"`
	Name       *string `json:"name"`
	ParentUUID *string `json:"parent_uuid"`
	// FoundBy and Ranks are why it counts as the job's, and the ranks on it.
	FoundBy *string `json:"found_by"`
	Ranks   []int32 `json:"ranks"`
	// Idle and Shared are whether it went unused, and whether another job used it.
	Idle   *bool `json:"idle"`
	Shared *bool `json:"shared"`
	// Sources is how each column was measured.
	Sources map[string]string `json:"sources"`

	// Window is what the means cover: the "steady" steps or the whole "run".
	Window Window `json:"window"`
	// BusyPct and MemoryBusyPct are means over the window.
	BusyPct       *float64 `json:"busy_pct"`
	MemoryBusyPct *float64 `json:"memory_busy_pct"`

	// These are means of how much of the card the kernels used.
	SMActivePct     *float64 `json:"sm_active_pct"`
	SMOccupancyPct  *float64 `json:"sm_occupancy_pct"`
	TensorActivePct *float64 `json:"tensor_active_pct"`
	DRAMActivePct   *float64 `json:"dram_active_pct"`
	// WorkSource and WorkWindow are where those came from, and their own window, since an exporter's readings are long.
	WorkSource *string `json:"work_source"`
	WorkWindow *Window `json:"work_window"`

	// RunBusyPct and RunSMActivePct are means over the whole run.
	RunBusyPct     *float64 `json:"run_busy_pct"`
	RunSMActivePct *float64 `json:"run_sm_active_pct"`

	// PowerW and PowerLimitW are means over the window.
	PowerW      *float64 `json:"power_w"`
	PowerLimitW *float64 `json:"power_limit_w"`
	// These are the whole run's energy, the time that it covers, and a steady step's energy.
	EnergyJ        *float64 `json:"energy_j"`
	SampledNS      *int64   `json:"sampled_ns"`
	EnergyPerStepJ *float64 `json:"energy_per_step_j"`
	// MemoryPeakBytes and MemoryTotalBytes are the most in use, and the card's size.
	MemoryPeakBytes  *int64 `json:"memory_peak_bytes"`
	MemoryTotalBytes *int64 `json:"memory_total_bytes"`

	// These are means, and peaks over the whole run.
	TemperatureC           *float64 `json:"temperature_c"`
	TemperaturePeakC       *float64 `json:"temperature_peak_c"`
	MemoryTemperaturePeakC *float64 `json:"memory_temperature_peak_c"`
	SMClockMHz             *float64 `json:"sm_clock_mhz"`
	SMClockPeakMHz         *float64 `json:"sm_clock_peak_mhz"`
	// Throttled is the "pct" and "ns" of the window for each reason that occurred, such as "sw_thermal". It is nil if
	// nobody could tell.
	Throttled map[string]Throttling `json:"throttled"`
	// These are errors over the whole run. Xids is nil, not empty, if the driver would not tell.
	Xids           []int  `json:"xids" null:"unmeasured"`
	ECCCorrected   *int64 `json:"ecc_corrected"`
	ECCUncorrected *int64 `json:"ecc_uncorrected"`
	// RemappedRows and RemapState are the worst of any sample.
	RemappedRows *int64  `json:"remapped_rows"`
	RemapState   *string `json:"remap_state"`

	// PCIeReplays is the total over the whole run.
	PCIeReplays *int64 `json:"pcie_replays"`
	// These are means over the window.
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
	// These are means over those of its spans that held a GPU sample.
	GPUBusyPct     *float64 `json:"gpu_busy_pct"`
	GPUSMActivePct *float64 `json:"gpu_sm_active_pct"`
	GPUPowerW      *float64 `json:"gpu_power_w"`
}

// BusyPct is the mean of the cards that are not idle, or nil if that was not measured.
func (r *Report) BusyPct() *float64 {
	var sum, cards float64
	for _, g := range r.GPUs {
		if g.BusyPct != nil && !g.IsIdle() {
			sum, cards = sum+*g.BusyPct, cards+1
		}
	}
	if cards == 0 {
		return nil
	}
	return new(sum / cards)
}

// IsIdle is true of a card that was seen to go unused.
func (g GPU) IsIdle() bool { return g.Idle != nil && *g.Idle }

// WorkingGPUs gives the cards that are not idle.
func (r *Report) WorkingGPUs() []GPU { return slices.DeleteFunc(slices.Clone(r.GPUs), GPU.IsIdle) }

// OnlyRank is the rank that has the card to itself, or nil.
func (g GPU) OnlyRank() *int32 {
	if len(g.Ranks) != 1 {
		return nil
	}
	return &g.Ranks[0]
}

// ShortName is for a sentence, as in "GPU-5a3f09c1 on node1".
func (g GPU) ShortName() string {
	return g.UUID[:min(len(g.UUID), len("GPU-12345678"))] + " on " + g.Host
}
