package ledger

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	manySynchronizes, manyLaunches = 10, 50
	// A card that waits for the host in hostPacedShare of a step runs each kernel as it comes.
	hostPacedShare = 0.3
)

// synchronizes is for the idle time after the host has waited for the card. With no capture, many of them get all
// the idle time that is left.
func synchronizes(a *account) {
	l := &Loss{Cause: "too_many_syncs"}
	switch c, count := a.captured, a.callsPerStep("sync"); {
	case c != nil:
		l.Phase, _ = c.idleFor(trace.IdleForSynchronize)
		l.sayf("After waiting for the card, the host has nothing queued, and the card idles most in %s.", l.Phase)
		ns := min(c.idle[trace.IdleForSynchronize], a.idleNS/c.weight)
		a.enterCaptured(l, ns, ns)
	case a.steadyBusy != nil && count >= manySynchronizes:
		l.sayf("The cards are %s busy, and each of a step's %.0f synchronizes empties their queue.",
			percent(*a.steadyBusy), count)
		a.enterIdleTime(l, a.idleNS)
	default:
		return
	}
	a.pointAtWaits(l)
}

// hostDelays has the idle time that is left. It tells a host that is always a little behind from one that stops
// launching.
func hostDelays(a *account) {
	l := &Loss{Cause: "host_bound", IsBound: true}
	switch c := a.captured; {
	case c != nil:
		var longShare float64
		l.Phase, longShare = c.idleFor(trace.IdleForHost)
		if kernels := c.PerStep(c.KernelCount); longShare <= 0.5 && kernels >= manyLaunches {
			l.Cause = "launch_bound"
			l.sayf("A step has %s kernels of %s on average, and the card is idle between them, mostly in %s.",
				units.Rate(kernels), duration(float64(c.ComputeNS)/float64(c.KernelCount)), l.Phase)
		} else {
			l.sayf("Most of the idle time is in %s, and %s of it is in gaps of over a millisecond in which the host "+
				"launches nothing.", l.Phase, percent(longShare))
		}
		ownedNS := a.lost("slow_code", "gc_pauses", "cpu_starved")
		ns := min(c.idle[trace.IdleForHost]-ownedNS/c.weight, a.idleNS/c.weight)
		a.enterCaptured(l, ns, max(ns, 0))
	case a.steadyBusy != nil:
		// While the host waits for a card, it is not what holds the card up.
		waitingNS := a.Steps.PhaseNS("gpu_wait")
		a.enterIdleTime(l, min(a.idleNS, a.meanNS-waitingNS))
		busy := percent(*a.steadyBusy)
		if launches := a.callsPerStep("launch"); launches >= manyLaunches && waitingNS < a.meanNS/10 {
			l.Cause = "launch_bound"
			l.sayf("The cards are %s busy, while the host makes %s launches a step and seldom waits for them.",
				busy, units.Rough(int64(launches)))
		} else {
			l.sayf("The cards are %s busy. The host's longest phase is %s, at %s.",
				busy, l.Phase, duration(a.Steps.PhaseNS(l.Phase)))
		}
	}
	if l.Cause == "host_bound" && l.MeanNS > 0 {
		a.pointAtPhase(l)
	}
}

// onHostNS is the most of a phase's time that has no owner, and can be the host's doing.
func (a *account) onHostNS(phase string) float64 { return min(a.left[phase], a.Steps.PhaseNS(phase)) }

// drawHostWork takes idle time that no clock has placed from the phases, by how long the host spends in each.
func (a *account) drawHostWork(ns float64) (drawn float64) {
	share := min(ns/max(lo.SumBy(hostWork, a.onHostNS), 1), 1)
	for _, phase := range hostWork {
		drawn += a.draw(share*a.onHostNS(phase), phase)
	}
	drawn += a.drawEvenly(ns - drawn)
	a.idleNS -= drawn
	return drawn
}

// enterIdleTime names the phase in which the host spends longest.
func (a *account) enterIdleTime(l *Loss, ns float64) {
	l.Phase = slices.MaxFunc(hostWork, func(x, y string) int { return cmp.Compare(a.onHostNS(x), a.onHostNS(y)) })
	l.IsBound = true
	// Kernels that come one by one are tiny. They count as busy, and fewer launches would save their time too.
	var tinyNS float64
	if work := a.steadyWork(); work != nil && a.Steps.DevicePhases != nil && ns >= hostPacedShare*a.meanNS {
		tinyNS = max(a.leftNS()-a.idleNS-*work*a.meanNS, 0)
	}
	idleNS := a.drawHostWork(ns)
	a.enter(l, idleNS+a.draw(min(tinyNS, a.Steps.PhaseNS(l.Phase)-idleNS), l.Phase))
}
