package sections

import (
	"cmp"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/gpus"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// gpuColumns has every column that a table of cards can have, in any format, by its heading.
var gpuColumns = map[string]struct {
	cell func(gpus.Gauge) string
	// work figures may cover a longer time than the rest.
	work bool
}{
	"rank":         {cell: func(g gpus.Gauge) string { return units.RankList(g.Ranks) }},
	"busy":         {cell: func(g gpus.Gauge) string { return units.Or(g.BusyPct, wholePercent) }},
	"work":         {func(g gpus.Gauge) string { return units.Or(g.SMActivePct, wholePercent) }, true},
	"SM active":    {func(g gpus.Gauge) string { return units.Or(g.SMActivePct, wholePercent) }, true},
	"occupancy":    {func(g gpus.Gauge) string { return units.Or(g.SMOccupancyPct, wholePercent) }, true},
	"tensor":       {func(g gpus.Gauge) string { return units.Or(g.TensorActivePct, wholePercent) }, true},
	"DRAM":         {func(g gpus.Gauge) string { return units.Or(g.DRAMActivePct, wholePercent) }, true},
	"peak mem":     {cell: func(g gpus.Gauge) string { return units.Or(g.MemoryPeakBytes, size) }},
	"memory":       {cell: func(g gpus.Gauge) string { return units.Or(g.MemoryBytes, size) }},
	"GiB":          {cell: func(g gpus.Gauge) string { return gibibytes(g.MemoryBytes) + "/" + gibibytes(g.MemoryTotalBytes) }},
	"W":            {cell: watts},
	"power":        {cell: power},
	"temperature":  {cell: func(g gpus.Gauge) string { return units.Or(g.TemperatureC, units.Whole) + "°C" }},
	"SM clock":     {cell: func(g gpus.Gauge) string { return units.Or(g.SMClockMHz, units.Whole) + " MHz" }},
	"throttled by": {cell: throttledBy},
	"errors":       {cell: errorsCell},
}

// GPUCells gives a card's cells under some headings.
func GPUCells(g gpus.Gauge, headings ...string) []string {
	return lo.Map(headings, func(heading string, _ int) string { return gpuColumns[heading].cell(g) })
}

func gibibytes(bytes *int64) string {
	return units.Or(bytes, func(n int64) string { return units.Whole(float64(n) / (1 << 30)) })
}

func watts(g gpus.Gauge) string {
	return units.Or(g.PowerW, units.Whole) + "/" + units.Or(g.PowerLimitW, units.Whole)
}

func power(g gpus.Gauge) string {
	return lo.Ternary(g.PowerW == nil && g.PowerLimitW == nil, dash, watts(g)+" W")
}

func throttledBy(g gpus.Gauge) string {
	if g.Throttled == nil {
		return dash
	}
	return cmp.Or(g.Throttle, "nothing")
}

func errorsCell(g gpus.Gauge) string {
	errors := cardErrors(g.GPU)
	if errors == nil && g.Xids == nil && g.ECCUncorrected == nil {
		return dash
	}
	return cmp.Or(strings.Join(errors, "; "), "none")
}
