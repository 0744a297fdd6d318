package hosts

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

type portID struct {
	host, device string
	number       int32
}

type port struct {
	counts           counts
	linkLayer, state latest
	wasActive        bool
	lowestRate       *float64
}

// latest keeps the newest value that was measured.
type latest struct {
	value *string
	at    time.Time
}

func (l *latest) add(value *string, at time.Time) {
	if value != nil && (l.value == nil || cmp.Or(at.Compare(l.at), cmp.Compare(*value, *l.value)) > 0) {
		l.value, l.at = new(*value), at
	}
}

// AddPort takes a sample of a port, in any order.
func (s *Summary) AddPort(row *trace.Port) {
	p := entry(&s.ports, portID{row.Host, row.Device, row.Port})
	p.counts.add(sample{row.Recorder, row.Time, row.IntervalNS}, 2, row.RXBytes, row.TXBytes, row.Errors, row.LinkDowns, row.Retries)
	p.linkLayer.add(row.LinkLayer, row.Time)
	p.state.add(row.State, row.Time)
	p.wasActive = p.wasActive || orZero(row.State) == figures.PortActive
	p.lowestRate = lowest(p.lowestRate, row.RateGbps)
}

// Ports gives each port's figures, with rates over the same time as Hosts has means.
func (s *Summary) Ports(steadyFrom, steadyTo time.Time) []figures.Port {
	ports := []figures.Port{}
	for id, p := range s.ports {
		w, name := choose(&p.counts.rates, steadyFrom, steadyTo)
		rates := w.of(&p.counts.rates)
		ports = append(ports, figures.Port{
			Host: id.host, Device: id.device, Port: id.number, Window: name,
			LinkLayer: p.linkLayer.value, State: p.state.value, WasActive: p.wasActive, RateGbps: p.lowestRate,
			RXBytesPerS: whole(rates.Mean(received)), TXBytesPerS: whole(rates.Mean(sent)), RXBytes: p.counts.total(received), TXBytes: p.counts.total(sent),
			Errors: p.counts.total(portErrors), LinkDowns: p.counts.total(linkDowns), Retries: p.counts.total(retries),
		})
	}
	slices.SortFunc(ports, func(a, b figures.Port) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Device, b.Device), cmp.Compare(a.Port, b.Port))
	})
	return ports
}
