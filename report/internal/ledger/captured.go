package ledger

import (
	"cmp"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// A captured step is typical if it is within capturedSlack of the run's.
const capturedSlack = 0.1

// capturedStep is a card's time in one step, as it would have been with no profiler.
type capturedStep struct {
	*model.Device
	stepNS float64
	// idle is by cause.
	idle          map[string]float64
	exposedCommNS float64
	// weight shrinks a step that is longer than the run's mean to fit it. A trace's host may be ahead of its card.
	weight    float64
	isTypical bool
}

func (a *account) newCapturedStep() *capturedStep {
	d := a.Device
	// A truncated trace lacks kernels that ran, so its gaps are not idle time.
	if d == nil || d.SpanNS <= 0 || a.IsTruncated() {
		return nil
	}
	c := &capturedStep{
		Device: d, stepNS: d.PerStep(d.SpanNS), idle: map[string]float64{}, exposedCommNS: d.PerStep(d.ExposedCommNS),
	}
	for cause, ns := range d.IdleCauses {
		c.idle[cause] = d.PerStep(ns)
	}
	if a.hasRankToBlame() {
		c.keepWhatAllRanksLose()
	}
	usualNS := a.meanNS
	for _, ns := range a.stalled {
		usualNS -= ns
	}
	before := stats.MeanOf(a.Captures, func(c model.Capture) *float64 { return stats.Float(c.StepBeforeNS) })
	if around := ptr.Deref(before, usualNS); !a.Job.Imported && around > 0 && around < c.stepNS {
		c.leaveOut(c.stepNS - around)
	}
	c.weight = min(cmp.Or(a.meanNS, c.stepNS)/c.stepNS, 1)
	c.isTypical = a.Job.Imported || c.stepNS >= (1-capturedSlack)*usualNS
	return c
}

// mayBeIdleNS is the time that the card waits for the host, and whatever the run's steps have beyond this one.
func (c *capturedStep) mayBeIdleNS(meanNS float64) float64 {
	ns := c.idle[trace.IdleForData] + c.idle[trace.IdleForCheckpoint] + c.idle[trace.IdleForHost] +
		c.idle[trace.IdleForSynchronize] + c.idle[trace.IdleForPageableCopy]
	return ns*c.weight + max(meanNS-c.stepNS, 0)
}

// keepWhatAllRanksLose leaves out a straggler's own idle time, and the others' wait for it.
func (c *capturedStep) keepWhatAllRanksLose() {
	for _, rank := range c.Ranks {
		c.exposedCommNS = min(c.exposedCommNS, rank.PerStep(rank.ExposedCommNS))
		own := map[string]int64{}
		for _, idle := range rank.Idle {
			own[idle.Cause] += idle.TotalNS
		}
		for cause, ns := range c.idle {
			c.idle[cause] = min(ns, rank.PerStep(own[cause]))
		}
	}
}

// leaveOut takes off what the profiler added. It slows the host, so that is first the card's waits for the host, and
// then for other ranks.
func (c *capturedStep) leaveOut(addedNS float64) {
	take := func(from float64) float64 {
		taken := min(from, addedNS)
		addedNS, c.stepNS = addedNS-taken, c.stepNS-taken
		return from - taken
	}
	for _, cause := range []string{
		trace.IdleForHost, trace.IdleWhileQueued, trace.IdleForSynchronize, trace.IdleForPageableCopy,
	} {
		c.idle[cause] = take(c.idle[cause])
	}
	c.exposedCommNS = take(c.exposedCommNS)
	c.idle[trace.IdleForData] = take(c.idle[trace.IdleForData])
}

// idleFor gives the phase in which the card is idle longest for a cause, and the share of the cause's time that is in
// long gaps.
func (c *capturedStep) idleFor(cause string) (phase string, longShare float64) {
	for _, idle := range c.Idle {
		if idle.Cause == cause {
			phase = cmp.Or(phase, idle.Phase)
			longShare += float64(idle.LongNS) / float64(max(c.IdleCauses[cause], 1))
		}
	}
	return phase, longShare
}

// untracedNS is the time in long gaps before work that had already been launched. The trace cannot say what held the
// card.
func (c *capturedStep) untracedNS() float64 {
	_, longShare := c.idleFor(trace.IdleWhileQueued)
	return c.idle[trace.IdleWhileQueued] * longShare
}

// enterCaptured is for ns of a captured step, of which the card ran nothing for idleNS. A capture knows better than
// the phases do, so what the loss's own phase lacks comes from the others.
func (a *account) enterCaptured(l *Loss, ns, idleNS float64) *Loss {
	l.InCapture, l.OfNS, l.weight = true, a.captured.stepNS, a.captured.weight
	a.idleNS = max(a.idleNS-idleNS*l.weight, 0)
	from := append(append([]string{l.Phase}, cardWork...), pools...)
	return a.enter(l, a.draw(ns*l.weight, from...))
}
