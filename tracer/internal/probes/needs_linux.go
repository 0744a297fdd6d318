package probes

import (
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// This file decides which of a library's sites a program needs. Every probe traps, and putting
// one on briefly locks the memory map of all who share the library.

// needs is all that the choice depends on, beside a program's account.
type needs struct {
	// dormant is a forked child of PyTorch that has not trained or used CUDA.
	dormant bool
	// helps is a forked child of a process that was training, until it makes a mark itself.
	// Most are loader workers, which come and go by the dozen.
	helps bool
	// The hook marks its ranges, and has been seen to mark its backward passes.
	hooked, backwardHooked bool
	// usesNCCL makes DDP's wait for gradients no wait: one stream only waits for another.
	usesNCCL bool
}

func (n needs) sitesIn(l *library) []bpf.Site {
	switch {
	case l.hasCalls() && n.dormant:
		return l.tripwires
	case l.hasCalls() || l.hasStep && n.helps:
		return l.sites
	case n.helps && n.hooked:
		return nil
	case n.helps:
		return tripwiresOf(l.sites)
	}
	return slices.DeleteFunc(slices.Clone(l.sites), func(site bpf.Site) bool {
		return !site.EndsStep && (n.isHooks(site) || n.usesNCCL && site.Activity == bpf.GradientWait)
	})
}

// isHooks says that the hook marks the same.
func (n needs) isHooks(site bpf.Site) bool {
	isRange := site.Role == bpf.RangeOpen || site.Role == bpf.RangeClose
	return n.hooked && (isRange || n.backwardHooked && site.Activity == bpf.Backward)
}

// tripwiresOf watches for the start of a range or of a backward pass.
func tripwiresOf(sites []bpf.Site) []bpf.Site {
	return lo.FilterMap(sites, func(site bpf.Site, _ int) (bpf.Site, bool) {
		starts := site.Role == bpf.RangeOpen || site.Role == bpf.FrameOpen && site.Activity == bpf.Backward
		return bpf.Site{Offset: site.Offset, Stepped: site.Stepped, Role: bpf.Tripwire}, starts
	})
}

// updateNeeds has those libraries attached anew whose sites change.
func (s *Source) updateNeeds(p *process) {
	g, hook := p.program, s.job.Hooks[p.pid]
	g.hooked, g.backwardHooked, g.usesNCCL = hook.MarksTorch, hook.MarksBackward, len(p.communicators) > 0
	g.helps = g.helps && !hook.HasMarked
	g.dormant = g.dormant && !s.job.Trainers[p.pid]
	if g.probed != nil {
		g.probed.AnchorAt(hook.Anchor)
	}
	if g.needs == g.met {
		return
	}
	for _, l := range g.loaded {
		l.placed = l.placed && slices.Equal(g.met.sitesIn(l.library), g.sitesIn(l.library))
	}
	g.met = g.needs
}

// tripped is for a forked child that has begun to do what it was not expected to.
func (s *Source) tripped(p *process, at int64) {
	g := p.program
	if g.helps && !g.hooked {
		g.isLate = true
		p.emit(event.Event{Kind: event.Joined, Time: at})
	}
	g.dormant, g.helps = false, false
}

// trained is for a mark that only a training process makes.
func (s *Source) trained(g *program) {
	g.dormant = false
	if g.isLate {
		g.isLate = false
		s.problem(trace.Unmeasured{
			ID: "first_steps", What: "the first steps of forked processes",
			Why:    "a process that was training forked them, so they were taken for its workers until they trained",
			Remedy: "for an exact count, use --probes python",
		})
	}
}
