package findings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	inputShare, hostShare, syncShare, commShare = 0.15, 0.30, 0.15, 0.25
	manySynchronizes, manyLaunches              = 10, 50
	// Workers lack CPU if they queue for it, or use nearly all that they may.
	queueingPct, fullCPUs = 25, 0.9
	ioStallPct            = 10
)

// inputBound counts the wait for data only as far as the cards were idle, since the host runs ahead of them.
func inputBound(e *evidence) *model.Finding {
	// A loader's lead can hide its cost from a few steps, and then the whole run knows better.
	isTypical := e.captured != nil && e.captured.stepNS >= (1-deviceShare)*e.stepNS
	if found := starvedCards(e); found != nil && isTypical || e.captured != nil && e.Job.Imported {
		return found
	}
	waited := e.Steps.PhaseNS("data")
	cost := min(waited, e.idleNS())
	if !e.matters(cost, inputShare) || e.straggler != nil && *e.straggler.Phase == "data" {
		return nil
	}
	found := e.costing("input_bound", cost, "Input-bound: waiting for batches costs")
	found.Phase, found.Evidence = new("data"), "The data phase takes "+duration(waited)+" a step"
	if e.busy != nil {
		found.Evidence += ", and the cards are " + percent(*e.busy) + " busy"
	} else if len(e.Calls) > 0 || len(e.working) > 0 {
		found.Evidence += ", though a card may be working through some of it"
	}
	cause, advice := whyInputIsSlow(e.Hosts)
	found.Evidence, found.Advice = found.Evidence+". "+cause, advice
	return found
}

func whyInputIsSlow(hosts []model.Host) (cause, advice string) {
	mean := func(figure func(model.Host) *float64) float64 {
		return ptr.Deref(stats.MeanOf(hosts, figure), -1)
	}
	used := mean(func(h model.Host) *float64 { return h.CPUsUsed })
	allowed := mean(func(h model.Host) *float64 { return h.CPUsAllowed })
	queued := mean(func(h model.Host) *float64 { return h.RunQueueWaitPct })
	stalled := mean(func(h model.Host) *float64 { return h.NodeIOStallPct })
	read := mean(func(h model.Host) *float64 { return stats.Float(h.DiskReadBytesPerS) })
	nodeBusy := mean(func(h model.Host) *float64 { return h.NodeCPUPct })
	cpus := fmt.Sprintf("the job uses %s of %.4g CPUs", units.ThreeDigits(used), allowed)
	switch {
	case used < 0 || allowed <= 0:
		return "The job's CPUs and I/O were not measured.", "Raise the DataLoader's num_workers."
	// A job that hardly runs may queue for much of that little.
	case queued >= queueingPct && used >= 0.3:
		return fmt.Sprintf("The workers lack CPU: %s, and queues for them %s of the time.", cpus, units.Percent(queued)), moreCPUs
	case used >= fullCPUs*allowed:
		return "The workers lack CPU: " + cpus + ".", moreCPUs
	case stalled >= ioStallPct && read > 0:
		return fmt.Sprintf("The workers wait on I/O: the node stalls on it %s of the time, while the job reads %s/s.",
				units.Percent(stalled), units.Size(int64(read))),
			"Copy the data to a faster local disk, or pack it into large files that are read in order."
	case queued >= queueingPct && nodeBusy >= 100*fullCPUs:
		return fmt.Sprintf(
				"The workers lack CPU: other work keeps the node %s busy, and the job queues behind it %s of the time.",
				units.Percent(nodeBusy), units.Percent(queued)),
			"See what else runs there with `top`, or ask for CPUs that the job need not share."
	}
	return "CPUs are free (" + cpus + ") and no disk is seen to stall, so the workers are too few or wait on the network.", "Raise the DataLoader's num_workers."
}

const (
	moreCPUs      = "Ask for more CPUs (--cpus-per-task), or decode and augment ahead of time."
	batchSyncs    = `Find the .item(), .cpu() and print calls with torch.cuda.set_sync_debug_mode("warn"), and batch them.`
	fewerLaunches = `Try torch.compile(mode="reduce-overhead") for fewer launches, or a larger batch for longer kernels.`
	lookAtHost    = "See what the host does there with `py-spy top`, or mark a suspect with --phase."
	pinMemory     = "Give the DataLoader pin_memory=True, copy with non_blocking=True, and make small tensors on the card."
)

