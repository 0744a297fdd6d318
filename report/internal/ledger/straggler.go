package ledger

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Why a rank is slow.
const (
	SlowLoading   Reason = "slow loading"
	SlowPass      Reason = "slow pass"
	SlowOptimizer Reason = "slow optimizer"
	OwnChores     Reason = "own chores"
	Asleep        Reason = "asleep"
	SlowCard      Reason = "slow card"
	SlowKernels   Reason = "slow kernels"
)

const (
	// A straggler costs the others at least a tenth of a step, and more than the scheduler's noise.
	leastShare = 0.1
	leastNS    = 3e6
	// A slow card works for longer than those that wait for it, by this ratio, at a clock this much lower.
	moreWork, lowerClock = 1.15, 0.93
	muchLowerClock       = 0.85
)

var phaseReasons = map[string]Reason{
	"data": SlowLoading, "forward": SlowPass, "backward": SlowPass, "optimizer": SlowOptimizer,
}

// blame starts the loss of a rank that costs the others ns of each step.
func blame(slow model.Rank, phase string, ns, stepNS float64) *Loss {
	return &Loss{
		Cause: "straggler", Reason: cmp.Or(phaseReasons[phase], OwnChores), Subject: titled(slow) + " on " + slow.Host,
		Rank: slow.Rank, Host: slow.Host, Phase: phase, NS: ns, OfNS: stepNS,
	}
}

// stragglers moves the ranks' waits for each other to the rank that causes them.
func stragglers(a *account) {
	captured := a.lastInCollectives()
	if captured != nil {
		a.enterWaits(captured, a.Ranks)
	}
	for _, ranks := range a.groups() {
		if ranks = inLockStep(ranks); ranks == nil {
			continue
		}
		l, why := a.slowest(ranks)
		if (l != nil || why != "") && a.isPipeline() {
			l, why = nil, "the ranks wait for different times, as the stages of a pipeline do by design"
		}
		doubt := trace.Unmeasured{
			ID: "straggler", What: "whether a rank is a straggler", Why: why,
			Remedy: "compare the ranks that have the same role, in --format json",
		}
		if why != "" && !slices.Contains(a.doubts, doubt) {
			a.doubts = append(a.doubts, doubt)
		}
		if l != nil && (captured == nil || !ptr.Equal(captured.Rank, l.Rank)) {
			a.enterWaits(l, ranks)
		}
	}
	if a.hasRankToBlame() {
		a.captured = a.newCapturedStep()
	}
}

// hasRankToBlame is true once some of the ranks' waits are known to be for one of them.
func (a *account) hasRankToBlame() bool {
	return slices.ContainsFunc(a.losses, func(l *Loss) bool {
		return l.Cause == "straggler" || l.Cause == "uneven_ranks" || l.Rank != nil && l.MeanNS > 0 && len(a.Ranks) > 1
	})
}

// enterWaits takes a delay from the mean over some ranks, where it is partly the slow one's phases and mostly the
// others' waits.
func (a *account) enterWaits(l *Loss, ranks []model.Rank) {
	l.weight = a.weightOf(ranks)
	for _, earlier := range a.losses {
		if l.Rank == nil || !ptr.Equal(earlier.Rank, l.Rank) {
			continue
		}
		// A rank that is slow in each launch has one loss.
		if earlier.Cause == l.Cause {
			earlier.MeanNS += a.drawIdle(l.NS*l.weight, append(slices.Clone(peerWaits), l.Phase)...)
			return
		}
		// Its card is throttled, and that may be all that makes it slow.
		if l.NS -= earlier.NS; l.NS < leastShare*l.OfNS {
			earlier.Phase = "gpu_wait"
			earlier.sayf("The other ranks wait for it.")
			return
		}
	}
	ns := l.NS * l.weight
	ownNS, drawnNS := ns/float64(max(len(ranks), 1)), 0.0
	if at := slices.IndexFunc(ranks, l.isOf); at >= 0 && len(ranks) > 1 {
		for _, phase := range ownPhases {
			mean := func(r model.Rank) float64 { ns, _ := r.LeadingMeanNS(phase); return ns }
			excessNS := (mean(ranks[at]) - othersMedian(ranks, at, mean)) * l.weight / float64(len(ranks))
			drawnNS += a.drawIdle(min(excessNS, ownNS-drawnNS), phase)
		}
	}
	drawnNS += a.drawIdle(ownNS-drawnNS, l.Phase)
	a.disown(l, drawnNS)
	a.enter(l, drawnNS+a.drawIdle(ns-drawnNS, slices.Concat(peerWaits, cardWork)...))
}

