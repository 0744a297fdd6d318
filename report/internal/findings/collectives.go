package findings

import (
	"cmp"
	"fmt"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var exposedComm = ofCapture(func(c *capturedStep) *model.Finding {
	found := c.lost("exposed_comm", c.exposedCommNS, "Communication that no compute hides costs")
	if found == nil || len(c.Collectives) == 0 {
		return nil
	}
	found.Phase = new("comm")
	longest, tiny := c.Collectives[0], c.tinyCollectives()
	found.Evidence = fmt.Sprintf("NCCL runs for %s a step, and compute hides %s of that. Most of the time is in %s.",
		duration(c.PerStep(c.CommNS)), percent(1-float64(c.ExposedCommNS)/float64(c.CommNS)), longest.Op)
	switch {
	case c.MostlySends() && longest.Op != "send_recv":
		found.Advice = "If these are a pipeline's stages, balance them, or give a step more micro-batches."
	case c.PerStep(tiny.Count) >= manyCollectives && 2*tiny.TotalNS >= c.ClassesNS[trace.CommunicationClass]:
		found.Evidence = fmt.Sprintf("A step has %.0f tiny collectives, each under %s, and they take %s.",
			c.PerStep(tiny.Count), units.Size(tinyCollectiveBytes), duration(c.PerStep(tiny.TotalNS)))
		found.Advice = "Combine them: reduce one flat tensor rather than many, and look for SyncBatchNorm or metrics that reduce."
	case 2*ptr.Deref(longest.WaitNS, 0) > longest.TotalNS:
		found.Evidence += fmt.Sprintf(" Ranks spend %s of that collective's time waiting for each other.", percent(float64(*longest.WaitNS)/float64(longest.TotalNS)))
		found.Advice = "Even out the ranks' work in each step, as by batching inputs of similar length. A faster network would gain little."
	default:
		found.Advice = cmp.Or(overlapAdvice[longest.Op], "Start it with async_op=True and compute meanwhile, or give each card more work a step.")
	}
	if len(c.Ranks) == 1 {
		found.Evidence += " Only one rank was captured, so that time includes its wait for the others."
	}
	if c.untracedNS() >= deviceShare*c.stepNS {
		found.Evidence += " Kernels that the trace lacks may hide more."
	}
	return found
})

var overlapAdvice = map[string]string{
	"all_reduce":     "Give each card more work for each exchange, with a larger batch or no_sync(), or exchange in bf16.",
	"all_gather":     shardLess,
	"reduce_scatter": shardLess,
}

const shardLess = "Give each card a larger batch, prefetch the next layer's shards, or shard over fewer ranks."

func (c *capturedStep) tinyCollectives() (tiny model.Tally) {
	for _, collective := range c.Collectives {
		for _, size := range collective.Sizes {
			if ptr.Deref(size.BytesEach, tinyCollectiveBytes) < tinyCollectiveBytes {
				tiny.Count, tiny.TotalNS = tiny.Count+size.Count, tiny.TotalNS+size.TotalNS
			}
		}
	}
	return tiny
}

// lastInCollectives names a straggler from a capture: the rank whose card is late by as much as the others wait.
func lastInCollectives(r *model.Report) *model.Finding {
	if r.Device == nil || r.Device.LastRank == nil || isPipeline(r) || isTruncated(r) {
		return nil
	}
	last, stepNS := r.Device.LastRank, r.Device.PerStep(r.Device.SpanNS)
	costNS := float64(min(last.WaitNS, max(last.ExtraComputeNS, 0)+max(last.ExtraIdleNS, 0)))
	if costNS < deviceShare*stepNS {
		return nil
	}
	slow := model.Rank{Rank: &last.Rank, Host: last.Host, Steps: r.Steps.Count, Warmup: r.Steps.Warmup}
	waiting := fmt.Sprintf("The other ranks spend %s a step longer in NCCL. ", duration(float64(last.WaitNS)))
	if last.ExtraIdleNS > last.ExtraComputeNS && last.IdlePhase != nil {
		found := blame(slow, *last.IdlePhase, &costNS, stepNS)
		found.Evidence = waiting + fmt.Sprintf("Its card is idle for %s longer, most of that in %s.", duration(float64(last.ExtraIdleNS)), *last.IdlePhase)
		found.Advice = cmp.Or(phaseAdvice[*last.IdlePhase], phaseAdvice["other"])
		return found
	}
	found := blame(slow, "gpu_wait", &costNS, stepNS)
	found.Evidence = waiting + fmt.Sprintf("Its card computes for %s longer.", duration(float64(last.ExtraComputeNS)))
	if last.Kernel != nil {
		found.Evidence += fmt.Sprintf(" %s takes %s on that card, and %s on the others.",
			units.ShortKernel(*last.Kernel, 60), duration(float64(*last.KernelNS)), duration(float64(*last.OthersKernelNS)))
	}
	found.Advice = "Check for longer inputs on that rank. If they are alike, check its card's clock and cooling."
	return found
}
