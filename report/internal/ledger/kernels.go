package ledger

import (
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// NotReallyPinned is for pageable copies in a job whose loader pins its batches.
const NotReallyPinned Reason = "not really pinned"

const manyTinyKernels = 200

func isPageable(copies model.Copy) bool { return strings.Contains(copies.Name, "(Pageable ->") }

// pageable sums the copies to the card from pageable memory, and gives their part of the exposed copies in a step.
func (c *capturedStep) pageable() (sum model.Copy, exposedNS float64) {
	var allNS int64
	for _, copies := range c.Copies {
		allNS += copies.TotalNS
		if isPageable(copies) {
			sum.Count, sum.TotalNS, sum.Bytes = sum.Count+copies.Count, sum.TotalNS+copies.TotalNS, sum.Bytes+copies.Bytes
		}
	}
	return sum, c.PerStep(c.ExposedCopyNS) * float64(sum.TotalNS) / float64(max(allNS, 1))
}

func pageableCopies(a *account) {
	l := &Loss{Cause: "pageable_copies"}
	if c := a.captured; c != nil {
		copies, exposedNS := c.pageable()
		l.Phase, _ = c.idleFor(trace.IdleForPageableCopy)
		l.sayf("A step has %s of them, %s in all. Each blocks the host until the card's queue is empty.",
			units.Rate(c.PerStep(copies.Count)), units.Size(int64(c.PerStep(copies.Bytes))))
		a.enterCaptured(l, c.idle[trace.IdleForPageableCopy]+exposedNS, c.idle[trace.IdleForPageableCopy])
		return
	}
	ns := min(a.calls.pageableNS, a.spareIdleNS())
	if a.steadyBusy == nil || ns <= 0 {
		return
	}
	l.sayf("Copies to the card from pageable memory block for %s a step, and the cards are %s busy.",
		duration(a.calls.pageableNS), percent(*a.steadyBusy))
	a.enterWait(l, ns)
	areSmallCopies := a.Context["torch.commonest_wait"] == "pageable_copy_ns" && a.isOn("torch.commonest_wait.in_model")
	if areSmallCopies && a.commonestWait() != nil {
		a.pointAtCommonestWait(l)
		return
	}
	c := a.lineThatWaits(a.calls.pageableNS)
	l.pointAtWait(c)
	switch {
	case c != nil && isInModel(c):
		l.Reason = SmallCopies
	case a.job.Has(DataLoader) && !a.job.Has(UnpinnedLoader):
		l.Reason = NotReallyPinned
		l.sayf("The DataLoader has pin_memory=True, but what is copied there is not pinned.")
	}
}

func exposedCopies(a *account) {
	c := a.captured
	if c == nil {
		return
	}
	if at := slices.IndexFunc(c.Copies, func(copies model.Copy) bool { return !isPageable(copies) }); at >= 0 {
		_, pageableNS := c.pageable()
		l := a.enterCaptured(&Loss{Cause: "exposed_copies"}, c.PerStep(c.ExposedCopyNS)-pageableNS, 0)
		l.sayf("Most of that time is in %s, which moves %s a step.",
			c.Copies[at].Name, units.Size(int64(c.PerStep(c.Copies[at].Bytes))))
	}
}

func untracedWork(a *account) {
	if c := a.captured; c != nil {
		// It may well be useful work.
		l := &Loss{Cause: "untraced_work", IsBound: true}
		l.Phase, _ = c.idleFor(trace.IdleWhileQueued)
		l.sayf("The host is not the limit. Some drivers leave a CUDA graph's kernels out of a trace, " +
			"and a card that another process shares looks the same.")
		a.enterCaptured(l, c.untracedNS(), 0)
	}
}

// tinyKernels counts their own time, and their part of the gaps between kernels that were already queued.
func tinyKernels(a *account) {
	c := a.captured
	// While the card waits for the host, quicker kernels would only make it wait longer.
	if c == nil || c.PerStep(c.TinyKernels.Count) < manyTinyKernels || c.idle[trace.IdleForHost] >= tolerance*c.stepNS {
		return
	}
	count, all := c.PerStep(c.TinyKernels.Count), c.PerStep(max(c.KernelCount, 1))
	gapsNS := (c.idle[trace.IdleWhileQueued] - c.untracedNS()) * count / all
	l := a.enterCaptured(&Loss{Cause: "tiny_kernels", IsBound: true}, c.PerStep(c.TinyKernels.TotalNS)+gapsNS, 0)
	l.sayf("A step has %s kernels, and %s of them run for under %s.",
		units.Rate(all), units.Rate(count), duration(model.TinyKernelNS))
}
