// Package gpus summarises the gpu table.
package gpus

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// metricCount is the number of columns that are averaged.
const metricCount = 7

// values has one figure for each such column.
type values [metricCount]*float64

func valuesOf(row *trace.GPU) values {
	return values{
		row.BusyPct, row.SMActivePct, row.SMOccupancyPct, row.TensorActivePct, row.DRAMActivePct,
		row.PowerW, row.PowerLimitW,
	}
}

func (v values) fill(g *figures.GPU) {
	g.BusyPct, g.SMActivePct, g.SMOccupancyPct, g.TensorActivePct, g.DRAMActivePct = v[0], v[1], v[2], v[3], v[4]
	g.PowerW, g.PowerLimitW = v[5], v[6]
}

// Summary accumulates samples. Its zero value is empty.
type Summary struct {
	cards map[cardID]*card
}

type cardID struct{ host, uuid string }

type card struct {
	name                    *string
	memoryPeak, memoryTotal *int64
	history                 history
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
	end := row.Time.UnixMicro()
	c.history.add(span{end - max(row.IntervalNS/1000, 1), end}, valuesOf(row))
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
		means, found := c.history.means(span{steadyFrom.UnixMicro(), steadyTo.UnixMicro()})
		if !found {
			g.Window = figures.WholeRun
			means, _ = c.history.means(c.history.whole)
		}
		means.fill(&g)
		gpus = append(gpus, g)
	}
	slices.SortFunc(gpus, func(a, b figures.GPU) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.UUID, b.UUID))
	})
	return gpus
}
