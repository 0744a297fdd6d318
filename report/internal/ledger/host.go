package ledger

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Why there are many launches.
const (
	// CanFuse and CanForeach are for an optimizer that has not been given that option. OwnOptimizer has neither.
	CanFuse      Reason = "can fuse"
	CanForeach   Reason = "can foreach"
	OwnOptimizer Reason = "own optimizer"
	// OutsideModel is for a loop over tensors in other code, as in logging or a moving average.
	OutsideModel Reason = "outside the model"
)

const (
	manyLaunches = 50
	// A host that takes longer for each launch is doing something else. Half of its launches may be uncounted.
	slowLaunchNS = 200e3
	// A card that waits for the host in hostPacedShare of a step runs each kernel as it comes.
	hostPacedShare = 0.3
)

// hostDelays has the idle time that is left. It tells a host that is always a little behind from one that stops
// launching.
func hostDelays(a *account) {
	l := &Loss{Cause: "host_bound", IsBound: true}
	switch c := a.captured; {
	case c != nil:
		var longShare float64
		l.Phase, longShare = c.idleFor(trace.IdleForHost)
		if kernels := c.PerStep(c.KernelCount); longShare <= 0.5 && kernels >= manyLaunches {
			l.Cause, l.Detail = "launch_bound", inPhase(l.Phase)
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
		// Time that the synchronizes have left to the launches is reported from as small a share as theirs would be.
		l.IsPinpointed = a.outlastsTheQueue() && a.calls.readNS+a.calls.pinnedNS >= a.idleNS/2
		// While the host waits for a card, it is not what holds the card up.
		a.enterIdleTime(l, min(a.idleNS, a.meanNS-a.Steps.PhaseNS("gpu_wait")))
		if busy := percent(*a.steadyBusy); a.isLaunching(l.Phase) {
			l.Cause, l.Detail = "launch_bound", inPhase(l.Phase)
			l.sayf("The cards are %s busy, while the host takes %s a step to launch that phase's kernels.",
				busy, duration(a.Steps.PhaseNS(l.Phase)))
			if a.calls.launches >= manyLaunches {
				l.sayf("A step has %s launches or more.", units.Rough(int64(a.calls.launches)))
			}
		} else {
			l.sayf("The cards are %s busy. The host's longest phase is %s, at %s.",
				busy, l.Phase, duration(a.Steps.PhaseNS(l.Phase)))
		}
	}
	switch {
	case l.MeanNS == 0:
	case l.Cause == "launch_bound" && l.Phase == "optimizer":
		a.explainOptimizer(l)
		l.IsPinpointed = l.IsPinpointed || l.Reason == CanFuse || l.Reason == CanForeach
	case l.Cause == "launch_bound" && l.Phase == "backward":
		// The training thread only waits there, while autograd's threads launch.
		if c := a.culpritAmong(profile.InPhase(a.samples, l.Phase)); c != nil {
			l.Where = &c.Frame
		}
	default:
		a.pointAtPhase(l)
		if l.Cause == "launch_bound" && a.isOutsideModel(l) {
			l.Reason, l.Detail = OutsideModel, " outside the model"
		}
	}
}

// isOutsideModel allows for a loop with no loader, in which forward also has what follows the update.
func (a *account) isOutsideModel(l *Loss) bool {
	if l.Phase != "forward" || l.Where == nil {
		return l.Phase == "other" && a.Steps.Phases["optimizer"] != nil
	}
	samples, isModel := profile.InPhase(a.samples, "forward"), func(s *model.Sampled) bool { return s.IsModel }
	return slices.ContainsFunc(samples, isModel) && shareOfLine(samples, *l.Where, isModel) == 0
}

func inPhase(phase string) string {
	return " in " + lo.Ternary(phase == "optimizer", "the optimizer", model.PhaseInWords(phase))
}

// isLaunching says that the host spends a phase on launches, and not asleep or on work of its own.
func (a *account) isLaunching(phase string) bool {
	samples := a.inSteadySteps(func(s *model.Sampled) bool { return s.Phase == phase })
	isMostly := func(is func(*model.Sampled) bool, share float64) bool {
		return profile.SumNS(lo.Filter(samples, func(s *model.Sampled, _ int) bool { return is(s) })) >
			share*profile.SumNS(samples)
	}
	// Triton's launches are not counted.
	if isMostly(func(s *model.Sampled) bool { return runsCompiled(*s) }, 0.5) {
		return true
	}
	isOwnWork := func(s *model.Sampled) bool {
		isAsleep := s.Running != nil && !*s.Running
		return isAsleep || !s.MayCallTensors || s.HoldsGIL && !s.InTorch
	}
	isOnCPU := phase == "optimizer" && a.Context["optimizer.on_card"] == "false"
	// In backward the thread sleeps while autograd's threads launch.
	return a.calls.launches >= manyLaunches && a.callNS() <= slowLaunchNS && !isOnCPU &&
		(phase == "backward" || !isMostly(isOwnWork, 0.8))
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

// enterWait is for idle time in and after the host's waits for the card. On the GPU's clock, other has little else,
// so a long one must hold it.
func (a *account) enterWait(l *Loss, ns float64) {
	l.IsBound, l.Phase = true, lo.Ternary(a.left["other"] > ns/2, "other", "forward")
	a.idleNS -= a.enter(l, a.draw(ns, append([]string{"gpu_wait", l.Phase}, hostWork...)...)).MeanNS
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
