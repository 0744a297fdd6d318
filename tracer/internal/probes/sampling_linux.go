package probes

import (
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/budget"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
)

const (
	// Each window costs the recorder over a millisecond of CPU, so all processes share this rate.
	leastPause = int64(250 * time.Millisecond)
	// Perf events detach one at a time, each in about a tenth of a second.
	leastPausePerPerfEvent = int64(time.Second)
)

// sampler is the state of a program's sampling windows.
type sampler struct {
	nextWindow int64
	latest     *window
	// promoting are functions whose exact probes are being attached again.
	promoting budget.Set
	// For each function, the time up to which its calls are accounted for, and
	// when it last went back to exact counts.
	settled, exactSince [64]int64
	ended               int64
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
	g.account.Fraction = s.job.BudgetOfProcess()
	g.account.Observe(now, g.probed.Spent)
	first := !g.samples()
	if demoted := g.account.Demote(); demoted != 0 {
		g.promoting &^= demoted
		g.probed.Sample(uint64(g.account.Sampled | g.promoting))
		for function := range demoted.All {
			g.settled[function] = now
			slog.Debug("sampling a hot function", "pid", p.pid, "function", numbered(function).api)
		}
		if first {
			// Not at once: the moment of a demotion is a busy one.
			g.nextWindow = now + rand.Int64N(leastPause)
		}
		g.memory.blind = g.memory.blind || demoted&allocators != 0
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
	if !s.promote(g, now) || g.account.Sampled == 0 || g.nextWindow > now+int64(source.TickEvery) || !g.account.Affords() {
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
	least := int64(processes) * lo.Ternary(s.kernel.Multi(), leastPause, leastPausePerPerfEvent*int64(events))
	s.windowNumber = max(s.windowNumber+1, 1)
	w := &window{program: g, number: s.windowNumber, functions: g.account.Sampled, planned: g.nextWindow}
	if w.planned < now {
		// Ticks are regular, and so may the job be.
		w.planned = now + rand.Int64N(int64(source.TickEvery)/2)
	}
	w.until = w.planned + g.account.Pause(least, rand.Float64())
	g.latest, g.nextWindow = w, w.until
	p.windows = append(p.windows, w)
	length := g.account.WindowLength()
	s.changing.Go(func() { s.runWindow(w, hot, length) })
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
