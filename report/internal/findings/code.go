package findings

import (
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	slowCodeShare, gcShare, recompileShare = 0.15, 0.05, 0.05
	// A cost must be seen in so many samples, and in so many steps to be more than one stall.
	leastSamples, leastRecurrences = 10, 3
	// A line that spends tensorShare of its time in operations on tensors is the model's, whatever it is called.
	tensorShare = 0.25
)

// slowCode looks in forward and other, which hold whatever the loop does that leaves no mark.
func slowCode(e *evidence) *model.Finding {
	// With no backward pass the framework is unknown, and so is what its model looks like.
	if e.Steps.Phases["backward"] == nil || e.straggler != nil {
		return nil
	}
	samples := recurring(e.notModel())
	c := e.roles.Culprit(samples, slowCodeShare*e.stepNS)
	if c == nil || c.Samples < leastSamples || !e.matters(min(c.NS, e.idleNS()), slowCodeShare) {
		return nil
	}
	// A cost that comes or grows during the run is told as that.
	if changing := shape(e); changing != nil && ptr.Equal(changing.Where, &c.Frame) {
		return nil
	}
	if found := unmarkedInput(e, c, samples); found != nil {
		return found
	}
	found := e.costing("slow_code", min(c.NS, e.idleNS()), fmt.Sprint(c.Frame, " takes"))
	found.Where, found.Phase = &c.Frame, &c.Phase
	found.Evidence = "It is outside the model, and " + doing(c.Place) + "."
	if 2*c.SlowNS > c.NS {
		found.Evidence += " That is a mean: most of the time is in a few slow steps."
	}
	if e.busy != nil {
		found.Evidence += " The cards are " + percent(*e.busy) + " busy."
	}
	found.Advice = "Do it less often, or move it off the training thread."
	if waitsOnQueue(c) {
		found.Advice = "It waits for another thread or process. Make that quicker, start it earlier, or run more of them."
	} else if c.Phase == "forward" && e.Steps.Phases["data"] == nil {
		found.Advice = "If it makes batches, move it to a DataLoader's workers. Otherwise do it less often, or off the training thread."
	}
	return found
}

func waitsOnQueue(c *profile.Culprit) bool {
	return waits(c.Place) && c.Call != nil && c.Call.Function != "put" &&
		c.Call.In("python/queue.py", "python/multiprocessing/", "python/concurrent/futures/")
}

// unmarkedInput is for slow code that turns out to be a wait for data, which no mark covered.
func unmarkedInput(e *evidence, c *profile.Culprit, samples []*model.Sampled) *model.Finding {
	isPrefetched := slices.ContainsFunc(e.Unmeasured, func(u trace.Unmeasured) bool { return u.ID == "prefetch_waits" })
	makesIterator := shareOfLine(samples, c.Frame, func(s *model.Sampled) bool {
		return slices.ContainsFunc(s.Frames, func(f trace.Frame) bool {
			return f.Function == "__iter__" && f.In("torch/utils/data/dataloader.py")
		})
	})
	var found *model.Finding
	switch cost := min(c.NS, e.idleNS()); {
	case isPrefetched && waitsOnQueue(c):
		found = e.costing("input_bound", cost, "Input-bound: waiting for prefetched batches costs")
		found.Advice = "Make batches faster than steps use them: give the loader more workers, or make its dataset quicker."
	case makesIterator > 0.5:
		found = e.costing("epoch_stalls", cost, "Each epoch starts with a stall to make the loader's iterator, which on average costs")
		found.Advice = unknownLoaderAdvice
	default:
		return nil
	}
	found.Where, found.Phase = &c.Frame, &c.Phase
	found.Evidence = fmt.Sprintf("The time is in %v, which %s. That code is outside the loader's own fetch, so the table counts it as %s.", c.Frame, doing(c.Place), c.Phase)
	return found
}

// shareOfLine is the part of a line's time in the samples of which something is true.
func shareOfLine(samples []*model.Sampled, line trace.Frame, is func(*model.Sampled) bool) float64 {
	var ns, ofNS float64
	for _, s := range samples {
		if !slices.Contains(s.Frames, line) {
			continue
		}
		ofNS += s.NS
		if is(s) {
			ns += s.NS
		}
	}
	return ns / max(ofNS, 1)
}

// notModel gives the samples that are known to be neither the model nor a wait for it.
func (e *evidence) notModel() []*model.Sampled {
	candidates := profile.Where(e.Profile, func(s *model.Sampled) bool {
		isUnmarked := s.Phase == "forward" || s.Phase == "other"
		return s.IsSteady && !s.IsWorker && isUnmarked && !s.InGC && s.Activity != model.Compiling
	})
	candidates = slices.DeleteFunc(candidates, func(s *model.Sampled) bool { return len(s.Frames) == 0 || s.IsModel && !s.IsChore })
	lineOf := func(s *model.Sampled) trace.Frame { return s.Frames[len(s.Frames)-1] }
	lineNS, tensorNS := map[trace.Frame]float64{}, map[trace.Frame]float64{}
	for _, s := range candidates {
		lineNS[lineOf(s)] += s.NS
		if e.mayBeTensors(s) {
			tensorNS[lineOf(s)] += s.NS
		}
	}
	return slices.DeleteFunc(candidates, func(s *model.Sampled) bool {
		return e.mayBeTensors(s) || tensorNS[lineOf(s)] >= tensorShare*lineNS[lineOf(s)]
	})
}

