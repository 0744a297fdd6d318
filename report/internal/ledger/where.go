package ledger

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func (a *account) culpritAmong(samples []*model.Sampled) *profile.Culprit {
	return a.roles.MainCulprit(slices.DeleteFunc(samples, func(s *model.Sampled) bool { return s.NS == 0 }))
}

// pointAtSlowSteps names what slow steps do in the loss's phase, and the others do not.
func (a *account) pointAtSlowSteps(l *Loss) {
	if c := a.roles.InSlowSteps(a.samples, l.Phase); c != nil && c.Samples >= profile.FewestSamples && 2*c.NS >= c.OfNS {
		l.Where = &c.Frame
		l.sayf("The time is in %v, which %s.", c.Frame, c.Doing())
	}
}

// lineOf gives the user's line that the hook has named for a setting, or nil.
func (a *account) lineOf(setting string) *trace.Frame {
	words := strings.SplitN(a.Context[setting+".line"], " ", 3)
	line, err := strconv.Atoi(words[0])
	if err != nil || len(words) < 3 {
		return nil
	}
	return &trace.Frame{Function: words[1], File: words[2], Line: line}
}

// pointAtPhase names what holds the most of the loss's phase.
func (a *account) pointAtPhase(l *Loss) {
	if c := a.culpritAmong(profile.InPhase(a.samples, l.Phase)); c != nil {
		l.Where = &c.Frame
		l.sayf("%s", c.InPhase())
	}
}

// pointAtStraggler names what a rank does in a phase for longer than the others do: in its usual steps, or in all.
func (a *account) pointAtStraggler(l *Loss, slow model.Rank, ranks []model.Rank, inAll bool) {
	inPhase := profile.InPhase(a.samples, l.Phase)
	inWorkers := slices.ContainsFunc(inPhase, func(s *model.Sampled) bool { return s.IsWorker })
	peers := slices.DeleteFunc(slices.Clone(ranks), func(r model.Rank) bool { return r.ID() == slow.ID() || r.Lines == nil })
	if slow.Lines == nil || len(peers) == 0 {
		return
	}
	excess := map[trace.Frame]float64{}
	add := func(rank model.Rank, weight float64) {
		for _, line := range slices.SortedFunc(maps.Keys(rank.Lines), byPlace) {
			frame := line.Frame
			if a.roles.IsHelper(frame) && line.Caller.Function != "" {
				frame = line.Caller
			}
			if line.Phase == l.Phase && line.IsWorker == inWorkers && (inAll || !line.Slow) {
				excess[frame] += weight * rank.Lines[line]
			}
		}
	}
	add(slow, 1)
	for _, peer := range peers {
		add(peer, -1/float64(len(peers)))
	}
	var top trace.Frame
	for _, frame := range slices.SortedFunc(maps.Keys(excess), byFrame) {
		if excess[frame] > excess[top] {
			top = frame
		}
	}
	if excess[top] < profile.NamedShare*l.NS {
		return
	}
	l.Where = &top
	l.sayf("The difference is in %v.", top)
	isMostly := func(is func(*model.Sampled) bool) bool {
		return shareOfLine(inPhase, top, func(s *model.Sampled) bool { return !s.IsModel && !s.InTorch && is(s) }) > 0.5
	}
	switch {
	case l.Phase != "forward":
	case isMostly(func(s *model.Sampled) bool { return s.Running != nil && !*s.Running }):
		l.Reason = Asleep
	case isMostly(func(s *model.Sampled) bool { return !s.MayCallTensors }):
		l.Reason = OwnChores
	}
}

// disown takes ns out of the samples of a loss's line, and then of its function, so that no later producer counts
// them again. If no place stands out, all of its phase's samples give their part.
func (a *account) disown(l *Loss, ns float64) {
	for _, place := range []func(trace.Frame) trace.Frame{func(f trace.Frame) trace.Frame { return f }, profile.Function} {
		samples := a.inSteadySteps(func(s *model.Sampled) bool {
			isThere := func(f trace.Frame) bool { return place(f) == place(*l.Where) }
			return s.Phase == l.Phase && (l.Where == nil || slices.ContainsFunc(s.Frames, isThere))
		})
		sampledNS := profile.SumNS(samples)
		for _, s := range samples {
			s.NS *= max(1-ns/sampledNS, 0)
		}
		ns = max(ns-sampledNS, 0)
	}
}

func byFrame(a, b trace.Frame) int {
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Function, b.Function))
}

func byPlace(a, b model.Line) int {
	return cmp.Or(byFrame(a.Frame, b.Frame), byFrame(a.Caller, b.Caller))
}
