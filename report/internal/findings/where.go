package findings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// A place is named for a cost of which it holds namedShare, as far as fewestSamples can tell.
const namedShare, fewestSamples = 0.3, 5

func (e *evidence) culpritAmong(samples []*model.Sampled) *profile.Culprit {
	c := e.roles.Culprit(samples, 0)
	if c == nil || c.Samples < fewestSamples || c.NS < namedShare*c.OfNS {
		return nil
	}
	return c
}

// pointAtLoader names what makes the batches, and sets that and the loader's settings against what the node's figures suggest.
func (e *evidence) pointAtLoader(found *model.Finding, cause, advice string) {
	c := e.culpritAmong(recurring(profile.InPhase(e.Profile, "data")))
	// Code that mostly waits would be no quicker with more CPUs.
	if c != nil && (advice == moreWorkers || waits(c.Place) && (advice == moreCPUs || advice == sharedCPUs)) {
		cause, advice = "", moreWorkers
	}
	if workers, isKnown := e.loaderWorkers(); isKnown && workers == 0 {
		cause, advice = "The DataLoader has no workers.", "Give the DataLoader workers, with num_workers."
	} else if isKnown && advice == moreWorkers {
		cause = "The DataLoader has " + units.Counted(workers, "worker") + "."
	}
	if c != nil {
		who := "The training thread spends"
		if c.InWorkers {
			who = "The loader's workers spend"
		}
		found.Where = &c.Frame
		found.Evidence += fmt.Sprintf(" %s %s a step in %v, which %s.", who, duration(c.NS), c.Frame, doing(c.Place))
		advice += fmt.Sprintf(" Or make `%s` faster.", c.Function)
	}
	found.Evidence, found.Advice = strings.TrimSpace(found.Evidence+" "+cause), advice
}

// pointAtSlowSteps names what slow steps do in the finding's phase, and the others do not.
func (e *evidence) pointAtSlowSteps(found *model.Finding) {
	if c := e.roles.InSlowSteps(e.Profile, *found.Phase); c != nil && c.Samples >= fewestSamples && 2*c.NS >= c.OfNS {
		found.Where = &c.Frame
		found.Evidence += fmt.Sprintf(" The time is in %v, which %s.", c.Frame, doing(c.Place))
	}
}

// pointAtWaits names the line at which the host waits for the card.
func (e *evidence) pointAtWaits(found *model.Finding) {
	if c := e.culpritAmong(profile.InPhase(e.Profile, "gpu_wait")); c != nil {
		found.Where = &c.Frame
		found.Evidence += fmt.Sprintf(" The host does %s of its waiting for the card in %v.", percent(c.NS/c.OfNS), c.Frame)
	}
}

// pointAtPhase names what holds the most of the finding's phase.
func (e *evidence) pointAtPhase(found *model.Finding) {
	if c := e.culpritAmong(profile.InPhase(e.Profile, *found.Phase)); c != nil {
		found.Where = &c.Frame
		found.Evidence += fmt.Sprintf(" In that phase, %v takes %s a step, and %s.", c.Frame, duration(c.NS), doing(c.Place))
	}
}

// pointAtStraggler names what a rank does in a phase for longer than the others do: in its usual steps, or in all.
func pointAtStraggler(found *model.Finding, r *model.Report, slow model.Rank, ranks []model.Rank, inAll bool) {
	roles := profile.RolesIn(r.Profile)
	inWorkers := slices.ContainsFunc(profile.InPhase(r.Profile, *found.Phase), func(s *model.Sampled) bool { return s.IsWorker })
	others := slices.DeleteFunc(slices.Clone(ranks), func(other model.Rank) bool { return isSame(other, slow) || other.Lines == nil })
	if slow.Lines == nil || len(others) == 0 {
		return
	}
	excess := map[trace.Frame]float64{}
	add := func(rank model.Rank, weight float64) {
		for _, line := range slices.SortedFunc(maps.Keys(rank.Lines), byPlace) {
			frame := line.Frame
			if roles.IsHelper(frame) && line.Caller.Function != "" {
				frame = line.Caller
			}
			if line.Phase == *found.Phase && line.IsWorker == inWorkers && (inAll || !line.Slow) {
				excess[frame] += weight * rank.Lines[line]
			}
		}
	}
	add(slow, 1)
	for _, other := range others {
		add(other, -1/float64(len(others)))
	}
	var top trace.Frame
	for _, frame := range slices.SortedFunc(maps.Keys(excess), byFrame) {
		if excess[frame] > excess[top] {
			top = frame
		}
	}
	if excess[top] >= namedShare*float64(*found.StepCostNS) {
		found.Where = &top
		found.Evidence += fmt.Sprintf(" The difference is in %v.", top)
		isChore := func(s *model.Sampled) bool { return !s.IsModel && !s.InTorch && !s.MayCallTensors }
		if *found.Phase == "forward" && shareOfLine(profile.InPhase(r.Profile, "forward"), top, isChore) > 0.5 {
			found.Advice = phaseAdvice["other"]
		}
		isAsleep := func(s *model.Sampled) bool { return !s.IsModel && !s.InTorch && s.Running != nil && !*s.Running }
		if *found.Phase == "forward" && shareOfLine(profile.InPhase(r.Profile, "forward"), top, isAsleep) > 0.5 {
			found.Advice = "That line waits rather than computes, so look at what it waits for on that rank, such as a disk or the network."
		}
	}
}

func byFrame(a, b trace.Frame) int {
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Function, b.Function))
}

func byPlace(a, b model.Line) int {
	return cmp.Or(byFrame(a.Frame, b.Frame), byFrame(a.Caller, b.Caller))
}
