package probes

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/budget"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// Each window costs the recorder a little CPU, so processes share a rate.
	leastPause           = int64(250 * time.Millisecond)
	leastPausePerProcess = int64(100 * time.Millisecond)
	// Perf events detach one at a time, each in about a tenth of a second.
	leastPausePerPerfEvent = int64(time.Second)
	// warmUp lets the first hits after an attach, which fault pages in, go by.
	warmUp = int64(100 * time.Microsecond)
	// maxHold is how long a window waits to learn whether the process outlives its period.
	maxHold = int64(time.Second)
)

// sampler is the state of a program's sampling windows.
type sampler struct {
	nextWindow int64
	latest     *window
	// promoting are functions whose exact probes are being attached again.
	promoting budget.Set
	// For each function, the time up to which windows are planned and up to which
	// they are settled, and when it last went back to exact counts.
	covered, settled, exactSince [64]int64
	ended                        int64
}

// window is one look at a program's sampled functions. It stands for the time
// from where the one before left off until the next is due.
type window struct {
	program        *program
	number         uint32
	functions      budget.Set
	from           [64]int64
	planned, until int64
	calls          []sampledCalls

	// The window's goroutine sets start and end and then opened; cost and then closed.
	start, end, cost int64
	opened, closed   atomic.Bool
}

type sampledCalls struct {
	function uint8
	event.Event
}

func (g *program) samples() bool {
	return g != nil && g.account != nil && g.account.Sampled|g.promoting != 0
}

// enforce holds a process to its budget.
func (s *Source) enforce(p *process, now int64) {
	g := p.program
	if g.probed == nil {
		return
	}
	g.account.Observe(now, g.probed.Spent)
	first := !g.samples()
	if demoted := g.account.Demote(); demoted != 0 {
		g.promoting &^= demoted
		g.probed.Sample(uint64(g.account.Sampled | g.promoting))
		for function := range demoted.All {
			g.covered[function], g.settled[function] = now, now
		}
		if first {
			// Not at once: the moment of a demotion is a busy one.
			g.nextWindow = now + rand.Int64N(leastPause)
		}
		if demoted&allocators != 0 {
			g.memory.blind = true
		}
		s.reattach(g, demoted)
	}
	g.probed.Alarm(g.account.Headroom())
}

func (s *Source) reattach(g *program, changed budget.Set) {
	for _, l := range g.loaded {
		if l.always != nil && len(sitesOf(l.sites, changed)) > 0 {
			s.setAlways(g, l, l.sites)
		}
	}
}

// planWindow starts the process's next window if that is due before the next tick.
func (s *Source) planWindow(p *process, now int64, processes int) {
	g := p.program
	if g.latest != nil {
		if !g.latest.closed.Load() {
			return
		}
		g.account.Closed(g.latest.cost)
		g.latest = nil
	}
	if !s.promote(g, now) || g.account.Sampled == 0 || g.nextWindow > now+int64(TickEvery) || !g.account.Affords() {
		return
	}
	hot, events := map[*loaded][]bpf.Site{}, 0
	for _, l := range g.loaded {
		if l.windowed == nil {
			continue
		}
		if sites := sitesOf(l.sites, g.account.Sampled); len(sites) > 0 {
			hot[l], events = sites, events+2*len(sites)
		}
	}
	least := max(leastPause, leastPausePerProcess*int64(processes))
	if !s.probes.Multi() {
		least = leastPausePerPerfEvent * int64(events*processes)
	}
	s.windowNumber = max(s.windowNumber+1, 1)
	w := &window{program: g, number: s.windowNumber, functions: g.account.Sampled, from: g.covered, planned: g.nextWindow}
	if w.planned < now {
		// Ticks are regular, and so may the job be.
		w.planned = now + rand.Int64N(int64(TickEvery)/2)
	}
	w.until = w.planned + g.account.Pause(least, rand.Float64())
	for function := range w.functions.All {
		g.covered[function] = w.until
	}
	g.latest, g.nextWindow = w, w.until
	p.windows = append(p.windows, w)
	go s.runWindow(w, hot, g.account.WindowLength())
}

// promote moves cooled functions back to exact counts, and reports whether that is all done.
func (s *Source) promote(g *program, now int64) bool {
	if g.promoting == 0 {
		g.promoting = g.account.Promote()
		s.reattach(g, g.promoting)
		return g.promoting == 0
	}
	select {
	case <-g.attached:
		g.probed.Sample(uint64(g.account.Sampled))
		for function := range g.promoting.All {
			g.exactSince[function] = now
		}
		g.promoting = 0
		return true
	default:
		return false
	}
}

