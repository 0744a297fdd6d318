//go:build linux

package gpu

import (
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// card is a GPU, or a MIG instance that the job named.
type card struct {
	uuid, name string
	device     nvml.Device
	// unreadable, if set, is why every figure of the card is null.
	unreadable error
	// ranJob is true once NVML has listed a process of the job on the card.
	ranJob bool

	counters counters
	// since is when the next sample's window began.
	since time.Duration
}

// beginWindow ends one window of time and begins the next.
func (c *card) beginWindow() {
	if c.unreadable == nil {
		c.counters.advance(c.device)
	}
	c.since = monotonic()
}

// sample measures the window that has just passed, and notes what is missing.
func (c *card) sample(missing *gaps) sample {
	began := c.since
	c.beginWindow()
	row := trace.GPU{UUID: c.uuid, IntervalNS: int64(c.since - began)}
	if c.name != "" {
		row.Name = &c.name
	}
	for _, m := range metrics {
		switch value, err := c.read(m); {
		case err != nil:
			missing.add(m.name, err)
		case !m.valid(value):
			missing.add(m.name, errBadValue)
		default:
			m.store(&row, value)
		}
	}
	return sample{Monotonic: c.since, Row: row}
}

func (c *card) read(m metric) (float64, error) {
	switch {
	case c.unreadable != nil:
		return 0, c.unreadable
	case m.read != nil:
		return m.read(c.device)
	default:
		return c.counters.read(m.gpm)
	}
}

func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // cannot fail for this clock
	return time.Duration(now.Nano())
}
