package hosts

import (
	"maps"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/series"
)

// history adds up the node's recorders, on the times of the node's own series.
func (n *node) history() figures.HostHistory {
	times := n.Own.Times()
	total := func(factor float64, curveOf func(recorder string) figures.Curve) figures.Curve {
		var curves []figures.Curve
		for _, recorder := range slices.Sorted(maps.Keys(n.Recorders)) {
			curves = append(curves, curveOf(recorder))
		}
		return series.Sum(times, factor, curves...)
	}
	rate := func(counter int) func(string) figures.Curve {
		return func(recorder string) figures.Curve { return n.Recorders[recorder].Rates.Curve(counter) }
	}
	return figures.HostHistory{
		CPUsUsed: total(toCPUs, rate(cpu)), DiskReadBytesPerS: total(1, rate(diskRead)), DiskWriteBytesPerS: total(1, rate(diskWrite)),
		RSSBytes: total(1, func(recorder string) figures.Curve { return n.RSS[recorder].Curve(0) }),
	}
}
