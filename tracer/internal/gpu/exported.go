//go:build linux

package gpu

import (
	"strconv"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/dcgm"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
)

const (
	fromExporter = "dcgm-exporter"
	// workingPct is so busy that some work must show.
	workingPct = 50
)

var errSilentZeros = driver.NewReason("the exporter gave only zeros while the card was busy", "restart it")

// workColumns are in the order of dcgm.Work.
var workColumns = [len(dcgm.Work{})]string{"sm_active_pct", "sm_occupancy_pct", "tensor_active_pct", "dram_active_pct"}

func exporterName(device driver.Device) dcgm.Card {
	if i := device.Instance; i != nil {
		return dcgm.Card{UUID: i.Parent, GPUInstance: strconv.Itoa(i.GPUInstance)}
	}
	return dcgm.Card{UUID: device.UUID}
}

// wantsExporter is true of a card that has never had work figures from NVML.
// An exporter's, too, are for a whole GPU instance.
func (a *account) wantsExporter() bool {
	return !a.hasGPM && (a.device.Instance == nil || !a.device.Instance.HasSiblings)
}

// addExported puts the exporter's newest reading, if there is one, in a sample.
func (a *account) addExported(exporter *dcgm.Exporter, sample *driver.Sample) {
	row := &sample.Row
	if row.BusyPct == nil || *row.BusyPct < workingPct {
		a.busySince = sample.Monotonic
	}
	reading := exporter.Take(exporterName(a.device))
	if reading == nil {
		return
	}
	if reading.Work.IsZero() && a.busySince <= reading.From {
		a.silentZeros = true
		return
	}
	row.SMActivePct, row.SMOccupancyPct, row.TensorActivePct, row.DRAMActivePct = reading.Work[0], reading.Work[1], reading.Work[2], reading.Work[3]
	row.WorkSource, row.WorkIntervalNS = new(fromExporter), new(int64(sample.Monotonic-reading.From))
	for f, value := range reading.Work {
		if value != nil {
			a.sources[workColumns[f]] = fromExporter
		}
	}
}

func (a *account) whyNotExported(exporter *dcgm.Exporter, f int) error {
	if a.silentZeros {
		return errSilentZeros
	}
	return exporter.Why(exporterName(a.device), f, a.sources[workColumns[f]] != "")
}
