package profile

import (
	"fmt"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// calleeShare of a function's time is enough for the blame to pass to what it calls.
const calleeShare = 0.4

// A place is named for a cost of which it holds NamedShare, as far as FewestSamples can tell.
const NamedShare, FewestSamples = 0.3, 5

// Roles says what part some of the user's functions play in a whole run.
type Roles struct {
	// loops are on the way to more than one phase. Their time is that of their lines, which have nothing in common.
	loops map[trace.Frame]bool
	// helpers are used by the model and by other code too, so their time says more about the caller.
	helpers map[trace.Frame]bool
}

// RolesIn takes all of a run's samples.
func RolesIn(all []model.Sampled) Roles {
	r := Roles{map[trace.Frame]bool{}, map[trace.Frame]bool{}}
	// A sample at a phase's very edge may fall on its other side.
	const leastSamples = 3
	type inPhase struct {
		function trace.Frame
		phase    string
	}
	counts := map[inPhase]int64{}
	phases, callers, inModel := map[trace.Frame]string{}, map[trace.Frame][]trace.Frame{}, map[trace.Frame]bool{}
	for _, s := range all {
		for _, at := range s.Users {
			f := Function(s.Frames[at])
			counts[inPhase{f, s.Phase}] += s.Count
			if s.IsSteady && !s.IsWorker && counts[inPhase{f, s.Phase}] >= leastSamples {
				r.loops[f] = r.loops[f] || phases[f] != "" && phases[f] != s.Phase
				phases[f] = s.Phase
			}
		}
		own, caller := Function(OwnFrame(s.Stack)), Function(CallerFrame(s.Stack))
		inModel[own] = inModel[own] || s.IsModel
		if caller.Function != "" && len(callers[own]) < 2 && !slices.Contains(callers[own], caller) {
			callers[own] = append(callers[own], caller)
		}
	}
	for f, from := range callers {
		r.helpers[f] = len(from) > 1 && inModel[f] && f.Function != "forward"
	}
	return r
}

// IsHelper takes any frame of the function.
func (r Roles) IsHelper(f trace.Frame) bool { return r.helpers[Function(f)] }

// Culprit is the function, or the line of a loop, that holds the most of some samples' time.
type Culprit struct {
	model.Place
	// NS is its time, SlowNS the part of that in slow steps, and OfNS that of all the samples.
	NS, SlowNS, OfNS float64
	// Phase is the one that most of it is in.
	Phase     string
	InWorkers bool
	// Sampled are its samples.
	Sampled []*model.Sampled
}

// MainCulprit is Culprit, or nil if no place holds enough of the samples to be named.
func (r Roles) MainCulprit(samples []*model.Sampled) *Culprit {
	if c := r.Culprit(samples, 0); c != nil && c.Samples >= FewestSamples && c.NS >= NamedShare*c.OfNS {
		return c
	}
	return nil
}

// InPhase is a sentence about the culprit of a phase.
func (c *Culprit) InPhase() string {
	return fmt.Sprintf("In that phase, %v takes %s a step, and %s.", c.Frame, units.Duration(int64(c.NS)), c.Doing())
}

func (c *Culprit) computes() bool { return c.RunningPct != nil && *c.RunningPct >= 70 }

// Waits is true of a place whose thread is mostly asleep.
func (c *Culprit) Waits() bool { return c.RunningPct != nil && *c.RunningPct <= 30 }

// Doing says whether a place computes or waits, and in what, as in "waits in `recv` at socket.py:12".
func (c *Culprit) Doing() string {
	verb := "spends its time"
	switch {
	case c.Activity != nil:
		return map[string]string{
			model.Collecting: "collects garbage", model.Compiling: "compiles", model.Importing: "imports",
			model.AwaitingGPU: "waits for the GPU",
		}[*c.Activity]
	case c.computes():
		verb = "computes"
	case c.Waits():
		verb = "waits"
	case c.RunningPct != nil:
		verb = "both computes and waits"
	}
	switch {
	case c.Call == nil:
		return verb + " on that line"
	case c.Innermost != nil && *c.Innermost != *c.Call:
		return fmt.Sprintf("%s in `%s`, down in %v", verb, c.Call.Function, *c.Innermost)
	}
	return fmt.Sprint(verb, " in ", *c.Call)
}

// Culprit goes down from the outermost of the user's frames for as long as one callee holds much of
// the time, and at least leastNS. It is nil if there are no frames.
func (r Roles) Culprit(samples []*model.Sampled, leastNS float64) *Culprit {
	var visits []Visit
	for _, s := range samples {
		if len(s.Users) > 0 {
			visits = append(visits, Visit{s, 0})
		}
	}
	if visits == nil {
		return nil
	}
	visits, _ = heaviest(visits, Function)
	for {
		var self, deeper []Visit
		for _, v := range visits {
			if r.goesDeeper(v) {
				deeper = append(deeper, Visit{v.Sampled, v.Depth + 1})
			} else {
				self = append(self, v)
			}
		}
		callee, calleeNS := heaviest(deeper, Function)
		line, lineNS := heaviest(self, func(f trace.Frame) trace.Frame { return f })
		switch isLoop := r.loops[Function(visits[0].frame())]; {
		case isLoop && len(line) > 0 && lineNS >= calleeNS:
			return newCulprit(line, samples)
		case isLoop, len(callee) > 0 && calleeNS >= max(calleeShare*sumOf(visits), lineNS, leastNS):
			visits = callee
		default:
			return newCulprit(visits, samples)
		}
	}
}

func (r Roles) goesDeeper(v Visit) bool {
	next := v.Depth + 1
	return next < len(v.Users)-1 || next == len(v.Users)-1 && !r.IsHelper(OwnFrame(v.Stack))
}

// heaviest gives the visits that have the same key and, together, the most time.
func heaviest(visits []Visit, key func(trace.Frame) trace.Frame) (_ []Visit, ns float64) {
	var w weights[trace.Frame]
	for _, v := range visits {
		w.add(key(v.frame()), v.NS)
	}
	top, ns := w.heaviest()
	return slices.DeleteFunc(slices.Clone(visits), func(v Visit) bool { return key(v.frame()) != top }), ns
}

func sumOf(visits []Visit) (ns float64) {
	for _, v := range visits {
		ns += v.NS
	}
	return ns
}

func newCulprit(visits []Visit, all []*model.Sampled) *Culprit {
	c := &Culprit{Place: Describe(visits), NS: sumOf(visits), OfNS: SumNS(all), InWorkers: visits[0].IsWorker}
	var phases weights[string]
	for _, v := range visits {
		c.Sampled = append(c.Sampled, v.Sampled)
		phases.add(v.Phase, v.NS)
		if v.Slow {
			c.SlowNS += v.NS
		}
	}
	c.Phase, _ = phases.heaviest()
	return c
}

// extraPass finds the outermost function that only slow steps call, and that runs the model, as an evaluation does.
// The model's own lines would say nothing there.
func extraPass(all []model.Sampled, samples []*model.Sampled) *Culprit {
	isUsual := map[trace.Frame]bool{}
	for i := range all {
		for _, at := range all[i].Users {
			if all[i].IsSteady && !all[i].Slow {
				isUsual[Function(all[i].Frames[at])] = true
			}
		}
	}
	var visits []Visit
	slow := slices.DeleteFunc(slices.Clone(samples), func(s *model.Sampled) bool { return !s.Slow })
	for _, s := range slow {
		depth := slices.IndexFunc(s.Users, func(at int) bool { return !isUsual[Function(s.Frames[at])] })
		if depth > 0 && depth < len(s.Users)-1 && s.IsModel {
			visits = append(visits, Visit{s, depth})
		}
	}
	if visits, ns := heaviest(visits, Function); len(visits) > 0 && ns >= SumNS(slow)/2 {
		return newCulprit(visits, slow)
	}
	return nil
}

// InSlowSteps gives what slow steps do in a phase that takes less of the others' time.
func (r Roles) InSlowSteps(all []model.Sampled, phase string) *Culprit {
	type key struct {
		own, caller trace.Frame
		inGC        bool
	}
	keyOf := func(s *model.Sampled) key { return key{OwnFrame(s.Stack), CallerFrame(s.Stack), s.InGC} }
	samples := InPhase(all, phase)
	if samples == nil {
		return nil
	}
	if c := extraPass(all, samples); c != nil {
		return c
	}
	var slow, usual weights[key]
	var slowNS, usualNS float64
	for i := range all {
		switch s := &all[i]; {
		case !s.IsSteady || s.IsWorker != samples[0].IsWorker:
		case s.Slow:
			slowNS += s.NS
			slow.add(keyOf(s), s.NS)
		default:
			usualNS += s.NS
			usual.add(keyOf(s), s.NS)
		}
	}
	return r.Culprit(slices.DeleteFunc(samples, func(s *model.Sampled) bool {
		return !s.Slow || slow.ns[keyOf(s)]/slowNS <= usual.ns[keyOf(s)]/max(usualNS, 1)
	}), 0)
}
