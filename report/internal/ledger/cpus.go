package ledger

import (
	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// Why a job waits for CPUs, beside SharedCPUs.
const (
	Quota       Reason = "quota"
	ManyThreads Reason = "many threads"
)

const (
	// A job is starved if it queues for starvedPct of the time in which it could run, and could use leastWanted CPUs.
	starvedPct, leastWanted = 50, 0.7
	// Its own threads crowd it if it uses ownCrowding of its CPUs. With threadsPerCPU, it would be starved even if it
	// had them all.
	ownCrowding, threadsPerCPU = 0.75, 2
	quotaPct                   = 25
)

// crowdedCPUs names the node that is worst off, since ranks wait for the slowest.
func crowdedCPUs(a *account) {
	var worst *model.Host
	for i, h := range a.Hosts {
		if h.Window == model.Steady && h.RunQueueWaitPct != nil && h.CPUsUsed != nil && h.CPUsAllowed != nil &&
			(worst == nil || *h.RunQueueWaitPct > *worst.RunQueueWaitPct) {
			worst = &a.Hosts[i]
		}
	}
	if worst == nil || *worst.RunQueueWaitPct < starvedPct {
		return
	}
	queued, used, allowed := *worst.RunQueueWaitPct/100, *worst.CPUsUsed, *worst.CPUsAllowed
	wanted, ns := used/max(1-queued, 0.01), min(queued*lo.SumBy(hostWork, a.onHostNS), a.idleNS)
	// Where the wait for data is longer, it is the loader's workers that queue.
	if wanted < leastWanted || a.lost("input_bound") > ns {
		return
	}
	l := &Loss{Cause: "cpu_starved", Host: worst.Host, Reason: SharedCPUs, IsBound: true}
	a.enter(l, a.drawHostWork(ns))
	l.sayf("On %s its threads queue %s of the time: on average %s threads want to run, and they get %s of %.4g CPUs.",
		worst.Host, percent(queued), units.ThreeDigits(wanted), units.ThreeDigits(used), allowed)
	if ptr.Deref(worst.CPUThrottledPct, 0) >= quotaPct {
		l.Reason = Quota
		l.sayf("Its cgroup's quota holds it back %s of the time.", units.Percent(*worst.CPUThrottledPct))
		return
	}
	isAlone := used >= ownCrowding*allowed
	if !isAlone {
		l.sayf("Other work on the node takes the rest of those CPUs.")
	}
	if isAlone || wanted >= threadsPerCPU*allowed {
		l.Reason = ManyThreads
		if threads := a.Context["torch.threads"]; threads != "" {
			l.sayf("PyTorch's number of threads in each process is %s.", threads)
		}
	}
}
