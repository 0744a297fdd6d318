package findings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// These rules compare ranks step by step, for what their medians hide.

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

func lateSteps(r *model.Report, ranks []model.Rank) (l lateness) {
	quickest := slices.MinFunc(ranks, func(a, b model.Rank) int { return cmp.Compare(a.Duration.P50NS, b.Duration.P50NS) })
	least := max(lateShare*float64(quickest.Duration.P50NS), leastLateNS)
	byRank := make([]float64, len(ranks))
	for _, step := range r.Steps.Late {
		at := slices.IndexFunc(ranks, func(rank model.Rank) bool { return rank.Host == step.Host && rank.PID == step.PID })
		isStall := slices.ContainsFunc(r.Steps.Stalls, func(stall model.Stall) bool { return stall.Step == step.Step })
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
	return stats.Median(all)
}

func (l lateness) phase() string {
	ns := map[string]int64{}
	for _, step := range l.steps {
		ns[step.Phase] += step.ExcessNS
	}
	return slices.MaxFunc(model.PhaseNames, func(a, b string) int { return cmp.Compare(ns[a], ns[b]) })
}

// meanIn is a rank's time in some phases in its mean step.
func meanIn(phases ...string) func(model.Rank) float64 {
	return func(r model.Rank) (ns float64) {
		for _, phase := range phases {
			ns += r.MeanNS(phase)
		}
		return ns
	}
}

var leadPhases = []string{"data", "forward", "optimizer", "other"}

func unevenRanks(r *model.Report, ranks []model.Rank, l lateness) *model.Finding {
	steps, stepNS := float64(l.worst.Steps-l.worst.Warmup-l.worst.Captured), float64(l.worst.Duration.MeanNS)
	costNS := l.ns / steps
	if !l.isAll {
		// What a rank spends beyond its usual step, the others wait for. Some of it may fall in the same steps.
		for _, rank := range ranks {
			costNS = max(costNS, meanIn(leadPhases...)(rank)-timeIn(leadPhases...)(rank))
		}
	}
	if len(l.steps) < leastTurns || l.share >= sharedShare || costNS < leastShare*stepNS {
		return nil
	}
	found := &model.Finding{
		ID: "uneven_ranks", Phase: new(l.phase()), StepCostNS: new(int64(costNS)), CostNS: new(int64(costNS * steps)),
		Summary: fmt.Sprintf("Ranks pause in turn, and all wait for each pause: %s of each %s step (%s).",
			duration(costNS), duration(stepNS), percent(costNS/stepNS)),
		Evidence: fmt.Sprintf("In %s or more, one rank took about %s longer in %s. No one rank is to blame: the worst caused %s of the delay.",
			units.Counted(len(l.steps), "step"), duration(l.typicalNS()), model.PhaseInWords(l.phase()), percent(l.share)),
		Advice: "Give the ranks batches of similar size, and have them log and collect garbage at the same steps.",
	}
	(&evidence{Report: r, roles: profile.RolesIn(r.Profile)}).pointAtSlowSteps(found)
	return found
}

// sometimesSlow finds the rank that is late in under half of its steps.
func sometimesSlow(r *model.Report, ranks []model.Rank, l lateness) *model.Finding {
	if l.share < ownShare {
		return nil
	}
	slow, phase := l.worst, l.phase()
	at := slices.IndexFunc(ranks, func(rank model.Rank) bool { return isSame(rank, slow) })
	costNS, stepNS := meanIn(phase)(slow)-othersMedian(ranks, at, meanIn(phase)), float64(slow.Duration.MeanNS)
	if card := cardOf(r.GPUs, slow); card >= 0 && r.GPUs[card].BusyPct != nil && !isIdle(r.GPUs[card]) {
		costNS = min(costNS, stepNS*(1-*r.GPUs[card].BusyPct/100))
	}
	if costNS < max(leastShare*stepNS, leastNS) {
		return nil
	}
	l.steps = slices.DeleteFunc(slices.Clone(l.steps), func(step model.Late) bool { return step.Host != slow.Host || step.PID != slow.PID })
	if len(l.steps) < leastRecurrences {
		return nil
	}
	found := blame(slow, phase, &costNS, stepNS)
	found.Summary = fmt.Sprintf("%s is a straggler: it holds the others up for %s %s.", nameOf(slow), duration(l.typicalNS()), l.when())
	found.Evidence = fmt.Sprintf("The delay is in %s. Over the run, it comes to %s of each %s step.",
		model.PhaseInWords(phase), duration(costNS), duration(stepNS))
	found.Advice = phaseAdvice[phase]
	if !strings.HasPrefix(l.when(), "in each") {
		found.Advice = phaseAdvice["other"]
	}
	pointAtStraggler(found, r, slow, ranks, true)
	return found
}

// when says in which steps the worst rank is late.
func (l lateness) when() string {
	if from, lasts := l.onset(); lasts {
		return fmt.Sprintf("in each step from step %d", from)
	}
	// A long run keeps only some of the late steps, so the period is the longest that most gaps are multiples of.
	var gaps []int64
	for i := 1; i < len(l.steps); i++ {
		gaps = append(gaps, l.steps[i].Step-l.steps[i-1].Step)
	}
	const longestPeriod = 10_000
	for period := min(int64(stats.Median(floats(gaps))), longestPeriod); period > 1; period-- {
		keeping := slices.DeleteFunc(slices.Clone(gaps), func(gap int64) bool { return gap%period != 0 })
		if len(keeping) > 1 && 4*len(keeping) >= 3*len(gaps) && (len(keeping) > leastTurns || slices.Min(keeping) == slices.Max(keeping)) {
			return fmt.Sprintf("every %d steps", period)
		}
	}
	return "in some steps"
}

func floats(numbers []int64) (all []float64) {
	for _, n := range numbers {
		all = append(all, float64(n))
	}
	return all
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
	if first := slices.IndexFunc(l.steps, func(step model.Late) bool { return step.Step >= cells[max(at-1, 0)].FirstStep }); first >= 0 && l.isAll {
		from = l.steps[first].Step
	}
	return from, true
}
