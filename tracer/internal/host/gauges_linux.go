package host

import (
	"errors"
	"io/fs"
	"sync/atomic"
	"time"
)

const (
	// A gauge is read gaugeIntervals apart, and its reading stands for staleIntervals at most.
	gaugeIntervals = 5
	staleIntervals = 12
)

// gauge is a figure that is slow or costly to read, so that rows take its latest reading.
type gauge struct{ reading atomic.Pointer[reading] }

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

// followGauge reads the sensor that find gives under dir. A node may have none, which is no problem.
func (s *Sampler) followGauge(g *gauge, f figure, find func(dir string) sensor, dir string) {
	var read sensor
	s.watched(f, func() { read = find(dir) })
	if read == nil {
		return
	}
	worked := false
	// The first readings are closer together, for a short command's sake.
	for delay := s.opts.Interval / 8; ; delay = min(2*delay, gaugeIntervals*s.opts.Interval) {
		var value *float64
		var err error
		s.watched(f, func() { value, err = read(time.Now()) })
		g.reading.Store(&reading{value, time.Now().Add(staleIntervals * s.opts.Interval)})
		switch {
		case value != nil && !worked:
			worked = true
			s.mu.Lock()
			delete(s.problems, f.what)
			s.mu.Unlock()
		case errors.Is(err, fs.ErrPermission):
			s.note(f, "only root may read the sensor", "run as root")
			return
		case err != nil && !worked:
			s.note(f, err.Error(), "check the sensor's driver in dmesg")
		}
		if s.sleep(delay) {
			return
		}
	}
}
