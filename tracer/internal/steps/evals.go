package steps

import (
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
)

const (
	// firstPipelineDepth is how many batches may wait for a first backward pass.
	firstPipelineDepth = 16
	// minInterruption is the fewest batches between two backward passes of a step
	// that are taken for evaluation. Fewer may come from several loaders.
	minInterruption = 4
)

// closeEvals makes a row of each of eval that is a real batch. next is when
// whatever follows them starts.
func (p *process) closeEvals(eval []batch, next int64) {
	if len(eval) > 0 {
		next = min(next, p.nextCheckpoint(eval[len(eval)-1]))
	}
	from, to := withoutEndsOfPasses(eval, next)
	for i := from; i < to; i++ {
		end := next
		if i+1 < len(eval) {
			end = eval[i+1].start()
		}
		p.closeEval(eval[i].start(), end)
	}
}

// closeInterruption finds evaluation in the middle of a step, as when an epoch
// is not a whole number of accumulations. Rows cannot overlap, so its first row
// takes in the passes before it, which leaves its other batches leading the step.
func (p *process) closeInterruption(intervals []interval) (found bool) {
	if !slices.ContainsFunc(intervals[len(untilBackward(intervals)):], isBatch) {
		return false
	}
	// A pipeline's batches all get their backward pass in the end.
	if _, later := batches(intervals); later <= backwardCalls(intervals)+1 {
		return false
	}
	for at, i := range intervals {
		if i.activity != event.Backward {
			continue
		}
		if run, _ := batches(untilBackward(intervals[at+1:])); len(run) >= minInterruption {
			from, _ := withoutEndsOfPasses(run[:len(run)-1], run[len(run)-1].start())
			p.closeEval(run[from].start(), run[from+1].start())
			return true
		}
	}
	return false
}

func untilBackward(intervals []interval) []interval {
	if at := slices.IndexFunc(intervals, func(i interval) bool { return i.activity == event.Backward }); at >= 0 {
		return intervals[:at]
	}
	return intervals
}

// waitingBatches are those that no backward pass has followed yet. There are
// none while earlier passes may still turn out to be steps of their own.
func (p *process) waitingBatches() []batch {
	// In declared steps that have no backward pass, a batch without one is no sign of evaluation.
	ownsEveryBatch := p.declared.steps && p.declared.evalDepth == 0 && p.previous.backwards == 0
	if ownsEveryBatch || len(p.updates) > 0 ||
		len(p.cycles.list) > 0 && (!p.optimizes || p.cycles.zeroed > 0 || p.cycles.proven) {
		return nil
	}
	at := len(p.closed)
	for at > 0 && p.closed[at-1].activity != event.Backward {
		at--
	}
	waiting, _ := batches(p.closed[at:])
	return waiting
}

// closeOldEval decides batches that have waited too long to be a pipeline's,
// so that a long evaluation reaches the disk while it runs.
func (p *process) closeOldEval() {
	if !p.fed || p.now-p.cursor < stepHold {
		return
	}
	depth := firstPipelineDepth
	if p.previous.leadingBatches > 0 {
		depth = p.previous.leadingBatches + 3 // Enough are left to tell the end of the pass by.
	}
	waiting := p.waitingBatches()
	for i := 0; i < len(waiting)-depth && p.now-waiting[i+1].start() >= stepHold; i++ {
		if p.trainRows+p.evalRows == 0 && areDropped(slices.Concat(waiting[i:]...)) {
			p.advance(waiting[i+1].start())
			continue
		}
		p.closeEval(waiting[i].start(), waiting[i+1].start())
		p.cycles.list = p.cycles.list[:0]
	}
}

// closeTrailingEval decides the batches after the last update. The very last
// fetch either ended a pass or began something whose end was not seen.
func (p *process) closeTrailingEval() {
	p.cycles.list = nil
	waiting := p.waitingBatches()
	if len(waiting) == 0 {
		return
	}
	eval, last := waiting[:len(waiting)-1], waiting[len(waiting)-1]
	if end := p.nextCheckpoint(last); end <= p.now {
		p.closeEvals(waiting, end)
		return
	}
	if len(last) > 2 {
		eval, last = append(eval, last[:len(last)-1]), last[len(last)-1:]
	}
	p.closeEvals(eval, last.start())
}