// ownPhases are those in which a rank does its own work.
var ownPhases = []string{"data", "forward", "backward", "optimizer", "other"}

func (l *Loss) isOf(r model.Rank) bool { return r.Host == l.Host && ptr.Equal(r.Rank, l.Rank) }

// slowest gives the delay that some ranks wait for, or says why it cannot.
func (a *account) slowest(ranks []model.Rank) (_ *Loss, doubt string) {
	stepNS, late := float64(ranks[0].Duration.P50NS), a.lateSteps(ranks)
	uneven := a.unevenRanks(ranks, late)
	steady, leadNS := a.slowHost(ranks, stepNS)
	// A rank that pauses in about half of its steps looks steadily slow. One that is slow by another amount is so.
	if uneven != nil && steady != nil && math.Abs(leadNS-late.typicalNS()) > late.typicalNS()/4 {
		uneven = nil
	}
	l := cmp.Or(uneven, steady, a.sometimesSlow(ranks, late))
	// On the GPU's clock a slow card lengthens its rank's passes, just as longer inputs would.
	card, doubt := a.slowCard(ranks, stepNS)
	if l == nil || l == steady && l.Reason == SlowPass && card != nil && ptr.Equal(card.Rank, l.Rank) {
		return card, doubt
	}
	return l, ""
}

// slowHost looks for a rank that waits least because it spends the time in a phase of its own, by leadNS.
func (a *account) slowHost(ranks []model.Rank, stepNS float64) (_ *Loss, leadNS float64) {
	onHost, ranks := ranks, onOneClock(ranks)
	waits, own := []string{"comm", "gpu_wait"}, ownPhases
	if ranks[0].PhasesNS["comm"] == nil && ranks[0].PhasesNS["gpu_wait"] == nil {
		// The Python hook sees no wait, and gradients are waited for in the backward pass.
		waits, own = []string{"backward"}, leadPhases
		if a.reducesAfterBackward() {
			waits, own = []string{"backward", "other"}, []string{"data", "forward", "optimizer"}
		}
	}
	waited := timeIn(waits...)
	at := indexOfLeast(ranks, waited)
	slow, ns := ranks[at], othersMedian(ranks, at, waited)-waited(ranks[at])
	if slow.PhasesNS["comm"] == nil {
		ns = a.whileIdle(slow, ns, stepNS)
	}
	excess := func(phase string) float64 { return timeIn(phase)(slow) - othersMedian(ranks, at, timeIn(phase)) }
	phase := slices.MaxFunc(own, func(x, y string) int { return cmp.Compare(excess(x), excess(y)) })
	if ns < max(leastShare*stepNS, leastNS) || excess(phase) < ns/3 {
		return nil, 0
	}
	// If all hosts have the same delay, one card waits for its own host, and the others for that card.
	if hostNS := othersMedian(onHost, at, timeIn(phase)); (phase == "data" || phase == "other") &&
		hostNS >= max(timeIn(phase)(onHost[at])-ns/3, timeIn(phase)(slow)-ns/3) {
		movedNS := a.draw(ns*a.weightOf(ranks)*(1-1/float64(len(ranks))), "comm")
		a.left[phase], a.idleNS = a.left[phase]+movedNS, a.idleNS+movedNS
		return nil, 0
	}
	l := blame(slow, phase, ns, stepNS)
	l.sayf("%s spends %s a step in %s, and the other ranks %s. They wait %s a step in %s, and it waits %s.",
		titled(slow), duration(timeIn(phase)(slow)), model.PhaseInWords(phase),
		duration(othersMedian(ranks, at, timeIn(phase))), duration(othersMedian(ranks, at, waited)),
		strings.Join(lo.Filter(waits, func(p string, _ int) bool { return slow.PhasesNS[p] != nil }), " and "),
		duration(waited(slow)))
	if nextNS := slices.Min(others(ranks, at, waited)) - waited(slow); nextNS < (1-tolerance)*ns {
		l.IsBound = true
		l.sayf("The next slowest rank is only %s quicker.", duration(nextNS))
	}
	a.pointAtStraggler(l, slow, ranks, false)
	return l, excess(phase)
}

