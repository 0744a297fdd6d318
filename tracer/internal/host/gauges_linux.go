package host

import (
	"errors"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A gauge is read gaugeIntervals apart, and its reading stands for staleIntervals at most.
	gaugeIntervals = 5
	staleIntervals = 12
)

// gauge is a figure that is slow or costly to read, so that rows take its latest reading.
type gauge struct {
	figure
	// find gives nil on a node that has no such sensor, which is no problem.
	find    func(sys string) sensor
	column  func(*trace.Host) **float64
	reading atomic.Pointer[reading]
}

type reading struct {
	value   *float64
	expires time.Time
}

func (g *gauge) latest() *float64 {
	if r := g.reading.Load(); r != nil && time.Now().Before(r.expires) {
		return r.value
	}
	return nil
}

func (s *Sampler) startGauges() {
	nodeCPU := func(string) sensor {
		cpu := watchCPU(s.opts.Proc)
		return func(time.Time) (*float64, error) { return cpu.Percent(), nil }
	}
	s.gauges = []*gauge{
		{
			figure: figure{"node_cpu", "the node's CPU use"}, find: nodeCPU,
			column: func(h *trace.Host) **float64 { return &h.NodeCPUPct },
		},
		{
			figure: figure{"cpu_temperature", "CPU temperature"}, find: cpuTemperature,
			column: func(h *trace.Host) **float64 { return &h.CPUTemperatureC },
		},
		{
			figure: figure{"cpu_power", "CPU power"}, find: cpuPower,
			column: func(h *trace.Host) **float64 { return &h.CPUPowerW },
		},
		{
			figure: figure{"inlet_temperature", "inlet temperature"}, find: inletTemperature,
			column: func(h *trace.Host) **float64 { return &h.InletTemperatureC },
		},
	}
	for _, g := range s.gauges {
		go s.followGauge(g)
	}
}

func (s *Sampler) followGauge(g *gauge) {
	var read sensor
	s.watched(g.figure, func() { read = g.find(s.opts.Sys) })
	if read == nil {
		return
	}
	worked := false
	// The first readings are closer together, for a short command's sake.
	for delay := s.opts.Interval / 8; ; delay = min(2*delay, gaugeIntervals*s.opts.Interval) {
		var value *float64
		var err error
		s.watched(g.figure, func() { value, err = read(time.Now()) })
		g.reading.Store(&reading{value, time.Now().Add(staleIntervals * s.opts.Interval)})
		switch {
		case value != nil && !worked:
			worked = true
			s.mu.Lock()
			delete(s.problems, g.what)
			s.mu.Unlock()
		case errors.Is(err, fs.ErrPermission):
			s.note(g.lacks("only root may read the sensor", "run as root"))
			return
		case err != nil && !worked:
			s.note(g.lacks(err.Error(), "check the sensor's driver in dmesg"))
		}
		if s.sleep(delay) {
			return
		}
	}
}
