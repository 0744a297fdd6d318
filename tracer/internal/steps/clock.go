package steps

import (
	"slices"
	"sort"
)

// maxStamps is several times the events that a hook has.
const maxStamps = 1 << 16

// stamp is a mark that has a CUDA event.
type stamp struct {
	time   int64
	thread uint32
	state  stampState
	// reached is when the GPU got there, on the events' clock.
	reached int64
}

type stampState uint8

const (
	awaited stampState = iota
	answered
	lost
)

// clock has a process's stamps, in order, from just before its oldest unfinished row.
type clock struct {
	stamps []stamp
	// answeredAt is when the last answer came, and answeredUntil the latest mark that has had one.
	answeredAt, answeredUntil int64
}

func (c *clock) from(time int64) int {
	return sort.Search(len(c.stamps), func(i int) bool { return c.stamps[i].time >= time })
}

func (c *clock) add(time int64, thread uint32) {
	if len(c.stamps) == maxStamps {
		c.stamps = dropFirst(c.stamps, maxStamps/2)
	}
	c.stamps = slices.Insert(c.stamps, c.from(time+1), stamp{time: time, thread: thread})
}

// answer reports whether the mark had a stamp. A thread's are answered in order, so those passed over are lost.
func (c *clock) answer(time, lag, now int64) bool {
	// An answer names only a time, which a coarse clock may give to several marks.
	first, end := c.from(time), c.from(time+1)
	for at := first; at < end; at++ {
		own := &c.stamps[at]
		own.state, own.reached = answered, time+lag
		c.answeredAt, c.answeredUntil = now, max(c.answeredUntil, time)
		for i := at - 1; i >= 0 && (c.stamps[i].thread != own.thread || c.stamps[i].state == awaited); i-- {
			if c.stamps[i].thread == own.thread {
				c.stamps[i].state = lost
			}
		}
	}
	return first < end
}

// between has the stamps from one time to another, both included.
func (c *clock) between(from, to int64) []stamp {
	return c.stamps[c.from(from):c.from(max(from-1, to)+1)]
}

func (c *clock) awaits(from, to int64) bool {
	return slices.ContainsFunc(c.between(from, to), func(s stamp) bool { return s.state == awaited })
}

// exactly gives when the GPU reached a mark, if that was measured.
func (c *clock) exactly(time int64) (reached int64, ok bool) {
	if own := c.between(time, time); len(own) > 0 && own[0].state == answered {
		return own[0].reached, true
	}
	return 0, false
}

// latest gives a thread's last answered stamp from one time to another, or zero.
func (c *clock) latest(thread uint32, from, to int64) stamp {
	for _, s := range slices.Backward(c.between(from, to)) {
		if s.thread == thread && s.state == answered {
			return s
		}
	}
	return stamp{}
}
