package steps

import "github.com/gpuprof/gpuprof/tracer/internal/event"

// A compiled or hand-written optimizer leaves no mark, and then steps come
// from the cycle of the other marks. Until one of these counts is reached, or
// the process ends, backward passes with no update are taken for accumulation
// or for updates that a gradient scaler skipped.
const (
	zeroedCyclesForProof = 32
	cyclesForProof       = 1024
	// A process that has an optimizer, and ends within maxAccumulation passes with no sign of an update, never made one.
	maxAccumulation = 64
)

// cycle is an outermost backward pass and what followed it.
type cycle struct {
	// end is the next fetch or zero_grad or, until there is one, the end of the pass.
	end             int64
	zeroed, fetched bool
}

// cycles are the backward passes since the last update.
type cycles struct {
	list            []cycle
	zeroed          int
	fetched, proven bool
}

func (c *cycles) mark(activity event.Activity, now int64) {
	if len(c.list) == 0 || activity != event.Fetch && activity != event.ZeroGrad {
		return
	}
	last := &c.list[len(c.list)-1]
	if !last.zeroed && !last.fetched {
		last.end = now
	}
	if activity == event.Fetch {
		last.fetched, c.fetched = true, true
	} else if !last.zeroed {
		last.zeroed = true
		c.zeroed++
	}
}

// endsStep goes by the best mark that the loop has.
func (c *cycles) endsStep(one cycle) bool {
	if c.zeroed > 0 {
		return one.zeroed
	}
	return one.fetched || !c.fetched
}

func (p *process) closeCycles(exiting bool) {
	c := &p.cycles
	isUnfinished := p.optimizers.exists && c.zeroed == 0 && len(c.list) <= maxAccumulation
	c.proven = c.proven || c.zeroed >= zeroedCyclesForProof || len(c.list) >= cyclesForProof || exiting && !p.optimizes && !isUnfinished
	if n := len(c.list); exiting && !c.proven && !p.optimizes && n > 0 {
		if c.list[n-1].fetched {
			n++
		}
		p.out.stats.UnfinishedBatches = max(p.out.stats.UnfinishedBatches, int64(n))
	}
	if !c.proven {
		return
	}
	p.closeUpdates()
	for i, one := range c.list {
		if c.endsStep(one) || exiting && i == len(c.list)-1 {
			p.closeTrain(one.end, 0)
		}
	}
	c.list = c.list[:0]
}

// closeWholeCycles closes a step that ended by a given time, without waiting
// for the next backward pass to confirm it, if it is as long as the last one.
func (p *process) closeWholeCycles(by int64) {
	c := &p.cycles
	if !c.proven || len(c.list) == 0 {
		return
	}
	last := c.list[len(c.list)-1]
	ended := last.zeroed || last.fetched || c.endsStep(last)
	if ended && last.end <= by && backwardCalls(p.until(last.end)) >= p.previous.backwards {
		p.closeTrain(last.end, 0)
		c.list = c.list[:0]
	}
}
