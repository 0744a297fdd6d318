package findings

import (
	"cmp"
	"fmt"
	"slices"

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

const moreCPUs = "Ask for more CPUs (--cpus-per-task), or decode and augment ahead of time."

// hostBound explains idle time that neither data nor saving does. Slow launches on a working card are only back-pressure.
func hostBound(e *evidence) *model.Finding {
	if !e.steadyCards || e.straggler != nil {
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
		found.Advice = `Find the .item(), .cpu() and print calls with torch.cuda.set_sync_debug_mode("warn"), and batch them.`
	case !e.matters(min(idle, e.stepNS-waiting), hostShare):
	case launches >= manyLaunches && waiting < e.stepNS/10:
		found = e.costing("launch_bound", idle, "Launch-bound: the cards wait for kernels for")
		found.Evidence = fmt.Sprintf("%s, while the host makes %s launches a step and seldom waits for them.",
			busy, units.Rough(int64(launches)))
		found.Advice = `Try torch.compile(mode="reduce-overhead") for fewer launches, or a larger batch for longer kernels.`
	default:
		phase := slices.MaxFunc([]string{"forward", "backward", "optimizer", "other"},
			func(a, b string) int { return cmp.Compare(e.Steps.PhaseNS(a), e.Steps.PhaseNS(b)) })
		found = e.costing("host_bound", min(idle, e.stepNS-waiting), "The cards wait for the host for")
		found.Phase = &phase
		found.Evidence = fmt.Sprintf("%s. The host's longest phase is %s, at %s.", busy, phase, duration(e.Steps.PhaseNS(phase)))
		found.Advice = "See what the host does there with `py-spy top`, or mark a suspect with --phase."
	}
	return found
}

func commBound(e *evidence) *model.Finding {
	comm := e.Steps.Phases["comm"]
	if comm == nil || e.straggler != nil {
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
