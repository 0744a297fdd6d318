package hosts

import (
	"maps"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/series"
)

// history adds up the node's recorders, on the times of the node's own series.
func (n *node) history() model.HostHistory {
	times := n.Own.Times()
	total := func(factor float64, curveOf func(recorder string) model.Curve) model.Curve {
		var curves []model.Curve
		for _, recorder := range slices.Sorted(maps.Keys(n.Recorders)) {
			curves = append(curves, curveOf(recorder))
		}
		return series.Sum(times, factor, curves...)
	}
	rate := func(counter int) func(string) model.Curve {
		return func(recorder string) model.Curve { return n.Recorders[recorder].Rates.Curve(counter) }
	}
	return model.HostHistory{
		CPUsUsed: total(toCPUs, rate(cpu)), DiskReadBytesPerS: total(1, rate(diskRead)), DiskWriteBytesPerS: total(1, rate(diskWrite)),
		RSSBytes: total(1, func(recorder string) model.Curve { return n.RSS[recorder].Curve(0) }),
	}
}
