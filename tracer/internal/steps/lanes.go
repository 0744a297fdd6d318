package steps

import (
	"maps"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
)

// Threads may each train a model of their own, as in a sweep. One that starts on a step while the process's
// training thread is in the middle of another gets a lane: a timeline of its own, whose rows are numbered with the process's.

const maxLanes = 16

// route gives an event to the lanes that it concerns.
func (p *process) route(e event.Event) {
	switch e.Kind {
	case event.Exit, event.Exec, event.Gap:
		p.eachLane(func(lane *process) { lane.add(e) })
		return
	case event.Begin, event.End, event.Blocked, event.Waiting, event.UsesOptimizer:
		if lane := p.laneFor(e); lane != nil {
			p.inLane(lane, func(lane *process) { lane.add(e) })
			return
		}
	}
	p.add(e)
}

// laneFor is nil for the process's own timeline.
func (p *process) laneFor(e event.Event) *process {
	if e.Kind == event.Begin && e.Activity == event.Fetch && e.Thread != event.MainThread {
		p.fetchers.set(e.Thread, true)
	}
	if e.Thread == p.thread || e.Activity == event.Named {
		return nil
	}
	// Inside backward, autograd's threads run passes and updates for the training thread. They fetch no batch.
	mayBeAutograds := p.inside(event.Backward) && e.Thread != event.MainThread && !p.fetchers[e.Thread]
	startsStep := e.Kind == event.Begin && (e.Activity == event.ZeroGrad || e.Activity == event.Backward) && !mayBeAutograds
	isMidStep := p.trains && !p.declared.steps && (p.zeroed || p.computed || p.inside(event.Optimizer))
	if p.lanes[e.Thread] == nil && startsStep && isMidStep && len(p.lanes) < maxLanes {
		known := optimizers{exists: p.optimizers.exists, lastUsed: maps.Clone(p.optimizers.lastUsed)}
		p.lanes.set(e.Thread, &process{out: p.out, now: p.now, isLane: true, held: p.held, optimizers: known})
	}
	return p.lanes[e.Thread]
}

// eachLane does the process's own last.
func (p *process) eachLane(do func(*process)) {
	for _, thread := range slices.Sorted(maps.Keys(p.lanes)) {
		p.inLane(p.lanes[thread], do)
	}
	do(p)
}

func (p *process) inLane(lane *process, do func(*process)) {
	lane.id, lane.trainRows, lane.evalRows = p.id, p.trainRows, p.evalRows
	lane.optimizers.newest, lane.optimizers.stretch = p.optimizers.newest, p.optimizers.stretch
	do(lane)
	p.optimizers.newest, p.optimizers.stretch = lane.optimizers.newest, lane.optimizers.stretch
	p.trainRows, p.evalRows = lane.trainRows, lane.evalRows
	p.progress.lastActive = max(p.progress.lastActive, lane.progress.lastActive)
}
