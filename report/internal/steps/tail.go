package steps

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

const maxSlowest, maxTailSteps = 64, 10

// slowest has the steps with the longest times, longest first, and one process's account of each.
type slowest []ranked

type ranked struct {
	timed
	NS int64
}

func longestFirst(a, b ranked) int {
	return cmp.Or(cmp.Compare(b.NS, a.NS), cmp.Compare(a.Step, b.Step), a.Process.Compare(b.Process))
}

func (s *slowest) add(t *timed, ns int64) {
	if len(*s) == maxSlowest {
		if last := &(*s)[maxSlowest-1]; ns < last.NS || ns == last.NS && t.Step > last.Step {
			return
		}
	}
	next := ranked{*t, ns}
	if same := s.indexOf(t.Step); same >= 0 {
		if longestFirst((*s)[same], next) <= 0 {
			return
		}
		*s = slices.Delete(*s, same, same+1)
	}
	at, _ := slices.BinarySearchFunc(*s, next, longestFirst)
	*s = slices.Insert(*s, at, next)
	*s = (*s)[:min(len(*s), maxSlowest)]
}

func (s slowest) indexOf(step int64) int {
	for i := range s {
		if s[i].Step == step {
			return i
		}
	}
	return -1
}

func (s *slowest) merge(other slowest) {
	for i := range other {
		s.add(&other[i].timed, other[i].NS)
	}
}

// usualPhases allows for a phase that few steps have, whose median is over those few.
func usualPhases(steps *model.Steps) (usual [phaseCount]int64) {
	for i, name := range model.PhaseNames {
		if phase := steps.LeadingPhases()[name]; phase != nil {
			usual[i] = int64(steps.LeadingPhaseNS(name))
			if phase.P50NS > 2*usual[i] {
				usual[i] = 0
			} else if *steps.Basis != model.BetweenSynchronizes {
				usual[i] = min(usual[i], phase.P50NS)
			}
		}
	}
	return usual
}

func (t *timed) explained(usual *[phaseCount]int64) model.SlowStep {
	grewNS, grown := lo.MaxIndex(lo.Map(usual[:], func(ns int64, i int) int64 { return t.Phases[i] - ns }))
	return model.SlowStep{
		Step:       t.Step,
		Rank:       t.Rank,
		Host:       t.Process.Host,
		DurationNS: t.DurationNS,
		Phase:      model.PhaseNames[grown],
		GrewNS:     grewNS,
	}
}

// explain prefers the rank that was late to one that waited for it.
func (c *course) explain(t *timed, usual *[phaseCount]int64) model.SlowStep {
	slow := t.explained(usual)
	if at := c.Causes.indexOf(t.Step); at >= 0 && (slow.Phase == "comm" || slow.Phase == "gpu_wait") {
		if cause := c.Causes[at].explained(usual); 2*cause.GrewNS >= slow.GrewNS {
			cause.DurationNS = slow.DurationNS
			return cause
		}
	}
	return slow
}

func (c *course) tail(steps *model.Steps) *model.Tail {
	tail := &model.Tail{EnoughSteps: steps.Steady >= model.LeastStepsForP99, Steps: []model.SlowStep{}}
	list, usual, d := slices.Clone(c.Clean), usualPhases(steps), steps.Duration
	if steps.SlowedKept {
		list.merge(c.Slowed)
	}
	count, grew := map[string]int64{}, map[string]int64{}
	for i := range list {
		// p99 itself may be half a percent high.
		if list[i].NS < d.P99NS-d.P99NS/200 {
			break
		}
		slow := c.explain(&list[i].timed, &usual)
		count[slow.Phase], grew[slow.Phase] = count[slow.Phase]+1, grew[slow.Phase]+slow.GrewNS
		if len(tail.Steps) < maxTailSteps || count[slow.Phase] == 1 {
			tail.Steps = append(tail.Steps, slow)
		}
	}
	phase := slices.MaxFunc(model.PhaseNames, func(a, b string) int { return cmp.Compare(grew[a], grew[b]) })
	if grew[phase] <= 0 {
		return tail
	}
	tail.Phase, tail.GrewNS = &phase, new(grew[phase]/count[phase])

	// A pattern shows in more steps than make up p99: all that grew likewise, and clearly.
	var alike []timed
	for i := range list {
		if slow := c.explain(&list[i].timed, &usual); slow.Phase == phase && slow.GrewNS >= max(*tail.GrewNS/3, d.P50NS/10) {
			alike = append(alike, list[i].timed)
		}
	}
	tail.EverySteps, tail.RecursWith = recurrence(alike, phase, steps.Steady)
	return tail
}

func recurrence(alike []timed, phase string, steady int64) (every *int64, with *string) {
	afterEval := lo.CountBy(alike, func(t timed) bool { return t.AfterEval })
	switch every = periodOf(alike, steady); {
	case len(alike) < 2:
	case phase == "checkpoint":
		with = new("checkpoint")
	case 4*afterEval >= 3*len(alike):
		with = new("evaluation")
	case phase == "data" && every != nil:
		with = new("epoch")
	}
	return every, with
}

// periodOf is the longest period that three in four of the steps keep to. So that chance cannot make
// one, they must also be half of the steps that it predicts, or as many as are remembered.
func periodOf(alike []timed, steady int64) (every *int64) {
	slices.SortFunc(alike, func(a, b timed) int { return cmp.Compare(a.Step, b.Step) })
	for i := 2; i < len(alike); i++ {
		period := alike[i].Step - alike[i-1].Step
		for other := alike[i-1].Step - alike[i-2].Step; other > 0; {
			period, other = other, period%other
		}
		if period <= alike[i].Steps || every != nil && period <= *every {
			continue
		}
		keeping := int64(lo.CountBy(alike, func(t timed) bool { return (t.Step-alike[i].Step)%period == 0 }))
		if 4*keeping >= 3*int64(len(alike)) && (2*keeping >= steady/period || keeping >= maxSlowest/2) {
			every = &period
		}
	}
	return every
}
