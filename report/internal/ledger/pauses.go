package ledger

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// Why steps pause.
const (
	// Restarted and SlowStart are for an epoch. With no reason, the loader's settings are not known.
	Restarted Reason = "workers restart"
	SlowStart Reason = "slow start"
	// Periodic is for stalls that keep time.
	Periodic Reason = "periodic"
)

// checkpoints goes by the rank that saves longest, since the others wait for it.
func checkpoints(a *account) {
	l := &Loss{Cause: "checkpoint_stalls", Phase: "checkpoint", IsChance: true}
	longestNS := a.left["checkpoint"]
	for _, ranks := range a.groups() {
		for _, rank := range inLockStep(ranks) {
			ns, _ := rank.LeadingMeanNS("checkpoint")
			longestNS = max(longestNS, ns*a.weightOf(ranks))
		}
	}
	a.enter(l, a.drawIdle(longestNS, append([]string{"checkpoint"}, peerWaits...)...))
	// To the ranks that wait, a long save looks like a stall.
	for _, wait := range peerWaits {
		a.stalled[wait] = max(a.stalled[wait]-l.MeanNS, 0)
	}
	// Any job must save once. Saves between steps count too, so the finding goes by the run's time.
	if a.Time == nil || a.Time.Saves.Count < 2 {
		return
	}
	saves := a.Time.Saves
	l.IsChance, l.RunNS, l.Share = false, saves.NS, saves.NS/saves.OfNS
	l.sayf("There were %s in %s, of %s on average.",
		units.Counted(saves.Count, "save"), units.Counted(a.Steps.Count, "step"), duration(saves.NS/float64(saves.Count)))
	if len(a.Ranks) > 1 {
		l.sayf("These figures are from the rank that saves longest, and the others wait for it.")
	}
}

func epochStarts(a *account) {
	epochs := a.Steps.Epochs
	if epochs.Count < 2 {
		return
	}
	l := &Loss{Cause: "epoch_stalls", Phase: "data", Detail: " of " + duration(epochs.ExcessNS) + " in data"}
	hostNS := epochs.Share * epochs.ExcessNS
	a.enterHostTime(l, hostNS, "data")
	l.sayf("The stall was seen in %.0f epochs. Other steps wait %s for data.",
		epochs.Count, duration(max(a.Steps.PhaseNS("data")-hostNS-a.stalled["data"], 0)))
	a.pointAtSlowSteps(l)
	switch workers, isKnown := a.loaderWorkers(); {
	case !isKnown:
	case workers > 0 && a.Context["loader.persistent_workers"] != "true":
		l.Reason = Restarted
		l.sayf("The loader starts its %s again for each epoch.", units.Counted(workers, "worker"))
	default:
		l.Reason = SlowStart
	}
}

// stalls has the few very long steps that no recurring cost accounts for.
func stalls(a *account) {
	all := a.Steps.Stalls
	if len(all) == 0 {
		return
	}
	longest := all[0]
	l := &Loss{Cause: "stall", Phase: longest.Phase, OfNS: a.meanNS}
	// A process that does not wait for the others has its stall to itself, so it is less of the mean.
	mostNS, drawnNS := a.meanNS-float64(a.Steps.Duration.P50NS), 0.0
	for _, phase := range model.PhaseNames {
		ns := min(a.stalled[phase], mostNS-drawnNS)
		// The other ranks' waits are in the mean too.
		ownNS := a.drawIdle(ns/float64(a.WorldSize()), phase)
		drawnNS += ownNS + a.drawIdle(ns-ownNS, a.waitsFor(phase)...)
	}
	a.enter(l, drawnNS)
	l.RunNS = drawnNS * a.steadySteps()
	// A hang that ended is told as that.
	l.IsChance = l.RunNS < float64(time.Second) || a.Hang != nil

	steps := lo.Map(all, func(stall model.Stall, _ int) int64 { return stall.Step })
	slices.Sort(steps)
	phase := model.PhaseInWords(longest.Phase)
	l.Subject = fmt.Sprintf("One stall of %s in %s, at step %d", units.Duration(longest.ExcessNS), phase, longest.Step)
	if len(all) > 1 {
		l.Subject = fmt.Sprintf("%s took %s in all, at steps %s. The longest was in %s",
			units.Counted(len(all), "stall"), duration(l.RunNS), units.List(steps, len(steps)), phase)
	}
	if tail := a.Steps.Tail; len(all) > 2 && tail != nil && tail.EverySteps != nil {
		l.Reason = Periodic
		l.sayf("They come every %d steps.", *tail.EverySteps)
	}
	l.sayf("Other steps take %s.", duration(a.meanNS-drawnNS))
	if len(a.Ranks) > 1 && longest.Rank != nil && !slices.Contains(peerWaits, longest.Phase) {
		l.Rank, l.Host = longest.Rank, longest.Host
		l.sayf("It was on rank %d.", *longest.Rank)
	}
	a.pointAtSlowSteps(l)
}

// waitsFor gives the phases that a stall in one lengthens in the mean over ranks: the waits whose mean is above their
// median, and then that phase itself.
func (a *account) waitsFor(phase string) []string {
	return append(lo.Filter(peerWaits, func(wait string, _ int) bool {
		measured := a.Steps.LeadingPhases()[wait]
		return a.WorldSize() > 1 && measured != nil && a.left[wait] > (1+tolerance)*float64(measured.P50NS)
	}), phase)
}
