package findings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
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
	waited := e.usualPhaseNS("data")
	cost := min(e.exposedNS("data", waited), e.idleNS())
	if !e.matters(cost, inputShare) || e.straggler != nil && *e.straggler.Phase == "data" {
		return nil
	}
	if e.Sources["marks"] == trace.JAXMarks && e.Context["loader.num_workers"] == "" {
		return betweenCalls(e, cost)
	}
	found := e.costing("input_bound", cost, "Input-bound: waiting for batches costs")
	found.Phase, found.Evidence = new("data"), "The data phase takes "+duration(waited)+" a step"
	if median := float64(e.Steps.Phases["data"].P50NS); median < waited/4 {
		found.Evidence += " on average, in bursts: the usual step waits " + duration(median)
	}
	if e.busy != nil {
		found.Evidence += ", and the cards are " + percent(*e.busy) + " busy"
	} else if len(e.Calls) > 0 || len(e.working) > 0 {
		found.Evidence += ", though a card may be running earlier kernels for some of that time"
	}
	cause, advice := whyInputIsSlow(e.Hosts)
	found.Evidence += "."
	e.pointAtLoader(found, cause, advice)
	return found
}

// betweenCalls is inputBound for a JAX loop, whose data phase is all that the host does between calls.
func betweenCalls(e *evidence, cost float64) *model.Finding {
	// The device may be working all through that. The hook has looked, or else the cards' figures have set the cost.
	if e.Context["jax.device_waits"] != "true" && e.busy == nil {
		return nil
	}
	if c := e.culpritAmong(profile.InPhase(e.Profile, "data")); c != nil && c.Call != nil && c.Call.In("flax/", "optax/") {
		found := e.costing("host_bound", cost, "Host-bound: Python around each jitted call costs")
		found.Phase, found.Where = new("data"), &c.Frame
		found.Evidence = fmt.Sprintf("The device finishes first. %v takes %s a step, and %s.", c.Frame, duration(c.NS), doing(c.Place))
		found.Advice = "Give each call more work, with a larger batch, or jit a function of plain arrays."
		return found
	}
	found := e.costing("input_bound", cost, "Input-bound: the host's work between steps costs")
	found.Phase, found.Evidence = new("data"), "That is making the batch, and anything else that the loop does between its jitted calls."
	found.Advice = "Make batches ahead of time in a thread, and read results less often, so that the device works meanwhile."
	e.pointAtPhase(found)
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
		return "The job's CPUs and I/O were not measured.", moreWorkers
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
			sharedCPUs
	}
	return "CPUs are free (" + cpus + ") and no disk is seen to stall, so the workers are too few or wait on the network.", moreWorkers
}

const (
	moreCPUs      = "Ask for more CPUs (--cpus-per-task), or decode and augment ahead of time."
	sharedCPUs    = "See what else runs there with `top`, or ask for CPUs that the job need not share."
	moreWorkers   = "Raise the DataLoader's num_workers."
	batchSyncs    = `Find the .item(), .cpu() and print calls with torch.cuda.set_sync_debug_mode("warn"), and batch them.`
	fewerLaunches = `Try torch.compile(mode="reduce-overhead") for fewer launches, or a larger batch for longer kernels.`
	lookAtHost    = "See the flame graph of that phase in --format html, or time a suspect with --range."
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
	e.pointAtWaits(found)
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
		found = e.costing("too_many_syncs", idle, "Too many synchronizes: the cards are idle for")
		found.Evidence = fmt.Sprintf("%s, and each of a step's %.0f synchronizes empties their queue.", busy, syncs)
		found.Advice = batchSyncs
		e.pointAtWaits(found)
	case !e.matters(min(idle, e.stepNS-waiting), hostShare):
	case launches >= manyLaunches && waiting < e.stepNS/10 && 2*e.inPythonNS() < idle:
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
		e.pointAtPhase(found)
	}
	return found
}

func commBound(e *evidence) *model.Finding {
	comm := cmp.Or(e.Steps.DevicePhases["comm"], e.Steps.Phases["comm"])
	if comm == nil || e.straggler != nil || e.captured != nil {
		return nil
	}
	// The median too, since ranks wait whenever one of them saves or evaluates.
	id, cost := "comm_bound", min(e.Steps.PhaseNS("comm"), float64(comm.P50NS), e.idleNS())
	// A card counts as busy while it waits for a collective.
	if e.Steps.DevicePhases["comm"] != nil {
		id, cost = "exposed_comm", min(e.Steps.LeadingPhaseNS("comm"), float64(comm.P50NS))
	}
	if !e.matters(cost, commShare) {
		return nil
	}
	found := e.costing(id, cost, "Waiting on communication costs")
	found.Phase = new("comm")
	found.Evidence = fmt.Sprintf("The ranks block on collectives for %s a step at p50", duration(float64(comm.P50NS)))
	if !allWereCompared(e.Report) {
		found.Evidence += ". Not all of them could be compared, so they may be waiting for one that is slow."
		found.Advice = "Record every rank, to tell slow communication from a straggler."
		return found
	}
	found.Evidence += ", and no one rank is behind."
	found.Advice = "Accumulate gradients under no_sync(), so that they are exchanged less often."
	return found
}
