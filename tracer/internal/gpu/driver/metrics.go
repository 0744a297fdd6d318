//go:build linux

package driver

import (
	"math"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

type (
	row    = trace.GPU
	reader func(*card) (float64, error)
)

// metric is one column of a row.
type metric struct {
	Figure
	scope scope
	// cumulative metrics need a reading at the start of the first interval.
	cumulative bool
	fill       func(*card, *row) error
}

var metrics = []metric{
	gauge("GPU busy", "busy_pct", busy, percentage, func(r *row) **float64 { return &r.BusyPct }),
	work("SM active", "sm_active_pct", nvml.GPM_METRIC_SM_UTIL, func(r *row) **float64 { return &r.SMActivePct }),
	work("SM occupancy", "sm_occupancy_pct", nvml.GPM_METRIC_SM_OCCUPANCY, func(r *row) **float64 { return &r.SMOccupancyPct }),
	work("tensor active", "tensor_active_pct", nvml.GPM_METRIC_ANY_TENSOR_UTIL, func(r *row) **float64 { return &r.TensorActivePct }),
	work("DRAM active", "dram_active_pct", nvml.GPM_METRIC_DRAM_BW_UTIL, func(r *row) **float64 { return &r.DRAMActivePct }),
	gauge("memory busy", "memory_busy_pct", memoryBusy, percentage, func(r *row) **float64 { return &r.MemoryBusyPct }),

	gauge("GPU power", "power_w", power, wattage, func(r *row) **float64 { return &r.PowerW }),
	gauge("power limit", "power_limit_w", powerLimit, wattage, func(r *row) **float64 { return &r.PowerLimitW }),
	gauge("energy", "energy_j", energy, size, func(r *row) **float64 { return &r.EnergyJ }).accumulated(),
	gauge("GPU memory", "memory_used_bytes", memoryUsed, size, func(r *row) **int64 { return &r.MemoryUsedBytes }).of(gpuInstance),
	gauge("GPU memory size", "memory_total_bytes", memoryTotal, capacity, func(r *row) **int64 { return &r.MemoryTotalBytes }).of(gpuInstance),

	gauge("GPU temperature", "temperature_c", temperature, celsius, func(r *row) **float64 { return &r.TemperatureC }),
	gauge("memory temperature", "memory_temperature_c", memoryTemperature, celsius, func(r *row) **float64 { return &r.MemoryTemperatureC }),
	gauge("SM clock", "sm_clock_mhz", smClock, megahertz, func(r *row) **float64 { return &r.SMClockMHz }),
	{Figure: Figure{Name: "throttling", Column: "throttle_reasons"}, fill: throttling},
	{Figure: Figure{Name: "Xids", Column: "xids"}, scope: computeInstance, fill: takeXids},
	errorCount("ECC errors", "ecc_corrected", eccErrors(nvml.MEMORY_ERROR_TYPE_CORRECTED), func(r *row) **int64 { return &r.ECCCorrected }),
	errorCount("ECC errors", "ecc_uncorrected", eccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED), func(r *row) **int64 { return &r.ECCUncorrected }),
	{Figure: Figure{Name: "remapped rows", Column: "remapped_rows"}, fill: remappedRows},

	errorCount("PCIe replays", "pcie_replays", pcieReplays, func(r *row) **int64 { return &r.PCIeReplays }),
	gauge("PCIe throughput", "pcie_tx_bytes_per_s", pcie(nvml.GPM_METRIC_PCIE_TX_PER_SEC, nvml.PCIE_UTIL_TX_BYTES), size,
		func(r *row) **float64 { return &r.PCIeTXBytesPerS }),
	gauge("PCIe throughput", "pcie_rx_bytes_per_s", pcie(nvml.GPM_METRIC_PCIE_RX_PER_SEC, nvml.PCIE_UTIL_RX_BYTES), size,
		func(r *row) **float64 { return &r.PCIeRXBytesPerS }),
	gauge("NVLink throughput", "nvlink_tx_bytes_per_s", nvlink(nvml.GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_TX), size,
		func(r *row) **float64 { return &r.NVLinkTXBytesPerS }).accumulated(),
	gauge("NVLink throughput", "nvlink_rx_bytes_per_s", nvlink(nvml.GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_RX), size,
		func(r *row) **float64 { return &r.NVLinkRXBytesPerS }).accumulated(),
}

func gauge[T int64 | float64](name, column string, read reader, valid func(float64) bool, field func(*row) **T) metric {
	return metric{Figure: Figure{Name: name, Column: column}, fill: func(c *card, r *row) error {
		value, err := read(c)
		if err != nil {
			return err
		}
		if !valid(value) {
			return errBadValue
		}
		// Further digits are noise, and would not compress.
		*field(r) = new(T(math.Round(value*1000) / 1000))
		return nil
	}}
}

func work(name, column string, id nvml.GpmMetricId, field func(*row) **float64) metric {
	return gauge(name, column, func(c *card) (float64, error) {
		c.source = fromGPM
		return c.gpm.read(id)
	}, percentage, field).of(gpuInstance)
}

// errorCount gives the errors since the last reading, so that none is missed.
func errorCount(name, column string, read reader, field func(*row) **int64) metric {
	return gauge(name, column, func(c *card) (float64, error) {
		value, err := read(c)
		grown, _, err := c.growth(column, value, err)
		return grown, err
	}, size, field).accumulated()
}

func (m metric) of(s scope) metric   { m.scope = s; return m }
func (m metric) accumulated() metric { m.cumulative = true; return m }

// These reject NaN, and the integers of all ones that stand for "no value".
func percentage(v float64) bool { return v >= 0 && v <= 100 }
func wattage(v float64) bool    { return v > 0 && v < math.MaxInt32/1000 }
func size(v float64) bool       { return v >= 0 && v < math.MaxInt64 }
func capacity(v float64) bool   { return v > 0 && size(v) }
func celsius(v float64) bool    { return v > 0 && v < 200 }
func megahertz(v float64) bool  { return v > 0 && v < 100_000 }
