package steps

import (
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Place is where a process is in its loop, as far as its marks can tell before the step is over.
type Place struct {
	// Done counts its steps whose update is over, and Batches the fetches that it has begun.
	Done, Batches int64
	// Phase is "other" between steps, and trace.StartupPhase before any mark.
	Phase string
	// IsMarked says that the phase has a mark of its own. IsBetween says that no step is under way.
	IsMarked, IsBetween bool
	// SkipsBackward says that more batches have had no backward pass than a step would explain.
	SkipsBackward bool
	// HasExtraFetch says that it has fetched more than a step does, as it has at the start of a pass.
	HasExtraFetch bool
}

// CountsOf gives the first two figures of a running process's Place, which cost nothing.
func (b *Builder) CountsOf(pid int32) (done, batches int64) {
	p := b.processes[pid]
	if p == nil {
		return 0, 0
	}
	done = p.trainRows
	if len(p.updates) > 0 && !p.expectsUpdate() {
		done++
	}
	if !p.optimizes {
		done += int64(p.cycles.zeroed) // They will turn out to be steps.
	}
	return done, p.progress.fetches
}

// PlaceOf takes a process that is running.
func (b *Builder) PlaceOf(pid int32) Place {
	p := b.processes[pid]
	if p == nil || !p.started {
		return Place{Phase: trace.StartupPhase, IsBetween: true}
	}
	at := Place{Phase: p.currentPhase(), IsMarked: len(p.open) > 0 || p.declared.evalDepth > 0}
	at.Done, at.Batches = b.CountsOf(pid)
	at.SkipsBackward = at.Done > 0 && len(p.waitingBatches()) > p.previous.leadingBatches+2
	at.HasExtraFetch = at.Done > 0 && count(p.closed, event.Fetch) > max(p.fetchCounts[0], p.fetchCounts[1])
	if at.IsMarked {
		at.IsBetween = isOccupying(at.Phase)
		return at
	}
	last := event.Named
	for _, i := range p.closed {
		if i.activity == event.Fetch || i.activity == event.Backward || i.activity == event.Optimizer {
			last = i.activity
		}
	}
	at.Phase = phaseNames[other]
	if last == event.Fetch {
		at.Phase = phaseNames[forward]
	}
	at.IsBetween = last != event.Fetch && !p.computed && p.declared.stepDepth == 0
	return at
}
