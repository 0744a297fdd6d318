package hosts

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

type portID struct {
	Host, Device string
	Number       int32
}

type port struct {
	Counts           counts
	LinkLayer, State latest
	WasActive        bool
	LowestRate       *float64
}

// latest keeps the newest value that was measured.
type latest struct {
	Value *string
	At    time.Time
}

func (l *latest) add(value *string, at time.Time) {
	if value != nil && (l.Value == nil || cmp.Or(at.Compare(l.At), cmp.Compare(*value, *l.Value)) > 0) {
		l.Value, l.At = new(*value), at
	}
}

// addPort takes a sample of a port, in any order.
func (s *Summary) addPort(row *trace.Port) {
	p := stats.Entry(&s.ByPort, portID{row.Host, row.Device, row.Port})
	p.Counts.add(row.Recorder, model.EndingAt(row.Time, row.IntervalNS), 2,
		row.RXBytes, row.TXBytes, row.Errors, row.LinkDowns, row.Retries)
	p.LinkLayer.add(row.LinkLayer, row.Time)
	p.State.add(row.State, row.Time)
	p.WasActive = p.WasActive || lo.FromPtr(row.State) == model.PortActive
	p.LowestRate = stats.Smaller(p.LowestRate, row.RateGbps)
}

func (s *Summary) describePorts(steady window) []model.Port {
	ports := []model.Port{}
	for id, p := range s.ByPort {
		rates, name := p.Counts.Rates.SteadyOrWhole(steady)
		ports = append(ports, model.Port{
			Host:        id.Host,
			Device:      id.Device,
			Port:        id.Number,
			Window:      name,
			LinkLayer:   p.LinkLayer.Value,
			State:       p.State.Value,
			WasActive:   p.WasActive,
			RateGbps:    p.LowestRate,
			RXBytesPerS: stats.Whole(rates.Mean(received)),
			TXBytesPerS: stats.Whole(rates.Mean(sent)),
			RXBytes:     p.Counts.total(received),
			TXBytes:     p.Counts.total(sent),
			Errors:      p.Counts.total(portErrors),
			LinkDowns:   p.Counts.total(linkDowns),
			Retries:     p.Counts.total(retries),
		})
	}
	slices.SortFunc(ports, func(a, b model.Port) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Device, b.Device), cmp.Compare(a.Port, b.Port))
	})
	return ports
}

func (p *port) merge(other *port) {
	p.Counts.merge(&other.Counts)
	p.LinkLayer.add(other.LinkLayer.Value, other.LinkLayer.At)
	p.State.add(other.State.Value, other.State.At)
	p.WasActive, p.LowestRate = cmp.Or(p.WasActive, other.WasActive), stats.Smaller(p.LowestRate, other.LowestRate)
}
