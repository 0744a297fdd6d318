package findings

import (
	"cmp"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// capturedStep is a card's time in one step, as it would have been with no profiler.
type capturedStep struct {
	*model.Device
	// evidence has this step's length.
	evidence
	idle          map[string]float64
	exposedCommNS float64
}

func newCapturedStep(e *evidence) *capturedStep {
	d := e.Device
	// A truncated trace lacks kernels that ran, so its gaps are not idle time.
	if d == nil || d.SpanNS == 0 || isTruncated(e.Report) {
		return nil
	}
	c := &capturedStep{Device: d, evidence: *e, idle: map[string]float64{}, exposedCommNS: d.PerStep(d.ExposedCommNS)}
	for cause, ns := range d.IdleCauses {
		c.idle[cause] = d.PerStep(ns)
	}
	if e.straggler != nil {
		c.keepWhatAllRanksLose()
	}
	c.stepNS = d.PerStep(d.SpanNS)
	if usual := usualStepNS(e); usual > 0 && usual < c.stepNS {
		c.leaveOut(c.stepNS - usual)
	}
	return c
}

func isTruncated(r *model.Report) bool {
	return slices.ContainsFunc(r.Captures, func(c model.Capture) bool { return c.Truncated })
}

// usualStepNS is of the steps around the captures, or 0 if there are none.
func usualStepNS(e *evidence) float64 {
	if e.Job.Imported {
		return 0
	}
	return ptr.Deref(stats.MeanOf(e.Captures, func(c model.Capture) *float64 { return stats.Float(c.StepBeforeNS) }), e.stepNS)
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

// leaveOut takes off what the profiler added. It slows the host, so that is first the card's waits for the host, and then for other ranks.
func (c *capturedStep) leaveOut(addedNS float64) {
	take := func(from float64) float64 {
		taken := min(from, addedNS)
		addedNS, c.stepNS = addedNS-taken, c.stepNS-taken
		return from - taken
	}
	for _, cause := range []string{trace.IdleForHost, trace.IdleWhileQueued, trace.IdleForSynchronize, trace.IdleForPageableCopy} {
		c.idle[cause] = take(c.idle[cause])
	}
	c.exposedCommNS = take(c.exposedCommNS)
	c.idle[trace.IdleForData] = take(c.idle[trace.IdleForData])
}

// lost starts a finding if the loss is large enough, and else gives nil.
func (c *capturedStep) lost(id string, ns float64, summary string) *model.Finding {
	if ns < deviceShare*c.stepNS {
		return nil
	}
	return c.costing(id, ns, summary)
}

// idleFor gives the phase in which the card is idle longest for a cause, and the share of the cause's time that is in long gaps.
func (c *capturedStep) idleFor(cause string) (phase *string, longShare float64) {
	for _, idle := range c.Idle {
		if idle.Cause == cause {
			phase = cmp.Or(phase, &idle.Phase)
			longShare += float64(idle.LongNS) / float64(max(c.IdleCauses[cause], 1))
		}
	}
	return phase, longShare
}

// ofCapture makes a rule of one that needs a capture.
func ofCapture(rule func(*capturedStep) *model.Finding) func(*evidence) *model.Finding {
	return func(e *evidence) *model.Finding {
		if e.captured == nil {
			return nil
		}
		return rule(e.captured)
	}
}
