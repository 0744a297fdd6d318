package ledger

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/median"
)

// This file compares ranks step by step, for what their medians hide.

const (
	// A rank is late in a step by lateShare of the usual one and leastLateNS, if another waits for half of that.
	lateShare, leastLateNS = 0.25, 10e6
	// One rank is to blame if it has ownShare of the lateness, and none if it has under sharedShare.
	ownShare, sharedShare = 0.8, 0.7
	leastTurns            = 6
)

// lateness is the steps in which one rank held the others up. In a long run they are only the worst.
type lateness struct {
	steps []model.Late
	isAll bool
	// worst has the most of it, and share says how much.
	worst model.Rank
	share float64
	ns    float64
}

func (a *account) lateSteps(ranks []model.Rank) (l lateness) {
	quickest := slices.MinFunc(ranks, func(x, y model.Rank) int { return cmp.Compare(x.Duration.P50NS, y.Duration.P50NS) })
	least := max(lateShare*float64(quickest.Duration.P50NS), leastLateNS)
	byRank := make([]float64, len(ranks))
	for _, step := range a.Steps.Late {
		at := slices.IndexFunc(ranks, func(rank model.Rank) bool { return rank.Host == step.Host && rank.PID == step.PID })
		isStall := slices.ContainsFunc(a.Steps.Stalls, func(stall model.Stall) bool { return stall.Step == step.Step })
		l.isAll = l.isAll || float64(step.ExcessNS) < least
		if at >= 0 && !isStall && float64(step.ExcessNS) >= least && 2*step.WaitedNS >= step.ExcessNS {
			l.steps, l.ns = append(l.steps, step), l.ns+float64(step.ExcessNS)
			byRank[at] += float64(step.ExcessNS)
		}
	}
	at := slices.Index(byRank, slices.Max(byRank))
	l.worst, l.share = ranks[at], byRank[at]/max(l.ns, 1)
	return l
}

func (l lateness) typicalNS() float64 {
	var all []float64
	for _, step := range l.steps {
		all = append(all, float64(step.ExcessNS))
	}
	return median.Of(all)
}

func (l lateness) phase() string {
	ns := map[string]int64{}
	for _, step := range l.steps {
		ns[step.Phase] += step.ExcessNS
	}
	return slices.MaxFunc(model.PhaseNames, func(a, b string) int { return cmp.Compare(ns[a], ns[b]) })
}

// leadPhases come before the ranks meet, and hold no wait.
var leadPhases = []string{"data", "forward", "optimizer", "other"}

func (a *account) unevenRanks(ranks []model.Rank, late lateness) *Loss {
	steps, stepNS := float64(late.worst.Steps-late.worst.Warmup-late.worst.Captured), float64(late.worst.Duration.MeanNS)
	ns := late.ns / steps
	if !late.isAll {
		// What a rank spends beyond its usual step, the others wait for. Some of it may fall in the same steps.
		for _, rank := range ranks {
			ns = max(ns, meanIn(leadPhases...)(rank)-timeIn(leadPhases...)(rank))
		}
	}
	if len(late.steps) < leastTurns || late.share >= sharedShare || ns < leastShare*stepNS {
		return nil
	}
	// Pauses that the ranks take together still take their time.
	l := &Loss{Cause: "uneven_ranks", Phase: late.phase(), NS: ns, OfNS: stepNS, IsBound: true}
	l.sayf("In %s or more, one rank took about %s longer in %s. No one rank is to blame: the worst caused %s of the delay.",
		units.Counted(len(late.steps), "step"), duration(late.typicalNS()), model.PhaseInWords(l.Phase), percent(late.share))
	a.pointAtSlowSteps(l)
	return l
}

// sometimesSlow finds the rank that is late in under half of its steps.
func (a *account) sometimesSlow(ranks []model.Rank, late lateness) *Loss {
	if late.share < ownShare {
		return nil
	}
	slow, phase := late.worst, late.phase()
	at := slices.IndexFunc(ranks, func(rank model.Rank) bool { return rank.ID() == slow.ID() })
	stepNS := float64(slow.Duration.MeanNS)
	ns := a.whileIdle(slow, meanIn(phase)(slow)-othersMedian(ranks, at, meanIn(phase)), stepNS)
	late.steps = slices.DeleteFunc(slices.Clone(late.steps), func(step model.Late) bool {
		return step.Host != slow.Host || step.PID != slow.PID
	})
	if ns < max(leastShare*stepNS, leastNS) || len(late.steps) < leastRecurrences {
		return nil
	}
	l, when := blame(slow, phase, ns, stepNS), "in some steps"
	// These times are the host's, and a card's backlog may hide some of each delay.
	l.IsBound = a.hasDevice
	if from, lasts := late.onset(); lasts {
		when = fmt.Sprintf("in each step from step %d", from)
	} else {
		l.Reason = OwnChores
		if period := late.period(); period > 0 {
			when = fmt.Sprintf("every %d steps", period)
		}
	}
	l.sayf("It holds the others up for %s %s, in %s.", duration(late.typicalNS()), when, model.PhaseInWords(phase))
	a.pointAtStraggler(l, slow, ranks, true)
	return l
}

// period is how many steps apart the worst rank is late, or 0. A long run keeps only some of the late steps, so it is
// the longest that most gaps are multiples of.
func (l lateness) period() int64 {
	var gaps []float64
	for i := 1; i < len(l.steps); i++ {
		gaps = append(gaps, float64(l.steps[i].Step-l.steps[i-1].Step))
	}
	const longestPeriod = 10_000
	for period := min(int64(median.Of(gaps)), longestPeriod); period > 1; period-- {
		keeping := slices.DeleteFunc(slices.Clone(gaps), func(gap float64) bool { return int64(gap)%period != 0 })
		if len(keeping) > 1 && 4*len(keeping) >= 3*len(gaps) &&
			(len(keeping) > leastTurns || slices.Min(keeping) == slices.Max(keeping)) {
			return period
		}
	}
	return 0
}

// onset gives the step from which the worst rank is always late, if there is one.
func (l lateness) onset() (from int64, lasts bool) {
	cells := l.worst.History
	usualNS, at := timeIn(leadPhases...)(l.worst), len(cells)
	for at > 0 && float64(cells[at-1].LeadNS) >= usualNS+l.typicalNS()/2 {
		at--
	}
	if len(cells)-at < leastRecurrences {
		return 0, false
	}
	from = cells[at].FirstStep
	// The list of steps is exact, where it is whole.
	first := slices.IndexFunc(l.steps, func(step model.Late) bool { return step.Step >= cells[max(at-1, 0)].FirstStep })
	if first >= 0 && l.isAll {
		from = l.steps[first].Step
	}
	return from, true
}
