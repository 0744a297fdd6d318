package host

import (
	"fmt"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// portIntervals is how many intervals apart a port is sampled.
const portIntervals = 10

func (s *Sampler) startPorts() {
	for _, port := range findPorts(s.opts.Sys) {
		s.begun.Add(1)
		s.ended.Go(func() { s.followPort(port) })
	}
}

func (s *Sampler) followPort(port *port) {
	counts := figure{"port", fmt.Sprintf("port %s/%d", port.Device, port.Number)}
	clock := clock{epoch: s.opts.Epoch}
	s.watched(counts, port.Begin)
	clock.tick()
	s.begun.Done()
	for last := false; !last; {
		last = s.sleep(portIntervals * s.opts.Interval)
		var row trace.Port
		s.watched(counts, func() { row = port.Sample() })
		row.Origin, row.Recorder = s.opts.Origin, s.opts.Recorder
		row.Time, row.IntervalNS = clock.tick()
		enqueue(s, &s.ports, row)
		if port.Saturated != "" {
			s.note(trace.Unmeasured{
				ID: counts.id, What: "some counts of " + counts.what, Why: port.Saturated + " has stopped at its highest value",
				Remedy: fmt.Sprintf("reset it as root with `perfquery -R -C %s -P %d`", port.Device, port.Number),
			})
		}
	}
}
