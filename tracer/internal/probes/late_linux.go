package probes

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Nothing can count what a job did before its probes were on. This file looks for signs that it did something.

const (
	firstCallsWithin = 15 * time.Millisecond
	// A forked Python does nothing of its own for pythonForkNS. One that then leaves
	// no mark for stepGapNS is taken not to have been training.
	pythonForkNS, stepGapNS = int64(time.Millisecond), int64(250 * time.Millisecond)
)

// watchFirstCalls records that early calls were missed if a library is in use as soon as its
// probes are on, since it then most likely was before.
func (s *Source) watchFirstCalls(g *program, l *loaded, attached <-chan struct{}) {
	<-attached
	time.Sleep(firstCallsWithin)
	if slices.ContainsFunc(l.sites, func(s bpf.Site) bool { return s.Function != 0 && g.probed.Spent(s.Function) > 0 }) {
		s.missedFirstCalls(g, l)
	}
}

func (s *Source) missedFirstCalls(g *program, l *loaded) {
	if l.family == cuda {
		g.memory.missedFirst.Store(true)
	}
	s.problem(trace.Unmeasured{
		ID: "first_calls", What: "the first calls to " + l.name,
		Why:    "the job used it, or ended, within moments of loading it, before probes could be on",
		Remedy: "for exact counts, pause after loading it",
	})
}

// checkFirstMark records that early steps were missed if libtorch was slow to read,
// as on a cold network file system, and the job was training soon after.
func (s *Source) checkFirstMark(p *process, at int64) {
	g := p.program
	if g.marked {
		return
	}
	g.marked = true
	for _, l := range g.loaded {
		live, isTorch := cmp.Or(l.live.Load(), at), l.family == torch
		note := trace.Unmeasured{ID: "first_steps", What: "the first steps, if there were any"}
		isInherited := l.mapped == 0 && g.forked != 0 && !g.joined
		switch delay := live - l.mapped; {
		case isTorch && s.job.Hooks[p.pid].MarksTorch:
			continue
		case isTorch && isInherited && live-g.forked > pythonForkNS && at-live < stepGapNS:
			note.What = "the first steps of forked processes, if there were any"
			note.Why = "they trained within moments of their fork, and probes take that long to go on"
			note.Remedy = "for an exact count, use --probes python"
		case isTorch && l.mapped != 0 && at-live < delay/2:
			note.Why = fmt.Sprintf("reading %s took %v", l.name, time.Duration(delay).Round(100*time.Millisecond))
			note.Remedy = "keep PyTorch on a faster file system"
		case !isTorch && l.hasStep && l.mapped != 0 && at-live < int64(firstCallsWithin):
			note.Why = "the job took steps within moments of loading " + l.name
			note.Remedy = "for an exact count, pause after loading it"
		default:
			continue
		}
		s.problem(note)
	}
}