// blockingCopies is a guess. A copy from pageable memory also waits for the card's backlog, which costs nothing while the card is busy.
func blockingCopies(e *evidence) *model.Finding {
	var blocked float64
	for _, call := range e.Calls {
		if strings.HasPrefix(call.API, "cuMemcpyHtoDAsync") {
			blocked += float64(ptr.Deref(call.StepNS, 0))
		}
	}
	cost := min(blocked, e.Steps.PhaseNS("gpu_wait"), e.idleNS()-e.Steps.PhaseNS("data")-e.Steps.PhaseNS("checkpoint"))
	if !e.steadyCards || e.straggler != nil || e.captured != nil || !e.matters(cost, deviceShare) {
		return nil
	}
	found := e.costing("pageable_copies", cost, "Copies that block the host cost up to")
	found.Evidence = fmt.Sprintf("Copies to the card block for %s a step, as only those from pageable memory do, and the cards are %s busy.",
		duration(blocked), percent(*e.busy))
	found.Advice = pinMemory
	return found
}

// hostBound explains idle time that neither data nor saving does. Slow launches on a working card are only back-pressure.
func hostBound(e *evidence) *model.Finding {
	if !e.steadyCards || e.straggler != nil || e.captured != nil || blockingCopies(e) != nil {
		return nil
	}
	idle := e.idleNS() - e.Steps.PhaseNS("data") - e.Steps.PhaseNS("checkpoint") - e.Steps.PhaseNS("comm")
	syncs, launches, busy := e.callsPerStep("sync"), e.callsPerStep("launch"), "The cards are "+percent(*e.busy)+" busy"
	// While the host waits for a card, it is not what holds the card up.
	waiting := e.Steps.PhaseNS("gpu_wait")
	var found *model.Finding
	switch {
	case syncs >= manySynchronizes && e.matters(idle, syncShare):
		found = e.costing("too_many_syncs", idle, "Too many synchronizes: the cards run dry for")
		found.Evidence = fmt.Sprintf("%s, and each of a step's %.0f synchronizes empties their queue.", busy, syncs)
		found.Advice = batchSyncs
	case !e.matters(min(idle, e.stepNS-waiting), hostShare):
	case launches >= manyLaunches && waiting < e.stepNS/10:
		found = e.costing("launch_bound", idle, "Launch-bound: the cards wait for kernels for")
		found.Evidence = fmt.Sprintf("%s, while the host makes %s launches a step and seldom waits for them.",
			busy, units.Rough(int64(launches)))
		found.Advice = fewerLaunches
	default:
		phase := slices.MaxFunc([]string{"forward", "backward", "optimizer", "other"},
			func(a, b string) int { return cmp.Compare(e.Steps.PhaseNS(a), e.Steps.PhaseNS(b)) })
		found = e.costing("host_bound", min(idle, e.stepNS-waiting), "The cards wait for the host for")
		found.Phase = &phase
		found.Evidence = fmt.Sprintf("%s. The host's longest phase is %s, at %s.", busy, phase, duration(e.Steps.PhaseNS(phase)))
		found.Advice = lookAtHost
	}
	return found
}

func commBound(e *evidence) *model.Finding {
	comm := e.Steps.Phases["comm"]
	if comm == nil || e.straggler != nil || e.captured != nil {
		return nil
	}
	// The median too, since ranks wait whenever one of them saves or evaluates.
	cost := min(e.Steps.PhaseNS("comm"), float64(comm.P50NS), e.idleNS())
	if !e.matters(cost, commShare) {
		return nil
	}
	found := e.costing("comm_bound", cost, "Waiting on communication costs")
	found.Phase = new("comm")
	found.Evidence = fmt.Sprintf("The ranks block on collectives for %s a step at p50, and no one rank is behind.",
		duration(float64(comm.P50NS)))
	found.Advice = "Accumulate gradients under no_sync(), so that they are exchanged less often."
	return found
}
