package steps

import (
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
)

const (
	// maxUpdates is the most optimizer calls that count as one step. A loop that
	// makes more on one batch is stepping on that batch.
	maxUpdates = 16
	// Where optimizers cannot be told apart, more than maxUnknown updates with a backward pass each are of the same ones.
	maxUnknown = 3
	// stepHold is how long a finished step is held in case more of it follows.
	stepHold = int64(5 * time.Second)
)

// update is an outermost optimizer call.
type update struct {
	end int64
	// fresh means that a backward pass or a graph ran since the update before.
	fresh bool
	// optimizer is 0 if it is not known.
	optimizer int64
}

// crossBoundary runs before each outermost activity.
func (p *process) crossBoundary(activity event.Activity) {
	if activity == event.Fetch {
		p.closeUpdates()
	}
	p.cycles.mark(activity, p.now)
	if activity == event.Backward {
		p.closeCycles(false)
	}
}

func (p *process) updated() {
	next := update{end: p.now, fresh: p.computed, optimizer: p.optimizers.lastUsed[p.thread]}
	p.computed, p.zeroed, p.optimizes, p.cycles = false, false, true, cycles{}
	if len(p.updates) > 0 && p.startsStep(next) {
		p.closeUpdates()
	}
	p.updates = append(p.updates, next)
	unknown := countFunc(p.updates, func(u update) bool { return u.fresh && u.optimizer == 0 })
	if len(p.updates) > maxUpdates || unknown > maxUnknown {
		p.splitUpdates()
	}
}

// startsStep says whether an update is no part of the step that the pending ones make.
func (p *process) startsStep(next update) bool {
	isKnown := next.optimizer != 0
	switch {
	case isKnown && next.fresh && slices.ContainsFunc(p.updates, func(u update) bool { return u.optimizer == next.optimizer }):
		return true
	case p.fed, isKnown && p.fetches && next.fresh:
		return false
	}
	// With no batch to go by, only a further optimizer on the same gradients joins a step.
	return next.fresh || !p.updates[0].fresh
}

// closeUpdates makes one step of the pending updates.
func (p *process) closeUpdates() {
	if n := len(p.updates); n > 0 {
		p.optimizers.noteStep(p.updates)
		p.closeTrain(p.updates[n-1].end, n)
		p.updates = p.updates[:0]
	}
}

// splitUpdates makes a step of each pending update. Where gradients keep
// coming, one that reuses them stays with the update before it.
func (p *process) splitUpdates() {
	updates := p.updates
	p.updates = nil
	keepsComputing := slices.ContainsFunc(updates[1:], func(u update) bool { return u.fresh })
	for _, u := range updates {
		if u.fresh || !keepsComputing {
			p.closeUpdates()
		}
		p.updates = append(p.updates, u)
	}
}

// expectsUpdate reports whether the pending updates look like part of a step.
func (p *process) expectsUpdate() bool {
	usual := p.previous.updates
	if p.inside(event.Optimizer) && !p.computed && (usual == 0 || len(p.updates) < usual) {
		return true
	}
	return p.fed && (p.computed || len(p.updates) < usual)
}

// closeIdleUpdates gets a step onto the disk when the next one is slow to start.
func (p *process) closeIdleUpdates() {
	if n := len(p.updates); n > 0 && p.now-p.updates[n-1].end >= stepHold && !p.expectsUpdate() {
		p.closeUpdates()
	}
}

// skipCapture leaves the making of a graph out of the step that first replays it, unless that step has begun.
func (p *process) skipCapture(thread uint32) {
	isBetweenSteps := len(p.open) == 0 && !p.computed && (len(p.updates) > 0 || !p.fed)
	if p.started && thread == p.thread && isBetweenSteps && !p.declared.steps {
		p.closeUpdates()
		p.advance(p.now)
	}
}

// optimizers tells them apart, where the Python hook has numbered them. Its zero value knows of none.
type optimizers struct {
	exists bool
	// lastUsed has the one that each thread used last.
	lastUsed byThread[int64]
	// newest has the highest number that has made a step. They are numbered in the order of their first updates.
	newest  int64
	stretch int32
}

func (o *optimizers) use(thread uint32, optimizer int64) {
	o.exists = true
	if optimizer != 0 {
		o.lastUsed.set(thread, optimizer)
	}
}

// noteStep starts a stretch if a step is made only by optimizers that are new, as each model of a sweep has.
func (o *optimizers) noteStep(updates []update) {
	isNew, newest := o.newest > 0, o.newest
	for _, u := range updates {
		isNew, newest = isNew && u.optimizer > o.newest, max(newest, u.optimizer)
	}
	if isNew {
		o.stretch++
	}
	o.newest = newest
}
