//go:build linux

package gpu

import (
	"math"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// metric is one figure of a row. It comes from read, or else from GPM.
type metric struct {
	name  string
	read  func(nvml.Device) (float64, error)
	gpm   nvml.GpmMetricId
	valid func(float64) bool
	store func(*trace.GPU, float64)
}

var metrics = []metric{
	{name: "GPU busy", read: busy, valid: percentage,
		store: func(row *trace.GPU, v float64) { row.BusyPct = &v }},
	{name: "SM active", gpm: nvml.GPM_METRIC_SM_UTIL, valid: percentage,
		store: func(row *trace.GPU, v float64) { row.SMActivePct = &v }},
	{name: "SM occupancy", gpm: nvml.GPM_METRIC_SM_OCCUPANCY, valid: percentage,
		store: func(row *trace.GPU, v float64) { row.SMOccupancyPct = &v }},
	{name: "tensor active", gpm: nvml.GPM_METRIC_ANY_TENSOR_UTIL, valid: percentage,
		store: func(row *trace.GPU, v float64) { row.TensorActivePct = &v }},
	{name: "DRAM active", gpm: nvml.GPM_METRIC_DRAM_BW_UTIL, valid: percentage,
		store: func(row *trace.GPU, v float64) { row.DRAMActivePct = &v }},
	{name: "GPU power", read: watts(nvml.Device.GetPowerUsage, "nvmlDeviceGetPowerUsage"), valid: wattage,
		store: func(row *trace.GPU, v float64) { row.PowerW = &v }},
	{name: "GPU power limit", read: watts(nvml.Device.GetEnforcedPowerLimit, "nvmlDeviceGetEnforcedPowerLimit"), valid: wattage,
		store: func(row *trace.GPU, v float64) { row.PowerLimitW = &v }},
	{name: "GPU memory used", read: memoryUsed, valid: size,
		store: func(row *trace.GPU, v float64) { row.MemoryUsedBytes = new(int64(v)) }},
	{name: "GPU memory size", read: memoryTotal, valid: func(v float64) bool { return v > 0 && size(v) },
		store: func(row *trace.GPU, v float64) { row.MemoryTotalBytes = new(int64(v)) }},
}

// These reject NaN, and the integers of all ones that stand for "no value".
func percentage(v float64) bool { return v >= 0 && v <= 100 }
func wattage(v float64) bool    { return v > 0 && v < math.MaxInt32/1000 }
func size(v float64) bool       { return v < math.MaxInt64 }

func busy(device nvml.Device) (float64, error) {
	rates, err := call(device.GetUtilizationRates, "nvmlDeviceGetUtilizationRates")
	return float64(rates.Gpu), err
}

func watts(get func(nvml.Device) (uint32, nvml.Return), symbol string) func(nvml.Device) (float64, error) {
	return func(device nvml.Device) (float64, error) {
		milliwatts, err := call(func() (uint32, nvml.Return) { return get(device) }, symbol)
		return float64(milliwatts) / 1000, err
	}
}

func memoryUsed(device nvml.Device) (float64, error) {
	// Version 2 leaves out what the driver reserves for itself.
	if memory, err := call(device.GetMemoryInfo_v2, "nvmlDeviceGetMemoryInfo_v2"); err == nil {
		return float64(memory.Used), nil
	}
	memory, err := call(device.GetMemoryInfo, "nvmlDeviceGetMemoryInfo")
	return float64(memory.Used), err
}

func memoryTotal(device nvml.Device) (float64, error) {
	memory, err := call(device.GetMemoryInfo, "nvmlDeviceGetMemoryInfo")
	return float64(memory.Total), err
}
