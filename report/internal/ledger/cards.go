package ledger

import (
	"maps"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// Why a card is slow.
const (
	Hot         Reason = "hot"
	HotOrPower  Reason = "hot, or short of power"
	PowerBrake  Reason = "power brake"
	PowerCap    Reason = "power cap"
	FixedClocks Reason = "fixed clocks"
	// Collectives says that NCCL's waits may be among the kernels that fill little of a card.
	Collectives Reason = "collectives"
)

const (
	busyShare    = 0.7
	throttledPct = 10
	// A card that works hard sits at its power cap by design, at a somewhat lower clock.
	cappedClock = 0.7
)

// throttleReasons are the driver's that are faults.
var throttleReasons = map[string]Reason{
	"sw_thermal": Hot, "hw_thermal": Hot, "hw_slowdown": HotOrPower,
	"power_brake": PowerBrake, "power_cap": PowerCap, "app_clocks": FixedClocks,
}

// steadyWork is the share of the steady steps in which the cards' SMs were active, if that was measured.
func (a *account) steadyWork() *float64 {
	return stats.MeanOf(a.working, func(g model.GPU) *float64 {
		if ptr.Deref(g.WorkWindow, "") != model.Steady || g.SMActivePct == nil || a.steadyBusy == nil {
			return nil
		}
		return new(*g.SMActivePct / 100)
	})
}

// lowWork is for the busy time that has no owner. A wait for a collective, which fills few SMs, has one by now.
func lowWork(a *account) {
	work := a.steadyWork()
	busyNS := a.leftNS() - a.idleNS
	if work == nil || *a.steadyBusy < busyShare || *work*a.meanNS >= busyNS/2 {
		return
	}
	l := &Loss{Cause: "low_work", IsBound: true}
	l.sayf("The cards are %s busy, but their SMs have work %s of the time.", percent(*a.steadyBusy), percent(*work))
	if a.callsPerStep("collective") > 0 {
		l.Reason = Collectives
		l.sayf("Small kernels cause that, and so does NCCL while it waits.")
	}
	a.enter(l, a.drawEvenly(busyNS-*work*a.meanNS))
}

// drawEvenly takes the same share of each phase of the card's work.
func (a *account) drawEvenly(ns float64) (drawn float64) {
	allNS := lo.SumBy(cardWork, func(phase string) float64 { return a.left[phase] })
	for _, phase := range cardWork {
		drawn += a.draw(ns*a.left[phase]/max(allNS, 1), phase)
	}
	return drawn
}

// throttledCards names the card that lost the most of its clock. Ranks in lock step all lose as much.
func throttledCards(a *account) {
	fastest := map[string]float64{}
	for _, g := range a.working {
		fastest[modelOf(g)] = max(fastest[modelOf(g)], ptr.Deref(g.SMClockPeakMHz, 0))
	}
	clockLoss := func(g model.GPU) float64 {
		if g.SMClockMHz == nil || fastest[modelOf(g)] <= 0 {
			return 0
		}
		return 1 - *g.SMClockMHz/fastest[modelOf(g)]
	}
	l := &Loss{Cause: "throttled", IsBound: true}
	var worst model.GPU
	for _, g := range a.working {
		if a.throttleReason(g, clockLoss(g)) == "" {
			continue
		}
		if l.GPUs == nil || clockLoss(g) > clockLoss(worst) {
			worst = g
		}
		l.GPUs = append(l.GPUs, g.UUID)
	}
	if l.GPUs == nil {
		return
	}
	reason, ns := a.throttleReason(worst, clockLoss(worst)), 0.0
	l.Reason, l.Subject, l.Host, l.Rank = throttleReasons[reason], worst.ShortName(), worst.Host, worst.OnlyRank()
	held := "Its clock is held down by " + reason + " for " + units.Percent(worst.Throttled[reason].Pct) + " of the time"
	if clockLoss(worst) > 0.01 {
		ns = a.meanNS * ptr.Deref(worst.BusyPct, 0) / 100 * clockLoss(worst)
		l.sayf("%s, and runs at %.0f MHz, against a highest clock of %.0f MHz.",
			held, *worst.SMClockMHz, fastest[modelOf(worst)])
	} else {
		l.sayf("%s.", held)
	}
	if len(l.GPUs) > 1 {
		l.sayf("In all, %d cards are throttled.", len(l.GPUs))
	}
	// In the mean over ranks, most of it is the wait of those whose cards are not throttled.
	waitedNS := a.draw(ns*(1-float64(len(l.GPUs))/float64(len(a.working))), "comm")
	a.enter(l, waitedNS+a.drawEvenly(ns-waitedNS))
}

func modelOf(g model.GPU) string { return ptr.Deref(g.Name, g.UUID) }

// hasDefaultLimit is true of a card that is known to have all the power that it was built for.
func (a *account) hasDefaultLimit(g model.GPU) bool {
	for _, recorder := range a.Recorders {
		for _, card := range recorder.Hardware.Accelerators {
			if ptr.Deref(card.UUID, "") == g.UUID && card.DefaultPowerLimitW != nil && g.PowerLimitW != nil {
				return *g.PowerLimitW >= *card.DefaultPowerLimitW-1
			}
		}
	}
	return false
}

func (a *account) throttleReason(g model.GPU, clockLoss float64) (worst string) {
	for _, reason := range slices.Sorted(maps.Keys(throttleReasons)) {
		byDesign := (reason == "power_cap" || reason == "app_clocks") && 1-clockLoss > cappedClock
		pct := g.Throttled[reason].Pct
		if pct < throttledPct || pct <= g.Throttled[worst].Pct || byDesign || reason == "power_cap" && a.hasDefaultLimit(g) {
			continue
		}
		worst = reason
	}
	return worst
}
