// Package gpus summarises the gpu table.
package gpus

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/series"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary accumulates samples. Its zero value is empty.
type Summary struct {
	cards map[cardID]*card
}

type cardID struct{ host, uuid string }

type card struct {
	name                    *string
	memoryPeak, memoryTotal *int64
	history                 series.Series
}

// Add takes a sample, in any order.
func (s *Summary) Add(row *trace.GPU) {
	id := cardID{row.Host, row.UUID}
	c := s.cards[id]
	if c == nil {
		if s.cards == nil {
			s.cards = map[cardID]*card{}
		}
		c = &card{}
		s.cards[id] = c
	}
	if c.name == nil && row.Name != nil {
		c.name = new(*row.Name)
	}
	c.memoryPeak = stats.Larger(c.memoryPeak, row.MemoryUsedBytes)
	c.memoryTotal = stats.Larger(c.memoryTotal, row.MemoryTotalBytes)
	c.history.Add(series.Before(row.Time, row.IntervalNS), row.BusyPct, row.SMActivePct, row.SMOccupancyPct, row.TensorActivePct, row.DRAMActivePct, row.PowerW, row.PowerLimitW)
}

// Figures gives each card's means between two times, or over the whole run if
// they are zero or no sample lies between them.
func (s *Summary) Figures(steadyFrom, steadyTo time.Time) []figures.GPU {
	gpus := []figures.GPU{}
	for id, c := range s.cards {
		g := figures.GPU{
			Host: id.host, UUID: id.uuid, Name: c.name, Window: figures.Steady,
			MemoryPeakBytes: c.memoryPeak, MemoryTotalBytes: c.memoryTotal,
		}
		sums := c.history.Within(series.Between(steadyFrom, steadyTo))
		if sums == nil {
			g.Window, sums = figures.WholeRun, c.history.Whole()
		}
		for v, mean := range []**float64{&g.BusyPct, &g.SMActivePct, &g.SMOccupancyPct, &g.TensorActivePct, &g.DRAMActivePct, &g.PowerW, &g.PowerLimitW} {
			*mean = sums.Mean(v)
		}
		gpus = append(gpus, g)
	}
	slices.SortFunc(gpus, func(a, b figures.GPU) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.UUID, b.UUID))
	})
	return gpus
}
