package ledger

import (
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// What is known of slow code.
const (
	// Unknown is a line in a job with no known framework, where it may be the model.
	Unknown Reason = "unknown"
	// Queue is a wait for another thread or process.
	Queue Reason = "queue"
	// MayLoad is a line that comes before the model, in a loop that has no data phase.
	MayLoad Reason = "may load"
)

const (
	// Up to maxLines of slow code are entered, each with leastLineShare of a step.
	maxLines, leastLineShare = 3, 0.02
	// Where any line may be the model's, only one that has leadingLineShare is a finding.
	leadingLineShare = 0.5
	// The blame passes from a function to one that it calls only if that has calleeShare of a step.
	calleeShare = 0.15
	// A cost must be seen in so many samples, and in so many steps to be more than one stall.
	leastSamples, leastRecurrences = 10, 3
	// A line that spends tensorShare of its time in operations on tensors is the model's, whatever it is called.
	tensorShare = 0.25
)

// enterSamples is for the time of some samples, which then belongs to no other cause.
func (a *account) enterSamples(l *Loss, samples []*model.Sampled) {
	var hostNS, slowNS, slowCount float64
	phases := []string{l.Phase}
	for _, s := range samples {
		if !slices.Contains(phases, s.Phase) {
			phases = append(phases, s.Phase)
		}
		if s.Slow {
			slowNS, slowCount = slowNS+s.NS, slowCount+float64(s.Count)
		}
		hostNS, s.NS = hostNS+s.NS, 0
	}
	// The marks give exactly what slow steps add to a phase. That is better than samples that agree with it.
	if phase := a.Steps.Phases[l.Phase]; phase != nil && slowNS > hostNS/2 {
		addedNS := a.Steps.PhaseNS(l.Phase) - float64(phase.P50NS)
		if math.Abs(addedNS-slowNS) <= slowNS/math.Sqrt(slowCount) {
			hostNS, slowNS = hostNS+addedNS-slowNS, addedNS
		}
	}
	for _, phase := range phases {
		part := min(slowNS, a.stalled[phase])
		a.stalled[phase], slowNS = a.stalled[phase]-part, slowNS-part
	}
	a.enterHostTime(l, hostNS, phases...)
}

// inSteadySteps gives those samples of the training threads that have no owner, and pass a test.
func (a *account) inSteadySteps(keep func(*model.Sampled) bool) []*model.Sampled {
	return profile.Where(a.samples, func(s *model.Sampled) bool { return s.IsSteady && !s.IsWorker && s.NS > 0 && keep(s) })
}

// passingThrough gives those of inSteadySteps that have a certain frame.
func (a *account) passingThrough(is func(trace.Frame) bool) []*model.Sampled {
	return a.inSteadySteps(func(s *model.Sampled) bool { return slices.ContainsFunc(s.Frames, is) })
}

// takeAll gives the time of some samples, which no later producer then counts.
func takeAll(samples []*model.Sampled) (ns float64) {
	for _, s := range samples {
		ns, s.NS = ns+s.NS, 0
	}
	return ns
}

func recompiles(a *account) {
	samples := a.inSteadySteps(func(s *model.Sampled) bool { return s.Activity == model.Compiling })
	c := a.roles.Culprit(samples, 0)
	if c == nil {
		return
	}
	steps := a.Python.RecompileSteps
	// One more compilation is usual, when a shape first changes.
	l := &Loss{Cause: "recompiles", Where: &c.Frame, Phase: c.Phase, IsChance: len(steps) < 2}
	l.sayf("The compiler ran in steps %s, called from %v.", units.List(steps, len(steps)), c.Frame)
	a.enterSamples(l, samples)
}

func garbageCollection(a *account) {
	samples := a.inSteadySteps(func(s *model.Sampled) bool { return s.InGC })
	c := a.roles.Culprit(samples, 0)
	if c == nil || a.Python.GCSteps < leastRecurrences {
		return
	}
	count := lo.SumBy(samples, func(s *model.Sampled) int64 { return s.Count })
	l := &Loss{Cause: "gc_pauses", IsChance: count < leastSamples}
	l.sayf("The collector ran in at least %s of %s.", units.Count(a.Python.GCSteps), units.Counted(a.Steps.Count, "step"))
	if 2*c.NS > c.OfNS {
		l.Where, l.Phase = &c.Frame, c.Phase
		l.sayf("Most collections start in %v.", c.Frame)
	}
	a.enterSamples(l, samples)
}

// slowCode looks in forward and other, which hold whatever the loop does that leaves no mark.
func slowCode(a *account) {
	var lines []*profile.Culprit
	leastCalleeNS := lo.Ternary(a.hasKnownModel(), calleeShare, leadingLineShare) * a.meanNS
	for samples := a.recurring(a.notModel()); len(lines) < maxLines; {
		c := a.roles.Culprit(samples, leastCalleeNS)
		if c == nil || c.Samples < leastSamples || c.NS < leastLineShare*a.meanNS {
			break
		}
		lines, samples = append(lines, c), lo.Without(samples, c.Sampled...)
	}
	// The card hides what comes before a wait for it, so the idle time is first that of the lines after one.
	after, before := lo.FilterReject(lines, func(c *profile.Culprit, _ int) bool { return a.followsAWait(c) })
	// Otherwise, nothing says which of several lines the card hides.
	hostNS := lo.SumBy(lines, func(c *profile.Culprit) float64 { return c.NS })
	isUnsure := max(len(after), len(before)) > 1 && min(a.idleNS, a.left["forward"]+a.left["other"]) < (1-tolerance)*hostNS
	for _, c := range slices.Concat(after, before) {
		l := &Loss{Cause: "slow_code", Where: &c.Frame, Phase: c.Phase}
		a.explainCode(l, c)
		a.enterSamples(l, c.Sampled)
		l.IsBound = l.IsBound || isUnsure
	}
}

// followsAWait is true of code that the loop's source has after a line that waits for the card.
func (a *account) followsAWait(c *profile.Culprit) bool {
	return slices.ContainsFunc(profile.InPhase(a.samples, "gpu_wait"), func(wait *model.Sampled) bool {
		for i, f := range c.Sampled[0].Frames {
			if i < len(wait.Frames) && f != wait.Frames[i] {
				return profile.Function(f) == profile.Function(wait.Frames[i]) && f.Line > wait.Frames[i].Line
			}
		}
		return false
	})
}

// choresNS is the host's time in code outside the model that has no owner yet.
func (a *account) choresNS() float64 { return profile.SumNS(a.notModel()) }

func (a *account) explainCode(l *Loss, c *profile.Culprit) {
	waitsOnQueue := c.Waits() && c.Call != nil && c.Call.Function != "put" &&
		c.Call.In("python/queue.py", "python/multiprocessing/", "python/concurrent/futures/")
	makesIterator := shareOfLine(c.Sampled, c.Frame, func(s *model.Sampled) bool {
		return slices.ContainsFunc(s.Frames, func(f trace.Frame) bool {
			return f.Function == "__iter__" && f.In("torch/utils/data/dataloader.py")
		})
	})
	unmarked := fmt.Sprintf("The time is in %v, which %s. That code is outside the loader's own fetch, so the table "+
		"counts it as %s.", c.Frame, c.Doing(), c.Phase)
	switch {
	// These two are waits for data that no mark covered.
	case waitsOnQueue && a.Lacks("prefetch_waits"):
		l.Cause, l.Reason, l.Evidence = "input_bound", Prefetched, unmarked
		return
	case makesIterator > 0.5:
		l.Cause, l.Detail, l.Evidence = "epoch_stalls", " to make the loader's iterator", unmarked
		return
	case waitsOnQueue:
		l.Reason = Queue
	case !a.hasKnownModel():
		l.Reason = Unknown
	case c.Phase == "forward" && a.Steps.Phases["data"] == nil:
		l.Reason = MayLoad
	}
	if l.IsBound = !a.hasKnownModel(); l.IsBound {
		l.sayf("It %s. The job has no framework that gpuprof knows, so that may be the model's own work.", c.Doing())
	} else {
		l.sayf("It is outside the model, and %s.", c.Doing())
	}
	lineNS := profile.SumNS(lo.Filter(c.Sampled, func(s *model.Sampled, _ int) bool {
		return slices.Contains(s.Frames, c.Frame)
	}))
	if lineNS < (1-tolerance)*c.NS {
		l.IsBound = true
		l.sayf("That is the whole function, in which line %d takes %s.", c.Line, duration(lineNS))
	}
	l.IsChance = !a.hasKnownModel() && lineNS < leadingLineShare*a.meanNS
	if 2*c.SlowNS > c.NS {
		l.sayf("That is a mean: most of the time is in a few slow steps.")
	}
	if a.steadyBusy != nil {
		l.sayf("The cards are %s busy.", percent(*a.steadyBusy))
	}
}

func (a *account) hasKnownModel() bool { return a.job&(PyTorch|JAX) != 0 }

// shareOfLine is the part of a line's time in the samples of which something is true.
func shareOfLine(samples []*model.Sampled, line trace.Frame, is func(*model.Sampled) bool) float64 {
	ofLine := lo.Filter(samples, func(s *model.Sampled, _ int) bool { return slices.Contains(s.Frames, line) })
	return profile.SumNS(lo.Filter(ofLine, func(s *model.Sampled, _ int) bool { return is(s) })) / max(profile.SumNS(ofLine), 1)
}

// notModel gives the samples that are known to be neither the model nor a wait for it, or all where no model is known.
func (a *account) notModel() []*model.Sampled {
	candidates := a.inSteadySteps(func(s *model.Sampled) bool {
		return (s.Phase == "forward" || s.Phase == "other") && len(s.Frames) > 0 && !s.InGC
	})
	if !a.hasKnownModel() {
		return candidates
	}
	candidates = slices.DeleteFunc(candidates, func(s *model.Sampled) bool { return s.IsModel && !s.InLoggingOrNetwork })
	lineOf := func(s *model.Sampled) trace.Frame { return s.Frames[len(s.Frames)-1] }
	lineNS, tensorNS := map[trace.Frame]float64{}, map[trace.Frame]float64{}
	for _, s := range candidates {
		lineNS[lineOf(s)] += s.NS
		if a.mayBeTensors(s) {
			tensorNS[lineOf(s)] += s.NS
		}
	}
	return slices.DeleteFunc(candidates, func(s *model.Sampled) bool {
		return a.mayBeTensors(s) || tensorNS[lineOf(s)] >= tensorShare*lineNS[lineOf(s)]
	})
}

// mayBeTensors allows for the operations that have no Python frame. They let go of the GIL, and so does a wait for the card.
func (a *account) mayBeTensors(s *model.Sampled) bool {
	hasUnseenWaits := a.UsesGPU() && a.Steps.Phases["gpu_wait"] == nil
	switch {
	case s.InTorch:
		return true
	case !s.MayCallTensors || s.HoldsGIL:
		return false
	case s.Running != nil && !*s.Running:
		return hasUnseenWaits && a.BusyPct() == nil && !s.InLoggingOrNetwork
	// A logger that is given a tensor waits for the card.
	case s.InLoggingOrNetwork:
		return hasUnseenWaits
	}
	// On the CPU, the model has had its turn by then.
	return s.Phase != "other" || a.UsesGPU() || a.Steps.Phases["optimizer"] == nil
}

// recurring leaves out what a function did in only one or two slow steps, unless that is just more of what it does in
// the others.
func (a *account) recurring(samples []*model.Sampled) []*model.Sampled {
	steps, recurs := map[[2]trace.Frame][]int64{}, map[[2]trace.Frame]bool{}
	key := func(s *model.Sampled) [2]trace.Frame {
		return [2]trace.Frame{profile.Function(profile.OwnFrame(s.Stack)), profile.CallerFrame(s.Stack)}
	}
	for _, s := range samples {
		switch f := key(s); {
		case recurs[f]:
		case s.Slow:
			steps[f] = lo.Uniq(append(steps[f], s.FirstStep, s.LastStep))
			recurs[f] = len(steps[f]) >= leastRecurrences || s.Steps >= leastRecurrences && s.LastStep > s.FirstStep
		default:
			recurs[f] = len(a.Steps.Stalls) == 0 && s.Count >= leastSamples
		}
	}
	return slices.DeleteFunc(samples, func(s *model.Sampled) bool { return s.Slow && !recurs[key(s)] })
}
