package stacks

import (
	"cmp"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A phase lists its maxHotspots heaviest lines, down to leastSharePct.
	maxHotspots, leastSharePct = 20, 0.2
	leastTailSamples           = 3
)

// stages come after steady steps among the hotspots, in this order. uses has each one's use of the wall time.
var (
	stages = []string{model.EvalStage, model.WarmupStage, trace.StartupPhase, trace.OutsidePhase}
	uses   = []string{"evaluation", "warmup", "startup", "other"}
)

// Describe needs the report's steps, ranks and time.
func (s *Summary) Describe(r *model.Report, _ []trace.Manifest) {
	r.Hotspots = []model.Hotspot{}
	if len(s.Sums) == 0 {
		return
	}
	r.Profile = s.profile(r)
	roles := profile.RolesIn(r.Profile)
	r.Hotspots, r.Python = hotspots(r, roles), python(r)
	for i := range r.Ranks {
		rank := &r.Ranks[i]
		p := s.processAt[rank.ID()]
		if p == nil {
			continue
		}
		p.describe(rank)
		r.Python.GCSteps = max(r.Python.GCSteps, p.GCSteps)
		steps := slices.DeleteFunc(slices.Sorted(slices.Values(p.CompileSteps)), func(step int64) bool { return step < rank.Warmup })
		if len(steps) > len(r.Python.RecompileSteps) {
			r.Python.RecompileSteps = steps
		}
	}
	if tail := r.Steps.Tail; tail != nil && tail.Phase != nil {
		// It must account for much of what one slow step gained.
		c := roles.InSlowSteps(r.Profile, *tail.Phase)
		if c != nil && c.Samples >= leastTailSamples && 2*c.NS >= c.OfNS &&
			3*c.NS*float64(r.Steps.InTurn.Timed) >= float64(*tail.GrewNS) {
			tail.Where = &c.Place
		}
	}
}

// profile shares each phase's time, which the marks give exactly, among its samples.
func (s *Summary) profile(r *model.Report) []model.Sampled {
	all := make([]model.Sampled, len(s.Sums))
	sampledNS, steadyNS := map[string]float64{}, 0.0
	for i, sum := range s.Sums {
		k := sum.Key
		next := model.Sampled{
			Stack: s.described[k.Stack], IsWorker: k.IsWorker, Slow: k.Slow, HoldsGIL: k.HoldsGIL, InGC: k.InGC,
			Count: sum.Count, NS: float64(sum.NS), Steps: sum.Steps, FirstStep: sum.FirstStep, LastStep: sum.LastStep,
		}
		if k.IsRunning || k.IsBlocked {
			next.Running = &k.IsRunning
		}
		next.Phase, next.IsSteady = phaseOf(k, &r.Steps)
		next.AwaitsGPU = k.Phase == "gpu_wait"
		if !k.IsWorker {
			sampledNS[next.Phase] += next.NS
		}
		if !k.IsWorker && next.IsSteady {
			steadyNS += next.NS
		}
		all[i] = next
	}
	for i := range all {
		switch next := &all[i]; {
		case next.IsSteady && next.IsWorker:
			next.NS *= float64(r.Steps.HostDuration.MeanNS) / max(steadyNS, 1)
		case next.IsSteady:
			next.NS *= r.Steps.PhaseNS(next.Phase) / max(sampledNS[next.Phase], 1)
		case sampledNS[next.Phase] > 0:
			next.NS *= cmp.Or(stageNS(r, next.Phase)/sampledNS[next.Phase], 1)
		}
	}
	return all
}

func phaseOf(k key, steps *model.Steps) (phase string, isSteady bool) {
	switch {
	case k.Kind == trace.Eval:
		return model.EvalStage, false
	case k.Kind == "" && k.Phase == trace.StartupPhase && steps.Total+steps.Eval.Total > 0:
		return trace.StartupPhase, false
	case k.Kind == "":
		return trace.OutsidePhase, false
	case k.From < steps.Warmup || steps.HostDuration == nil || steps.FirstStepsOnly:
		return model.WarmupStage, false
	}
	return k.Phase, true
}

