package catalog

import (
	"fmt"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

// deviceStep is the GPU's time in one step. The report's own figures are totals, which depend on how many were captured.
type deviceStep struct {
	SpanNS        float64 `json:"span_ns"`
	ComputeNS     float64 `json:"compute_ns"`
	ExposedCommNS float64 `json:"exposed_comm_ns"`
	ExposedCopyNS float64 `json:"exposed_copy_ns"`
	IdleNS        float64 `json:"idle_ns"`
	CommNS        float64 `json:"comm_ns"`
	KernelCount   float64 `json:"kernel_count"`
}

type deviceShares struct {
	Compute     float64 `json:"compute_pct"`
	ExposedComm float64 `json:"exposed_comm_pct"`
	ExposedCopy float64 `json:"exposed_copy_pct"`
	Idle        float64 `json:"idle_pct"`
}

func (c *Catalog) addDevice(r *model.Report) {
	var step *deviceStep
	var shares *deviceShares
	d := r.Device
	if d != nil {
		step = &deviceStep{
			d.PerStep(d.SpanNS), d.PerStep(d.ComputeNS), d.PerStep(d.ExposedCommNS), d.PerStep(d.ExposedCopyNS),
			d.PerStep(d.IdleNS), d.PerStep(d.CommNS), d.PerStep(d.KernelCount),
		}
		shares = &deviceShares{
			100 * d.Share(d.ComputeNS), 100 * d.Share(d.ExposedCommNS), 100 * d.Share(d.ExposedCopyNS), 100 * d.Share(d.IdleNS),
		}
	}
	c.add("device.", "", d)
	first := len(*c)
	c.add("device.", "", shares)
	// A time and a share would have the same short name.
	for _, figure := range (*c)[first:] {
		figure.Name = figure.key
	}
	c.add("device.step.", "", step)
	addEach(c, "capture.", r.Captures, func(one model.Capture) string { return fmt.Sprint("the capture at step ", one.FirstStep) })
}
