package marks

import (
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
)

// This file has what only the Python hook sends: word of itself, and marks in a ring.

const (
	// A mark costs markPerStore times the store that the hook times, with its wrapper. A range that is not
	// marked still costs rangePerMark of a mark. Both are from the benchmark's slowdown section.
	markPerStore, rangePerMark = 1.5, 0.5
	// usualMarkNS stands in until a store has been timed, and no timing counts as more than dearestMarkNS.
	usualMarkNS, dearestMarkNS = 2000, 60_000
	// rangesShare of the budget is for named ranges.
	rangesShare = 0.7
)

// noteHook takes what a process says of its hook.
func (s *receiver) noteHook(p *process, l line) {
	isStale := slices.ContainsFunc(p.changes, func(e event.Event) bool { return e.Time > l.Time })
	hook := s.hooks[p.pid]
	switch l.notice {
	case "ring":
		ring, err := openRing(p.pid, l.number)
		slog.Debug("ring of marks offered", "pid", p.pid, "error", err)
		if err == nil {
			s.closeRing(p)
			p.ring = ring
		}
		return
	case "anchor":
		hook.Anchor = uint64(l.number)
	case "hooked":
		s.status.Hooked, hook.MarksTorch = true, true
		s.emitHooked(p, l.Time)
	}
	if !isStale {
		s.hooks[p.pid] = hook
	}
}

func (s *receiver) emitHooked(p *process, at int64) {
	p.isHooked = true
	s.emit(event.Event{Kind: event.Hooked, PID: p.pid, Time: at})
}

// inherit is for a forked child, which has its parent's hook.
func (s *receiver) inherit(child *process, parent int32, at int64) {
	hook := s.hooks[parent]
	delete(s.hooks, child.pid)
	if hook.Anchor != 0 {
		s.hooks[child.pid] = source.Hook{Anchor: hook.Anchor, MarksTorch: hook.MarksTorch}
	}
	if hook.MarksTorch {
		s.emitHooked(child, at)
	}
}

// noteMark says that a process's hook is in use.
func (s *receiver) noteMark(p *process) {
	if hook, known := s.hooks[p.pid]; known && !hook.HasMarked {
		hook.HasMarked = true
		s.hooks[p.pid] = hook
	}
}

// takeRings empties them, for deliverRings. The pipe is read in between, since a
// process's marks there come before those in its ring.
func (s *receiver) takeRings(now int64) {
	for _, p := range s.processes {
		if p.ring != nil {
			p.taken = p.ring.take(p.taken[:0], now-inTransit)
		}
	}
}

func (s *receiver) deliverRings(wall time.Time, now int64, clock func() int64) {
	for _, p := range s.processes {
		if p.ring != nil {
			s.deliverRing(p, wall, now, clock)
		}
	}
}

func (s *receiver) deliverRing(p *process, wall time.Time, now int64, clock func() int64) {
	costNS := p.ring.markNS()
	p.ring.rangesPerSecond.Store(s.rangesPerSecond(costNS))
	skipped, passed := growth(&p.rangesSkipped, p.ring.rangesSkipped.Load()), growth(&p.rangesPassed, p.ring.rangesPassed.Load())
	s.status.RangesSkipped += skipped
	// What the unmarked ranges cost is spread over the marks that came with them.
	if len(p.taken) > 0 {
		costNS += int64(min(rangePerMark*float64(costNS)*float64(skipped+passed)/float64(len(p.taken)), float64(time.Second)))
	}
	for _, mark := range p.taken {
		if mark.lost > 0 {
			s.status.Overwritten += int64(min(mark.lost, math.MaxInt32))
			if p.sender != nil {
				p.lose()
			}
		}
		l, ok := p.ring.lineOf(mark)
		l.Time, l.CostNS, l.Thread = mark.time, costNS, mark.thread
		if int32(mark.thread) == p.self.pid {
			l.Thread = event.MainThread
		}
		switch {
		case !ok:
			s.reject(fmt.Sprintf("mark %d of pid %d", mark.text, p.pid), errVerb)
		case !s.isNow(l.Time, now, clock):
			s.reject(fmt.Sprintf("mark %d of pid %d", mark.text, p.pid), errClock)
		default:
			s.take(p, l, wall)
		}
	}
	p.taken = p.taken[:0]
}

func (s *receiver) rangesPerSecond(markNS int64) int64 {
	if s.budget >= 1 {
		return marksPerSecond
	}
	return max(int64(rangesShare*s.budget*1e9)/(2*markNS), 1)
}

func (r *ring) markNS() int64 {
	// The first stores are slow: they fault the ring's pages in.
	const leastSamples = 8
	samples := r.costSamples.Load()
	if samples < leastSamples {
		return usualMarkNS
	}
	return int64(min(max(markPerStore*float64(r.costNS.Load()/samples), 1), dearestMarkNS))
}

// growth gives how much a count of the job's has grown since it was last seen.
func growth(seen *int64, count int64) int64 {
	before := *seen
	*seen = max(min(count, math.MaxInt64>>24), before)
	return *seen - before
}

func (s *receiver) closeRing(p *process) {
	if p.ring != nil {
		p.ring.close()
	}
	p.ring, p.taken, p.rangesSkipped, p.rangesPassed = nil, nil, 0, 0
}