// reducesAfterBackward is true if the rest of a step is mostly in the job's own collectives.
func (a *account) reducesAfterBackward() bool {
	other := profile.InPhase(a.samples, "other")
	waiting := slices.DeleteFunc(slices.Clone(other), func(s *model.Sampled) bool {
		return !passesThrough(s, "torch/distributed/")
	})
	return 2*profile.SumNS(waiting) > profile.SumNS(other)
}

// slowCard is for NCCL, where every host waits alike for its card, and the cards that wait spin on a few SMs.
func (a *account) slowCard(ranks []model.Rank, stepNS float64) (_ *Loss, doubt string) {
	var cards []*model.GPU
	hasWork := true
	for _, r := range ranks {
		g := a.cardOf(r)
		if g == nil || g.SMClockMHz == nil || g.Window != model.Steady {
			return nil, ""
		}
		cards, hasWork = append(cards, g), hasWork && g.SMActivePct != nil
	}
	clock := func(g *model.GPU) float64 { return *g.SMClockMHz }
	work := func(g *model.GPU) float64 { return *g.SMActivePct }
	at := indexOfLeast(cards, clock)
	if hasWork {
		at = indexOfLeast(cards, func(g *model.GPU) float64 { return -work(g) })
	}
	othersClock := othersMedian(cards, at, clock)
	l := blame(ranks[at], "gpu_wait", 0, stepNS)
	l.Reason, l.IsBound = SlowCard, true
	l.sayf("Its card runs at %.0f MHz, and the other cards at %.0f MHz.", clock(cards[at]), othersClock)
	if !hasWork {
		if clock(cards[at]) > muchLowerClock*othersClock {
			return nil, ""
		}
		return l, ""
	}
	switch own, theirs := work(cards[at]), othersMedian(cards, at, work); {
	case own < max(moreWork*theirs, theirs+5):
		return nil, ""
	case clock(cards[at]) > lowerClock*othersClock:
		return nil, "one card works more than the others at about the same clock, so its rank may be given more to do"
	default:
		l.NS = stepNS * (1 - theirs/own)
		l.sayf("Its SMs are active %.0f%% of the time, and the other cards' SMs %.0f%%.", own, theirs)
		return l, ""
	}
}

// lastInCollectives names a straggler from a capture: the rank whose card is late by as much as the others wait.
func (a *account) lastInCollectives() *Loss {
	if a.captured == nil || a.Device.LastRank == nil || a.isPipeline() {
		return nil
	}
	last, stepNS := a.Device.LastRank, a.Device.PerStep(a.Device.SpanNS)
	ns := float64(min(last.WaitNS, max(last.ExtraComputeNS, 0)+max(last.ExtraIdleNS, 0)))
	if ns < leastShare*stepNS {
		return nil
	}
	isIdle, phase := last.ExtraIdleNS > last.ExtraComputeNS && last.IdlePhase != nil, "gpu_wait"
	if isIdle {
		phase = *last.IdlePhase
	}
	l := blame(model.Rank{Rank: &last.Rank, Host: last.Host}, phase, ns, stepNS)
	l.InCapture = true
	l.sayf("The other ranks spend %s a step longer in NCCL.", units.Duration(last.WaitNS))
	if isIdle {
		l.sayf("Its card is idle for %s longer, most of that in %s.", units.Duration(last.ExtraIdleNS), phase)
		return l
	}
	l.Reason = SlowKernels
	l.sayf("Its card computes for %s longer.", units.Duration(last.ExtraComputeNS))
	if last.Kernel != nil {
		l.sayf("%s takes %s on that card, and %s on the others.",
			units.ShortKernel(*last.Kernel, 60), units.Duration(*last.KernelNS), units.Duration(*last.OthersKernelNS))
	}
	return l
}

// titled names a rank at the start of a sentence.
func titled(r model.Rank) string {
	if r.Rank == nil {
		return fmt.Sprint("Process ", r.PID)
	}
	return fmt.Sprint("Rank ", *r.Rank)
}
