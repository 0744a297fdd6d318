package findings

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// deviceShare of a step is the least loss that a capture reports.
	deviceShare = 0.1
	// Under tinyCollectiveBytes, a collective's time is latency and not bandwidth.
	tinyCollectiveBytes, manyCollectives = 256 << 10, 20
	manyTinyKernels                      = 200
)

var starvedCards = ofCapture(func(c *capturedStep) *model.Finding {
	found := c.lost("input_bound", c.idle[trace.IdleForData], "Input-bound: waiting for batches costs")
	if found != nil {
		cause, advice := whyInputIsSlow(c.Hosts)
		found.Phase, found.Evidence = new("data"), "The card runs nothing for that long while the host fetches a batch."
		c.pointAtLoader(found, cause, advice)
	}
	return found
})

// pageable sums the copies to the card from pageable memory, and gives their part of the exposed copies in a step.
func (c *capturedStep) pageable() (sum model.Copy, exposedNS float64) {
	var allNS int64
	for _, copies := range c.Copies {
		allNS += copies.TotalNS
		if strings.Contains(copies.Name, "(Pageable ->") {
			sum.Count, sum.TotalNS, sum.Bytes = sum.Count+copies.Count, sum.TotalNS+copies.TotalNS, sum.Bytes+copies.Bytes
		}
	}
	return sum, c.PerStep(c.ExposedCopyNS) * float64(sum.TotalNS) / float64(max(allNS, 1))
}

var pageableCopies = ofCapture(func(c *capturedStep) *model.Finding {
	copies, exposedNS := c.pageable()
	found := c.lost("pageable_copies", c.idle[trace.IdleForPageableCopy]+exposedNS, "Copies from pageable memory cost")
	if found != nil {
		found.Phase, _ = c.idleFor(trace.IdleForPageableCopy)
		found.Evidence = fmt.Sprintf("A step has %s of them, %s in all. Each blocks the host until the card's queue is empty.",
			units.Rate(c.PerStep(copies.Count)), units.Size(int64(c.PerStep(copies.Bytes))))
		found.Advice = pinMemory
	}
	return found
})

var exposedCopies = ofCapture(func(c *capturedStep) *model.Finding {
	_, pageableNS := c.pageable()
	found := c.lost("exposed_copies", c.PerStep(c.ExposedCopyNS)-pageableNS, "Copies that no compute hides cost")
	at := slices.IndexFunc(c.Copies, func(copies model.Copy) bool { return !strings.Contains(copies.Name, "(Pageable ->") })
	if found == nil || at < 0 {
		return nil
	}
	found.Evidence = fmt.Sprintf("Most of that time is in %s, which moves %s a step.", c.Copies[at].Name, units.Size(int64(c.PerStep(c.Copies[at].Bytes))))
	found.Advice = "Copy less, or copy on a stream of its own while the card computes."
	return found
})

var drainingSyncs = ofCapture(func(c *capturedStep) *model.Finding {
	found := c.lost("too_many_syncs", c.idle[trace.IdleForSynchronize], "Synchronizes leave the card idle for")
	if found != nil {
		found.Phase, _ = c.idleFor(trace.IdleForSynchronize)
		found.Evidence = "After waiting for the card, the host has nothing queued, and the card idles most in " + *found.Phase + "."
		found.Advice = batchSyncs
		c.pointAtWaits(found)
	}
	return found
})

// slowLaunches tells a host that is always a little behind from one that stops launching.
var slowLaunches = ofCapture(func(c *capturedStep) *model.Finding {
	ns := c.idle[trace.IdleForHost]
	phase, longShare := c.idleFor(trace.IdleForHost)
	if longShare > 0.5 || c.PerStep(c.KernelCount) < manyLaunches {
		found := c.lost("host_bound", ns, "The card waits for the host for")
		if found != nil {
			found.Phase, found.Advice = phase, lookAtHost
			found.Evidence = fmt.Sprintf("Most of the idle time is in %s, and %s of it is in gaps of over a millisecond in which the host launches nothing.",
				*phase, percent(longShare))
			c.pointAtPhase(found)
		}
		return found
	}
	found := c.lost("launch_bound", ns, "Launch-bound: the card waits for launches for")
	if found != nil {
		found.Phase, found.Advice = phase, fewerLaunches
		found.Evidence = fmt.Sprintf("A step has %s kernels of %s on average, and the card is idle between them, mostly in %s.",
			units.Rate(c.PerStep(c.KernelCount)), duration(float64(c.ComputeNS)/float64(c.KernelCount)), *phase)
	}
	return found
})

// untracedNS is the time in long gaps before work that had already been launched. The trace cannot say what held the card.
func (c *capturedStep) untracedNS() float64 {
	_, longShare := c.idleFor(trace.IdleWhileQueued)
	return c.idle[trace.IdleWhileQueued] * longShare
}

var untracedWork = ofCapture(func(c *capturedStep) *model.Finding {
	found := c.lost("untraced_work", c.untracedNS(), "Work is queued, but none is seen to run, for")
	if found != nil {
		found.Phase, _ = c.idleFor(trace.IdleWhileQueued)
		found.Evidence = "The host is not the limit. Some drivers leave a CUDA graph's kernels out of a trace, " +
			"and a card that another process shares looks the same."
		found.Advice = "Look at a step with `nsys profile --cuda-graph-trace=node`, and for other processes in `nvidia-smi`."
	}
	return found
})

// tinyKernels counts their own time, and their part of the gaps between kernels that were already queued.
var tinyKernels = ofCapture(func(c *capturedStep) *model.Finding {
	count := c.PerStep(c.TinyKernels.Count)
	if count < manyTinyKernels || c.idle[trace.IdleForHost] >= deviceShare*c.stepNS {
		return nil
	}
	shortGapsNS := (c.idle[trace.IdleWhileQueued] - c.untracedNS()) * count / c.PerStep(c.KernelCount)
	found := c.lost("tiny_kernels", c.PerStep(c.TinyKernels.TotalNS)+shortGapsNS, "Tiny kernels and the gaps between them cost")
	if found != nil {
		found.Evidence = fmt.Sprintf("A step has %s kernels, and %s of them run for under %s.",
			units.Rate(c.PerStep(c.KernelCount)), units.Rate(count), duration(model.TinyKernelNS))
		found.Advice = "Fuse them with torch.compile, and give the optimizer fused=True or foreach=True."
	}
	return found
})