func (s *Source) runWindow(w *window, hot map[*loaded][]bpf.Site, length int64) {
	defer w.closed.Store(true)
	probed := w.program.probed
	spent := func() (sum int64) {
		for function := range w.functions.All {
			sum += probed.Spent(function)
		}
		return sum
	}
	time.Sleep(time.Duration(w.planned - bpf.Now()))
	before, whole := spent(), true
	for l, sites := range hot {
		_, err := l.windowed.Set(sites)
		s.attachFailed(l, err)
		whole = whole && err == nil
	}
	if whole {
		w.start = bpf.Now() + warmUp
		w.end = w.start + length
		probed.Window(w.number, w.start, w.end)
		w.opened.Store(true)
		time.Sleep(time.Duration(w.end - bpf.Now()))
	}
	var detaching []<-chan struct{}
	for l := range hot {
		gone, _ := l.windowed.Set(nil)
		detaching = append(detaching, gone)
	}
	for _, gone := range detaching {
		<-gone
	}
	w.cost = spent() - before
}

// settleWindows scales and queues the calls of windows that are over.
func (s *Source) settleWindows(p *process, now, through int64) {
	for len(p.windows) > 0 {
		w := p.windows[0]
		opened, ended := w.opened.Load(), w.program.ended != 0
		// A slow detach must not hold up the process's steps.
		waited := now > w.planned+maxHold
		switch {
		case opened && (through <= w.end+inTransit || !ended && !waited && (now < w.until || !w.closed.Load())):
			return
		case opened && w.saw():
			s.settle(p, w)
		case !opened && !ended && !waited:
			return
		default:
			w.handBack(p)
		}
		p.windows = slices.Delete(p.windows, 0, 1)
	}
	for _, g := range p.endedSampling {
		s.confess(p, g)
	}
	p.endedSampling = nil
}

// handBack gives the period of a window that never opened to the next one.
func (w *window) handBack(p *process) {
	next := &w.program.covered
	if len(p.windows) > 1 && p.windows[1].program == w.program {
		next = &p.windows[1].from
	}
	for function := range w.functions.All {
		next[function] = min(next[function], w.from[function])
	}
}

// saw reports whether the window was open, from start to end, on a living program.
func (w *window) saw() bool {
	return w.opened.Load() && (w.program.ended == 0 || w.end <= w.program.ended)
}

// period is the time that the window stands for. A program's last one stands for all up to its end.
func (w *window) period(function uint8, followed bool) int64 {
	g, until := w.program, w.until
	if g.ended != 0 && !followed {
		until = g.ended
	}
	if exact := g.exactSince[function]; exact > w.start {
		until = min(until, exact)
	}
	g.settled[function] = until
	return max(until-w.from[function], w.end-w.start)
}

func (s *Source) windowRow(p *process, function uint8, start, duration, period int64) trace.Window {
	return trace.Window{
		Process: trace.Process{Origin: s.Origin, PID: p.pid, Rank: p.rank}, API: numbered(function).api,
		Start: s.Epoch.Add(time.Duration(start)).Truncate(time.Microsecond).UTC(), DurationNS: duration, PeriodNS: period,
	}
}

// confess records, as windows of no length, the time before a program's end
// for which functions were sampled and that no window stands for.
func (s *Source) confess(p *process, g *program) {
	for function := range (g.account.Sampled | g.promoting).All {
		if from := g.settled[function]; from < g.ended {
			s.windowRows = append(s.windowRows, s.windowRow(p, function, from, 0, g.ended-from))
		}
	}
}

func (s *Source) settle(p *process, w *window) {
	followed := len(p.windows) > 1 && p.windows[1].saw()
	threadCost, inside := map[uint32]int64{}, int64(0)
	for _, c := range w.calls {
		threadCost[c.Thread] += c.CostNS
		inside += c.CostNS
	}
	for function := range w.functions.All {
		row := s.windowRow(p, function, w.start, w.end-w.start, w.period(function, followed))
		exactCost := 0.0
		for _, c := range w.calls {
			if c.function != function {
				continue
			}
			scale := budget.Scale(row.DurationNS, row.PeriodNS, threadCost[c.Thread])
			c.Calls.Coverage = 1 / scale
			row.Count += c.Calls.Count
			row.EstimatedCount += scale * float64(c.Calls.Count)
			exactCost += scale * float64(c.CostNS)
			p.queue = append(p.queue, c.Event)
		}
		w.program.account.Estimated(function, exactCost)
		s.windowRows = append(s.windowRows, row)
	}
	// The probes also fired, uncounted, while they were going on and coming off.
	if w.closed.Load() && w.cost > inside {
		for _, at := range []int64{w.start - 1, w.end} {
			p.queue = append(p.queue, event.Event{Kind: event.Cost, PID: p.pid, Time: at, CostNS: (w.cost - inside) / 2, Sampled: true})
		}
	}
}
