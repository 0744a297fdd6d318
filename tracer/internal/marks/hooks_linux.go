package marks

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
)

// This file has what only the Python hook sends: word of itself, and marks in a ring.

const (
	// A mark costs markPerStore times the store that the hook times, with its wrapper. A range that is not
	// marked still costs rangePerMark of a mark. Both are from the benchmark's slowdown section.
	markPerStore, rangePerMark = 2.5, 0.33
	// usualMarkNS stands in until a store has been timed, and no timing counts as more than maxMarkNS.
	usualMarkNS, maxMarkNS = 2000, 60_000
	// rangesShare of the budget is for named ranges, and clockShare for the GPU's clock.
	rangesShare, clockShare = 0.7, 0.3
)

// noteHook takes what a process says of its hook.
func (s *receiver) noteHook(p *process, l line) {
	isStale := slices.ContainsFunc(p.changes, func(e event.Event) bool { return e.Time > l.Time })
	hook := s.job.Hooks[p.pid]
	switch l.notice {
	case "ring":
		ring, err := openRing(p.pid, l.number)
		slog.Debug("ring of marks offered", "pid", p.pid, "error", err)
		if err == nil {
			s.closeRing(p)
			p.ring = ring
		}
	case "rank":
		s.start(p, l.Time) // So that its end is told too.
		s.job.LearnPlace(p.pid, l.Time, *l.Rank, new(int32(l.number)))
	case "out_of_memory", "card":
		s.start(p, l.Time)
		s.deliverRing(p, l.Time)
		l.PID, p.last = p.pid, max(p.last, l.Time)
		s.job.Events.Add(l.Event)
	case "anchor":
		hook.Anchor = uint64(l.number)
	case "hooked":
		s.job.HookAnswered, hook.MarksTorch = true, true
		s.emitHooked(p, l.Time)
	case "capturing", "captured":
		if len(s.job.CaptureNotices) < maxStrangers {
			s.job.CaptureNotices = append(s.job.CaptureNotices, source.CaptureNotice{
				PID: p.pid, OwnPID: l.from.pid, Time: l.Time, HasEnded: l.notice == "captured", Problem: l.Name,
				Plan: int32(l.capture[0]), Steps: l.capture[1], Began: l.capture[2], FirstMark: l.capture[3],
				PauseNS: l.capture[4],
			})
		}
	}
	if !isStale && (l.notice == "anchor" || l.notice == "hooked") {
		s.job.Hooks[p.pid] = hook
	}
}

func (s *receiver) emitHooked(p *process, at int64) {
	p.isHooked = true
	s.job.Events.Add(event.Event{Kind: event.Hooked, PID: p.pid, Time: at})
}

// inherit is for a forked child, which has its parent's hook.
func (s *receiver) inherit(child *process, parent int32, at int64) {
	hook := s.job.Hooks[parent]
	delete(s.job.Hooks, child.pid)
	if hook.Anchor != 0 {
		s.job.Hooks[child.pid] = source.Hook{Anchor: hook.Anchor, MarksTorch: hook.MarksTorch}
	}
	if hook.MarksTorch {
		s.emitHooked(child, at)
	}
}

// noteMark says that a process's hook is in use.
func (s *receiver) noteMark(p *process, activity event.Activity) {
	hook, known := s.job.Hooks[p.pid]
	if isBackward := activity == event.Backward; known && (!hook.HasMarked || isBackward && !hook.MarksBackward) {
		hook.HasMarked, hook.MarksBackward = true, isBackward
		s.job.Hooks[p.pid] = hook
	}
}

// refill takes the new marks and works out what each cost. It gives how many of the user's ranges were left out.
func (r *ring) refill(now int64, budget float64) (skipped int64) {
	r.buffer = r.take(r.buffer[:0], now-inTransit)
	r.pending, r.costOfEach = r.buffer, r.markNS()
	r.allow(budget)
	skipped, passed := growth(&r.skippedSeen, r.rangesSkipped.Load()), growth(&r.passedSeen, r.rangesPassed.Load())
	// What the unmarked ranges and the GPU's clock cost is spread over the marks that came with them.
	if marks := lo.CountBy(r.pending, stored.isFromPython); marks > 0 {
		more := rangePerMark * float64(r.costOfEach) * float64(skipped+passed)
		more += float64(growth(&r.clockCostSeen, r.clockCostNS.Load()))
		r.costOfEach += int64(min(more/float64(marks), float64(time.Second)))
	}
	return skipped
}

// deliverRing delivers a process's pending marks up to a time. Waits are paired in the order of
// delivery, so they must take turns with its lines from the pipe.
func (s *receiver) deliverRing(p *process, until int64) {
	for r := p.ring; r != nil && len(r.pending) > 0 && r.pending[0].time <= until; r.pending = r.pending[1:] {
		mark := r.pending[0]
		s.status.Overwritten += int64(min(mark.lost, math.MaxInt32))
		if mark.lost > 0 && p.sender != nil {
			p.loseAfter(cmp.Or(r.last, p.last))
		}
		l, ok := r.lineOf(mark)
		l.Time, l.CostNS, l.Thread = mark.time, lo.Ternary(mark.isFromPython(), r.costOfEach, 0), mark.thread
		if l.Kind == event.Blocked {
			l.Duration = max(min(mark.value, mark.time), 0)
		}
		if int32(mark.thread) == p.self.pid {
			l.Thread = event.MainThread
		}
		switch {
		case !ok || l.Kind == event.Reading && !l.setValue(mark.about, mark.value):
			s.reject(fmt.Sprintf("mark %d of pid %d", mark.text, p.pid), errVerb)
		case !s.isNow(l.Time):
			s.reject(fmt.Sprintf("mark %d of pid %d", mark.text, p.pid), errClock)
		default:
			r.last = l.Time
			s.take(p, l)
		}
	}
}

// allow tells the hook what its ranges and the GPU's clock may take of a budget, of which 1 has no limit.
func (r *ring) allow(budget float64) {
	ranges, clockNS := int64(marksPerSecond), int64(time.Second)
	if budget < 1 {
		ranges, clockNS = int64(rangesShare*budget*1e9)/(2*r.costOfEach), int64(clockShare*budget*1e9)
	}
	r.rangesPerSecond.Store(max(ranges, 1))
	r.clockNSPerSecond.Store(max(clockNS, 1))
}

func (r *ring) markNS() int64 {
	// The first stores are slow: they fault the ring's pages in.
	const leastSamples = 8
	samples := r.costSamples.Load()
	if samples < leastSamples {
		return usualMarkNS
	}
	return int64(min(max(markPerStore*float64(r.costNS.Load()/samples), 1), maxMarkNS))
}

// growth gives how much a count of the job's has grown since it was last seen.
func growth(seen *int64, count int64) int64 {
	before := *seen
	*seen = max(min(count, math.MaxInt64>>24), before)
	return *seen - before
}

func (s *receiver) closeRing(p *process) {
	if p.ring != nil {
		s.deliverRing(p, math.MaxInt64)
		p.ring.close()
	}
	p.ring = nil
}
