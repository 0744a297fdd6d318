package findings

import (
	"fmt"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	// A job is starved if it queues for starvedPct of the time in which it could run, and could use leastWanted CPUs.
	starvedPct, leastWanted = 50, 0.7
	// Its own threads crowd it if it uses ownCrowding of its CPUs. With threadsPerCPU, it would be starved even if it had them all.
	ownCrowding, threadsPerCPU = 0.75, 2
	quotaPct                   = 25
)

// cpuStarved names the node that is worst off, since ranks wait for the slowest.
func cpuStarved(e *evidence) *model.Finding {
	var worst *model.Host
	for i, h := range e.Hosts {
		if h.Window == model.Steady && h.RunQueueWaitPct != nil && h.CPUsUsed != nil && h.CPUsAllowed != nil &&
			(worst == nil || *h.RunQueueWaitPct > *worst.RunQueueWaitPct) {
			worst = &e.Hosts[i]
		}
	}
	if worst == nil || *worst.RunQueueWaitPct < starvedPct {
		return nil
	}
	queued, used, allowed := *worst.RunQueueWaitPct/100, *worst.CPUsUsed, *worst.CPUsAllowed
	wanted := used / max(1-queued, 0.01)
	// A loader's workers that queue cost only as much as the wait for data, which has a finding of its own.
	cost := min(queued*(e.stepNS-e.Steps.PhaseNS("data")-e.Steps.PhaseNS("gpu_wait")-e.Steps.PhaseNS("comm")), e.idleNS())
	if input := inputBound(e); wanted < leastWanted || !e.matters(cost, hostShare) || input != nil && float64(*input.StepCostNS) > cost {
		return nil
	}
	found := e.costing("cpu_starved", cost, "The job waits for CPUs, which costs up to")
	found.Host = &worst.Host
	found.Evidence = fmt.Sprintf("On %s its threads queue %s of the time: on average %s threads want to run, and they get %s of %.4g CPUs.",
		worst.Host, percent(queued), units.ThreeDigits(wanted), units.ThreeDigits(used), allowed)
	const otherWork = " Other work on the node takes the rest of those CPUs."
	isAlone := used >= ownCrowding*allowed
	switch {
	case ptr.Deref(worst.CPUThrottledPct, 0) >= quotaPct:
		found.Evidence += " Its cgroup's quota holds it back " + units.Percent(*worst.CPUThrottledPct) + " of the time."
		found.Advice = "Raise the CPU limit, or set OMP_NUM_THREADS and num_workers to fit it."
	case isAlone || wanted >= threadsPerCPU*allowed:
		if !isAlone {
			found.Evidence += otherWork
		}
		if threads := e.Context["torch.threads"]; threads != "" {
			found.Evidence += " PyTorch's number of threads in each process is " + threads + "."
		}
		found.Advice = "The job has more threads than CPUs. Set OMP_NUM_THREADS to one rank's CPUs minus its loader's workers, or ask for more CPUs."
	default:
		found.Evidence += otherWork
		found.Advice = sharedCPUs
	}
	return found
}
