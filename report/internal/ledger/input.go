package ledger

import (
	"fmt"
	"math"
	"strconv"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Why batches are late. With no reason, too few are made at a time.
const (
	NoWorkers  Reason = "no workers"
	FewCPUs    Reason = "few CPUs"
	SharedCPUs Reason = "shared CPUs"
	SlowDisk   Reason = "slow disk"
	Prefetched Reason = "prefetched"
	// BetweenCalls is for a JAX loop, whose data phase is all that the host does between its jitted calls.
	BetweenCalls Reason = "between calls"
)

const (
	// Loading lacks CPU if the job queues for it, or uses nearly all that it may.
	queueingPct, fullCPUs = 25, 0.9
	ioStallPct            = 10
	mostWorkers           = 64
)

// input counts the wait for data only as far as the cards were idle, since the host runs ahead of them.
func input(a *account) {
	l := &Loss{Cause: "input_bound", Phase: "data"}
	// A loader's lead can hide its cost from a few steps, and then the whole run knows better.
	if c := a.captured; c != nil && (a.Job.Imported || c.isTypical && c.idle[trace.IdleForData] >= tolerance*c.stepNS) {
		l.sayf("The card runs nothing for that long while the host fetches a batch.")
		ns := min(c.idle[trace.IdleForData], a.idleNS/c.weight)
		a.explainInput(a.enterCaptured(l, ns, ns))
		return
	}
	data := a.Steps.Phases["data"]
	if data == nil || a.Steps.Basis == nil {
		return
	}
	// Stalls, the starts of epochs and a straggler own some of the phase.
	waitedNS := a.Steps.PhaseNS("data") - max(a.Steps.LeadingPhaseNS("data")-a.left["data"], 0)
	if a.Sources["marks"] == trace.JAXMarks && !a.job.Has(DataLoader) {
		betweenCalls(a, l, waitedNS)
		return
	}
	if a.Steps.DevicePhases != nil {
		// The GPU's clock shows just how long the card waited.
		l.hostNS = waitedNS
		a.enter(l, a.drawIdle(waitedNS, "data"))
	} else {
		a.enterHostTime(l, waitedNS, "data")
	}
	l.Evidence = "The data phase takes " + duration(waitedNS) + " a step"
	if median := float64(data.P50NS); median < waitedNS/4 {
		l.Evidence += " on average, in bursts: the usual step waits " + duration(median)
	}
	if a.steadyBusy != nil {
		l.Evidence += ", and the cards are " + percent(*a.steadyBusy) + " busy"
	} else if a.hasDevice && a.Steps.DevicePhases == nil {
		l.Evidence += ", though a card may be running earlier kernels for some of that time"
	}
	l.Evidence += "."
	a.explainInput(l)
}

func betweenCalls(a *account, l *Loss, hostNS float64) {
	if !a.deviceWaits(hostNS) && a.BusyPct() == nil {
		return
	}
	l.Reason = BetweenCalls
	a.enterHostTime(l, hostNS, "data")
	// A loop that waits for each step's result hides nothing.
	l.IsBound = *a.Steps.Basis != model.EachStep
	if c := a.culpritAmong(profile.InPhase(a.samples, "data")); c != nil && c.Call != nil && c.Call.In("flax/", "optax/") {
		l.Cause, l.Where = "host_bound", &c.Frame
		l.sayf("The device finishes first. %v takes %s a step, and %s.", c.Frame, duration(c.NS), c.Doing())
		return
	}
	l.sayf("That is making the batch, and anything else that the loop does between its jitted calls.")
	a.pointAtPhase(l)
}

// deviceWaits is false if JAX's device may be working all through the host's time between calls. The hook has looked,
// unless the job marks its own data phase.
func (a *account) deviceWaits(hostNS float64) bool {
	if seen := a.Context["jax.device_waits"]; seen != "" {
		return seen == "true"
	}
	switch *a.Steps.Basis {
	case model.OnDevice:
		return a.Steps.LagNS() < hostNS/2
	case model.BetweenSynchronizes:
		return a.Steps.PhaseNS("gpu_wait") < tolerance*a.meanNS
	}
	return *a.Steps.Basis == model.EachStep
}

// loaderWorkers is known where the Python hook saw the DataLoader.
func (a *account) loaderWorkers() (workers int, isKnown bool) {
	workers, err := strconv.Atoi(a.Context["loader.num_workers"])
	return max(workers, 0), err == nil && a.job.Has(DataLoader)
}

// explainInput names what makes the batches, and sets that and the loader's settings against the node's figures.
func (a *account) explainInput(l *Loss) {
	var why string
	l.Reason, why = a.whyInputIsSlow()
	c := a.culpritAmong(a.recurring(profile.InPhase(a.samples, "data")))
	// Code that mostly waits would be no quicker with more CPUs.
	if c != nil && (l.Reason == "" || l.Reason != SlowDisk && c.Waits()) {
		l.Reason, why = "", ""
	}
	if workers, isKnown := a.loaderWorkers(); isKnown && workers == 0 {
		l.Reason, why = NoWorkers, "The DataLoader has no workers."
	} else if isKnown && l.Reason == "" {
		why = "The DataLoader has " + units.Counted(workers, "worker") + "."
	}
	if c != nil {
		who := "The training thread spends"
		if c.InWorkers {
			who = "The loader's workers spend"
		}
		l.Where = &c.Frame
		l.sayf("%s %s a step in %v, which %s.", who, duration(c.NS), c.Frame, c.Doing())
	}
	if why != "" {
		l.sayf("%s", why)
	}
	// The whole gain takes batches that come as fast as the fixed step uses them.
	workers, isKnown := a.loaderWorkers()
	makingNS := lo.Ternary(workers > 0, float64(workers)*a.meanNS, l.hostNS)
	if n := math.Ceil(makingNS / max(a.meanNS-l.MeanNS, 1)); n > 1 && n <= mostWorkers && (isKnown || !a.job.Has(DataLoader)) {
		l.sayf("To keep up, about %.0f batches must be made at a time.", n)
	}
}

func (a *account) whyInputIsSlow() (_ Reason, why string) {
	mean := func(figure func(model.Host) *float64) float64 { return ptr.Deref(stats.MeanOf(a.Hosts, figure), -1) }
	used := mean(func(h model.Host) *float64 { return h.CPUsUsed })
	allowed := mean(func(h model.Host) *float64 { return h.CPUsAllowed })
	queued := mean(func(h model.Host) *float64 { return h.RunQueueWaitPct })
	stalled := mean(func(h model.Host) *float64 { return h.NodeIOStallPct })
	read := mean(func(h model.Host) *float64 { return stats.Float(h.DiskReadBytesPerS) })
	nodeBusy := mean(func(h model.Host) *float64 { return h.NodeCPUPct })
	cpus := fmt.Sprintf("the job uses %s of %.4g CPUs", units.ThreeDigits(used), allowed)
	lack, wait, rest := "Loading lacks", "Loading waits", "it is slow by itself or waits on the network"
	if a.job.Has(DataLoader) {
		lack, wait, rest = "The workers lack", "The workers wait", "the workers are too few or wait on the network"
	}
	switch isFull := nodeBusy >= 100*fullCPUs; {
	case used < 0 || allowed <= 0:
		return "", "The job's CPUs and I/O were not measured."
	// A job that hardly runs may queue for much of that little.
	case queued >= queueingPct && used >= 0.3:
		return FewCPUs, fmt.Sprintf("%s CPU: %s, and queues for them %s of the time.", lack, cpus, units.Percent(queued))
	case used >= fullCPUs*allowed:
		return FewCPUs, fmt.Sprintf("%s CPU: %s.", lack, cpus)
	case stalled >= ioStallPct && read > 0:
		return SlowDisk, fmt.Sprintf("%s on I/O: the node stalls on it %s of the time, while the job reads %s/s.",
			wait, units.Percent(stalled), units.Size(int64(read)))
	case isFull && queued >= queueingPct:
		return SharedCPUs, fmt.Sprintf(
			"%s CPU: other work keeps the node %s busy, and the job queues behind it %s of the time.",
			lack, units.Percent(nodeBusy), units.Percent(queued))
	case isFull:
		return "", fmt.Sprintf("The node is %s busy, but the job seldom queues and no disk is seen to stall, so %s.",
			units.Percent(nodeBusy), rest)
	}
	return "", fmt.Sprintf("CPUs are free (%s) and no disk is seen to stall, so %s.", cpus, rest)
}
