package driver

import (
	"cmp"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const (
	fromNVML = "nvml"
	fromGPM  = "nvml gpm"
	fromSpot = "nvml, 20 ms at a time"
)

// card is a Device with what it takes to sample it.
type card struct {
	Device
	// handle is nil if it does not answer. whole is the same, or an instance's parent.
	handle, whole nvml.Device
	// since is when the next sample's interval began, or zero.
	since, interval time.Duration
	// mayBlock is true when it is this card's turn for the slow calls.
	mayBlock bool
	// source is where the figure that was just read came from, if not plain NVML.
	source string

	gpm    counters
	totals map[string]total
	xids   cardXids
}

// sample measures the interval that has just passed, unless there is none yet
// or it is too short.
func (c *card) sample() []Sample {
	if c.since == 0 {
		c.begin()
		return nil
	}
	if Now()-c.since < shortestWindow {
		return nil
	}
	c.gpm.advance(c)
	c.interval = Now() - c.since
	c.since += c.interval
	s := Sample{Monotonic: c.since, Sources: map[string]string{}}
	s.Row = row{UUID: c.UUID, Name: c.name(), IntervalNS: int64(c.interval)}
	for _, m := range metrics {
		if err := m.measure(c, &s.Row); err == nil {
			s.Sources[m.Column] = c.source
		} else if err != errNotNow {
			s.Missing = append(s.Missing, Gap{m.Figure, ReasonOf(err)})
		}
	}
	if r := &s.Row; cmp.Or(r.SMActivePct, r.SMOccupancyPct, r.TensorActivePct, r.DRAMActivePct) != nil {
		r.WorkSource, r.WorkIntervalNS = new(fromGPM), &r.IntervalNS
	}
	return []Sample{s}
}

// begin takes the readings that the first interval is measured from.
func (c *card) begin() {
	c.gpm.advance(c)
	c.since, c.totals = Now(), map[string]total{}
	for _, m := range metrics {
		if m.cumulative {
			_ = m.measure(c, &row{})
		}
	}
}

// scope is the smallest part of a card that has a figure of its own.
type scope int

const (
	wholeCard scope = iota
	gpuInstance
	computeInstance
)

// check keeps a MIG instance from being asked for what is not its own, since
// NVML may answer with its parent's.
func (c *card) check(s scope) error {
	switch {
	case c.Split, c.Instance != nil && s == wholeCard:
		return errParents
	case c.Instance != nil && c.Instance.HasSiblings && s == gpuInstance:
		return errSiblings
	}
	return nil
}

// total is the last reading of a counter that only grows.
type total struct {
	value float64
	at    time.Duration
}

// growth is how much a counter has grown since its last reading, and in what time.
func (c *card) growth(name string, value float64, err error) (float64, time.Duration, error) {
	if err != nil {
		return 0, 0, err
	}
	if !size(value) {
		return 0, 0, errBadValue
	}
	last, known := c.totals[name]
	c.totals[name] = total{value, c.since}
	if !known || value < last.value {
		return 0, 0, errNotNow
	}
	return value - last.value, c.since - last.at, nil
}