// mayBeTensors allows for the operations that have no Python frame. They let go of the GIL, and so does a wait for the card.
func (e *evidence) mayBeTensors(s *model.Sampled) bool {
	hasUnseenWaits := e.UsesGPU() && e.Steps.Phases["gpu_wait"] == nil
	switch {
	case s.InTorch:
		return true
	case !s.MayCallTensors || s.HoldsGIL:
		return false
	case s.Running != nil && !*s.Running:
		return hasUnseenWaits && e.busy == nil && !s.IsChore
	// A logger that is given a tensor waits for the card.
	case s.IsChore:
		return hasUnseenWaits
	}
	// On the CPU, the model has had its turn by then.
	return s.Phase != "other" || e.UsesGPU() || e.Steps.Phases["optimizer"] == nil
}

// inPythonNS is the part of a step that the findings about code account for.
func (e *evidence) inPythonNS() (ns float64) {
	for _, found := range []*model.Finding{slowCode(e), gcPauses(e), recompiles(e)} {
		if found != nil {
			ns += float64(*found.StepCostNS)
		}
	}
	return ns
}

// recurring leaves out what a function did in only one or two slow steps.
func recurring(samples []*model.Sampled) []*model.Sampled {
	steps, recurs := map[[2]trace.Frame][]int64{}, map[[2]trace.Frame]bool{}
	key := func(s *model.Sampled) [2]trace.Frame {
		return [2]trace.Frame{profile.Function(profile.OwnFrame(s.Stack)), profile.CallerFrame(s.Stack)}
	}
	for _, s := range samples {
		if f := key(s); s.Slow && !recurs[f] {
			steps[f] = slices.Compact(slices.Sorted(slices.Values(append(steps[f], s.FirstStep, s.LastStep))))
			recurs[f] = len(steps[f]) >= leastRecurrences || s.Steps >= leastRecurrences && s.LastStep > s.FirstStep
		}
	}
	return slices.DeleteFunc(samples, func(s *model.Sampled) bool { return s.Slow && !recurs[key(s)] })
}

// doing says whether a place computes or waits, and in what, as in "waits in `recv` at socket.py:12".
func doing(p model.Place) string {
	verb := "spends its time"
	switch {
	case p.Activity != nil:
		return map[string]string{
			model.Collecting: "collects garbage", model.Compiling: "compiles", model.Importing: "imports",
			model.AwaitingGPU: "waits for the GPU",
		}[*p.Activity]
	case computes(p):
		verb = "computes"
	case waits(p):
		verb = "waits"
	case p.RunningPct != nil:
		verb = "both computes and waits"
	}
	switch {
	case p.Call == nil:
		return verb + " on that line"
	case p.Innermost != nil && *p.Innermost != *p.Call:
		return fmt.Sprintf("%s in `%s`, down in %v", verb, p.Call.Function, *p.Innermost)
	}
	return fmt.Sprint(verb, " in ", *p.Call)
}

func computes(p model.Place) bool { return p.RunningPct != nil && *p.RunningPct >= 70 }
func waits(p model.Place) bool    { return p.RunningPct != nil && *p.RunningPct <= 30 }

func gcPauses(e *evidence) *model.Finding {
	samples := profile.Where(e.Profile, func(s *model.Sampled) bool {
		return s.IsSteady && !s.IsWorker && s.InGC && s.Activity != model.Compiling
	})
	var count int64
	for _, s := range samples {
		count += s.Count
	}
	ns := profile.SumNS(samples)
	if count < leastSamples || e.Python.GCSteps < leastRecurrences || !e.matters(min(ns, e.idleNS()), gcShare) {
		return nil
	}
	found := e.costing("gc_pauses", min(ns, e.idleNS()), "Python's garbage collector takes")
	found.Evidence = fmt.Sprintf("The collector ran in at least %s of %s.",
		units.Count(e.Python.GCSteps), units.Counted(e.Steps.Count, "step"))
	found.Advice = "Call gc.freeze() once the model and data are loaded, so that collections skip them."
	if c := e.roles.Culprit(samples, 0); c != nil && 2*c.NS > ns {
		found.Where, found.Phase = &c.Frame, &c.Phase
		found.Evidence += fmt.Sprintf(" Most collections start in %v.", c.Frame)
		found.Advice += " If that line calls gc.collect(), call it less often."
	}
	if len(e.Ranks) > 1 {
		found.Advice += " Ranks wait for each other's pauses, so use gc.disable() and collect on every rank at the same step."
	}
	return found
}

func recompiles(e *evidence) *model.Finding {
	// One more compilation is usual, when a shape first changes.
	if e.Python == nil || len(e.Python.RecompileSteps) < 2 {
		return nil
	}
	samples := profile.Where(e.Profile, func(s *model.Sampled) bool { return s.IsSteady && !s.IsWorker && s.Activity == model.Compiling })
	c := e.roles.Culprit(samples, 0)
	if c == nil || !e.matters(c.OfNS, recompileShare) {
		return nil
	}
	var steps []int32
	for _, step := range e.Python.RecompileSteps {
		steps = append(steps, int32(step))
	}
	return &model.Finding{
		ID: "recompiles", Where: &c.Frame, Phase: &c.Phase, CostNS: &e.Python.RecompileNS, StepCostNS: new(int64(c.OfNS)),
		Summary: fmt.Sprintf("Compiling again after warm-up takes %s, or %s of the steady steps.",
			units.Duration(e.Python.RecompileNS), percent(c.OfNS/e.stepNS)),
		Evidence: fmt.Sprintf("The compiler ran in steps %s, called from %v.", list(steps, len(steps)), c.Frame),
		Advice:   "Run with TORCH_LOGS=recompiles to see what changes. If it is a shape, pad to a few sizes or compile with dynamic=True.",
	}
}
