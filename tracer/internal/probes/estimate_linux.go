package probes

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/budget"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// maxHold is how long a window waits to learn whether the process outlives its period.
const maxHold = int64(time.Second)

// settleWindows scales and queues the calls of windows that are over.
func (s *Source) settleWindows(p *process, now, through int64) {
	for len(p.windows) > 0 {
		w := p.windows[0]
		opened, drained, ended := w.opened.Load(), w.drained.Load(), w.program.ended != 0
		if drained == 0 {
			drained = cmp.Or(w.program.ended, forever-inTransit)
		}
		// A slow detach must not hold up the process's steps.
		waited := now > w.planned+maxHold
		switch {
		case opened && (through <= drained+inTransit || !ended && !waited && (now < w.until || !w.closed.Load())):
			return
		case opened && w.saw():
			s.settle(p, w, now)
		case !opened && !ended && !waited:
			return
		}
		p.windows = slices.Delete(p.windows, 0, 1)
	}
	// Windows of no length record the time before a program's end that no window stands for.
	for _, g := range p.endedSampling {
		for function := range (g.account.Sampled | g.promoting).All {
			if from := g.settled[function]; from < g.ended {
				s.windowRows = append(s.windowRows, s.windowRow(p, function, from, 0, g.ended-from))
			}
		}
	}
	p.endedSampling = nil
}

// saw reports whether the window was open, from start to end, on a living program.
func (w *window) saw() bool {
	return w.opened.Load() && (w.program.ended == 0 || w.end <= w.program.ended)
}

// period is the time that the window stands for. A program's last one stands for all up to its end.
func (w *window) period(function uint8, now int64, followed bool) int64 {
	g, until := w.program, min(w.until, now)
	if g.ended != 0 && !followed {
		until = g.ended
	}
	if exact := g.exactSince[function]; exact > w.start {
		until = min(until, exact)
	}
	period := until - g.settled[function]
	g.settled[function] = max(g.settled[function], until)
	return max(period, w.end-w.start)
}

func (s *Source) windowRow(p *process, function uint8, start, duration, period int64) trace.Window {
	return trace.Window{
		Process: trace.Process{Origin: s.job.Origin, PID: p.pid, Rank: p.rank}, API: numbered(function).api,
		Start: s.job.WallTime(start).Truncate(time.Microsecond).UTC(), DurationNS: duration, PeriodNS: period,
	}
}

func (s *Source) settle(p *process, w *window, now int64) {
	followed := len(p.windows) > 1 && p.windows[1].saw()
	if w.drained.Load() != 0 {
		s.ended.CallsLost += w.abandoned
	}
	threadCost, inside := map[uint32]int64{}, int64(0)
	for _, c := range slices.Concat(w.calls[:]...) {
		threadCost[c.Thread] += c.CostNS
		inside += c.CostNS
	}
	for function := range w.functions.All {
		row := s.windowRow(p, function, w.start, w.end-w.start, w.period(function, now, followed))
		exactCost := 0.0
		for _, c := range w.calls[function] {
			scale := budget.Scale(row.DurationNS, row.PeriodNS, threadCost[c.Thread])
			c.Calls.Coverage = 1 / scale
			row.Count += c.Calls.Count
			row.EstimatedCount += scale * float64(c.Calls.Count)
			exactCost += scale * float64(c.CostNS)
			p.emit(c)
		}
		w.program.account.Estimated(function, exactCost)
		s.windowRows = append(s.windowRows, row)
	}
	// The probes also fired, uncounted, while they were going on and coming off.
	if w.closed.Load() && w.cost > inside {
		for _, at := range []int64{w.start - 1, w.end} {
			p.emit(event.Event{Kind: event.Cost, Time: at, CostNS: (w.cost - inside) / 2, Sampled: true})
		}
	}
}
