package probes

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/budget"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxMemoryReports = 1024

// program is what a process runs between one exec and the next.
type program struct {
	loaded []*loaded
	// met are the needs that its probes are for.
	needs
	met needs
	// compiles says that it is one of torch.compile's workers, which never train.
	compiles bool
	// isLate says that it made marks before its probes were on.
	isLate bool
	// forked is when it was, or 0 for a program that was executed.
	forked int64

	// These are unset until there is something to probe.
	pid     int32
	probed  probedProcess
	account *budget.Account
	// attached is closed when the attaching asked for so far is done.
	attached chan struct{}

	marked, joined          bool
	stepRate                stepRate
	marksSpent, recordsLost int64
	memory                  deviceMemory
	sampler
}

// loaded is a library at an address.
type loaded struct {
	*library
	base             uint64
	placed           bool
	always, windowed bpf.SetLinks
	// When the process mapped it, unless it inherited it, and when its probes were on.
	mapped int64
	live   atomic.Int64
}

func (g *program) add(lib *library, c tree.Change) {
	base := c.Start - c.Offset
	if l, found := lo.Find(g.loaded, func(l *loaded) bool { return l.library == lib }); !found {
		g.loaded = append(g.loaded, &loaded{library: lib, base: base, mapped: c.Time})
	} else if l.base != base {
		l.base, l.placed = base, false
	}
	if c.Before { // It was running before the recorder, so nothing is late.
		g.joined = true
		g.memory.missedFirst.Store(true)
		for _, l := range g.loaded {
			l.mapped = 0
		}
	}
	g.dormant = g.dormant && !lib.hasCalls()
}

func (g *program) has(f family) bool {
	return slices.ContainsFunc(g.loaded, func(l *loaded) bool { return l.family == f })
}

func (g *program) fork(now int64, trains bool) *program {
	child := &program{compiles: g.compiles, forked: now}
	child.dormant, child.helps = g.has(torch), g.has(torch) && (trains || g.helps)
	for _, l := range g.loaded {
		child.loaded = append(child.loaded, &loaded{library: l.library, base: l.base})
	}
	return child
}

func (l *library) hasCalls() bool { return l.family == cuda || l.family == nccl }

// attach probes the libraries that have been read since it was last called.
func (s *Source) attach(p *process, now int64) {
	g := p.program
	if g.compiles {
		return
	}
	s.updateNeeds(p)
	for _, l := range g.loaded {
		if l.placed || !l.read.Load() || l.family == cxxRuntime && !g.has(torch) && !l.hasStep {
			continue
		}
		l.placed = true
		s.problem(l.problems...)
		sites := g.sitesIn(l.library)
		if len(sites) == 0 && l.always == nil {
			continue
		}
		if !s.job.MayProbe(p.pid) {
			slog.Debug("not probed", "pid", p.pid, "why", "it has ended, is another user's, or has a gpuprof of its own")
			continue
		}
		if l.hasCalls() && !s.kernel.CanTimeCalls(int(p.pid)) {
			slog.Debug("not probed", "pid", p.pid, "library", l.name, "why", "a return probe would kill it")
			s.problemIfAlive(p.pid, trace.Unmeasured{
				ID: "calls", What: "CUDA and NCCL calls",
				Why:    "on this kernel a return probe would kill a process that has a seccomp filter",
				Remedy: "update the kernel, or run the job without the filter",
			})
			continue
		}
		slog.Debug("attaching probes", "pid", p.pid, "library", l.name, "sites", len(sites))
		err := s.follow(p, now)
		if err == nil {
			err = g.probed.Place(l.base, sites)
		}
		if err != nil {
			s.problem(unprobed(l.family, l.name, err))
			continue
		}
		if l.always == nil {
			path := fmt.Sprintf("/proc/self/fd/%d", l.file.Fd())
			l.always, l.windowed = g.probed.Links(path), g.probed.Links(path)
		}
		s.setAlways(g, l, sites)
		if l.hasCalls() && !g.dormant && !g.joined {
			go s.watchFirstCalls(g, l, g.attached)
		}
	}
}

func (s *Source) follow(p *process, now int64) error {
	g := p.program
	if g.probed != nil {
		return nil
	}
	probed, err := s.kernel.Follow(int(p.pid))
	if err != nil {
		return err
	}
	g.pid, g.probed, g.account = p.pid, probed, budget.New(s.job.BudgetOfProcess(), samplable, now)
	g.probed.AnchorAt(s.job.Hooks[p.pid].Anchor)
	g.probed.Alarm(g.account.Headroom())
	g.attached = make(chan struct{})
	close(g.attached)
	p.rank = source.RankOf(p.pid)
	p.emit(event.Event{Kind: event.Start, Time: now, Rank: p.rank})
	if g.joined {
		p.emit(event.Event{Kind: event.Joined, Time: now})
	}
	return nil
}

// setAlways keeps probes on those of sites that are not sampled. It works in
// the background, in order, since an attach can queue behind slow detaches.
func (s *Source) setAlways(g *program, l *loaded, sites []bpf.Site) {
	sites = slices.DeleteFunc(sitesOf(sites, ^g.account.Sampled),
		func(site bpf.Site) bool { return site.Role == bpf.StepOnly && g.stepRate.tooHigh })
	before, done := g.attached, make(chan struct{})
	g.attached = done
	s.changing.Go(func() {
		defer close(done)
		<-before
		_, err := l.always(sites)
		s.attachFailed(l, err)
		l.live.CompareAndSwap(0, bpf.Now())
		if err == nil {
			slog.Debug("probes are on", "pid", g.pid, "library", l.name)
		}
	})
}

func (s *Source) attachFailed(l *loaded, err error) {
	if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, syscall.ESRCH) {
		s.problem(unprobed(l.family, l.name, err))
	}
}

func sitesOf(sites []bpf.Site, functions budget.Set) []bpf.Site {
	return slices.DeleteFunc(slices.Clone(sites), func(site bpf.Site) bool { return !functions.Has(site.Function) })
}

func (s *Source) endProgram(p *process, at int64) {
	g := p.program
	if g == nil {
		return
	}
	for _, l := range g.loaded {
		if l.family == cuda && l.mapped != 0 && (!l.placed || l.always != nil && l.live.Load() == 0) {
			s.missedFirstCalls(g, l)
		}
	}
	if g.probed != nil {
		s.kernel.Records(s.record)
		g.account.Observe(bpf.Now(), g.probed.Spent)
		g.ended = at
		if g.samples() {
			p.endedSampling = append(p.endedSampling, g)
		}
		g.report(&s.ended)
		g.probed.Release()
	}
	p.program = nil
}

func (g *program) report(status *status) {
	records, calls := g.probed.Lost()
	status.RecordsLost += records
	status.CallsLost += calls
	if cost := g.account.Statement(); cost.TotalNS > status.Cost.TotalNS {
		status.Cost = cost
	}
	if g.memory.used && len(status.DeviceMemory) < maxMemoryReports {
		status.DeviceMemory = append(status.DeviceMemory, g.memory.report(g.pid, records+calls == 0))
	}
}