func stageNS(r *model.Report, name string) float64 {
	if at := slices.Index(stages, name); at >= 0 && r.Time != nil {
		return float64(r.Time.Uses[uses[at]].WallNS)
	}
	return 0
}

func python(r *model.Report) *model.Python {
	p := &model.Python{RecompileSteps: []int64{}}
	steadySteps := float64(r.Steps.InTurn.Timed)
	for _, s := range r.Profile {
		p.Samples += s.Count
		if s.IsSteady && p.GCStepNS == nil {
			p.GCStepNS = new(int64(0))
		}
		switch {
		case s.IsWorker:
		case s.Activity == model.Compiling && s.IsSteady:
			p.CompileNS, p.RecompileNS = p.CompileNS+int64(s.NS*steadySteps), p.RecompileNS+int64(s.NS*steadySteps)
		case s.Activity == model.Compiling:
			p.CompileNS += int64(s.NS)
		case s.InGC && s.IsSteady:
			*p.GCStepNS += int64(s.NS)
		case s.Activity == model.Importing && !s.IsSteady:
			p.ImportNS += int64(s.NS)
		}
	}
	return p
}

// whole is what a hotspot's share is of.
type whole struct {
	phase    string
	isWorker bool
}

func hotspots(r *model.Report, roles profile.Roles) []model.Hotspot {
	var lines []model.Line
	visits, phaseNS := map[model.Line][]profile.Visit{}, map[whole]float64{}
	for i := range r.Profile {
		s := &r.Profile[i]
		phaseNS[whole{s.Phase, s.IsWorker}] += s.NS
		if len(s.Users) == 0 || s.IsIdle {
			continue
		}
		line := model.Line{Phase: s.Phase, IsWorker: s.IsWorker, Frame: profile.OwnFrame(s.Stack)}
		if roles.IsHelper(line.Frame) {
			line.Caller = profile.CallerFrame(s.Stack)
		}
		if visits[line] == nil {
			lines = append(lines, line)
		}
		visits[line] = append(visits[line], profile.Visit{Sampled: s, Depth: len(s.Users) - 1})
	}
	found := []model.Hotspot{}
	for _, line := range lines {
		if h := newHotspot(r, line, visits[line], phaseNS[whole{line.Phase, line.IsWorker}]); h.SharePct >= leastSharePct {
			h.Place, h.Helper = profile.Describe(visits[line]), roles.IsHelper(line.Frame)
			found = append(found, h)
		}
	}
	stageOf := func(h model.Hotspot) int {
		// A line that waits for the GPU is no hot spot, so it follows the steady steps' others.
		if h.StepNS != nil && h.Phase != "gpu_wait" {
			return -2
		}
		return slices.Index(stages, h.Phase)
	}
	slices.SortStableFunc(found, func(a, b model.Hotspot) int {
		return cmp.Or(stageOf(a)-stageOf(b), cmp.Compare(b.SharePct, a.SharePct))
	})
	listed := map[[2]string]int{}
	return slices.DeleteFunc(found, func(h model.Hotspot) bool {
		listed[[2]string{h.Phase, h.Role}]++
		return listed[[2]string{h.Phase, h.Role}] > maxHotspots
	})
}

func newHotspot(r *model.Report, line model.Line, visits []profile.Visit, phaseNS float64) model.Hotspot {
	ns := lo.SumBy(visits, func(v profile.Visit) float64 { return v.NS })
	percentOf := func(whole float64) float64 { return math.Round(1e4*ns/max(whole, 1)) / 100 }
	h := model.Hotspot{Phase: line.Phase, Role: trace.MainThread, SharePct: percentOf(phaseNS), PhaseSharePct: percentOf(phaseNS)}
	if visits[0].IsSteady {
		h.StepNS = new(int64(ns))
	}
	if line.IsWorker {
		h.Role = trace.WorkerThread
	} else if visits[0].IsSteady {
		h.SharePct = percentOf(float64(r.Steps.HostDuration.MeanNS))
	}
	return h
}
