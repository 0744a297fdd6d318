package findings

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A straggler costs the others at least a tenth of a step, and more than the scheduler's noise.
	leastShare = 0.1
	leastNS    = 3e6
	// Ranks whose steps differ by more than lockStep do not wait for each other.
	lockStep = 1.15
	// A slow card works for longer than those that wait for it, by this ratio, at a clock this much lower.
	moreWork, lowerClock = 1.15, 0.93
	muchLowerClock       = 0.85
)

var phaseAdvice = map[string]string{
	"data":      "Check its loader workers' CPUs, and its node's path to the data.",
	"forward":   "Check for longer inputs on that rank, and for other work on its CPUs.",
	"backward":  "Check for longer inputs on that rank, and for other work on its CPUs.",
	"optimizer": "Check whether it holds more of the optimizer's state, and for other work on its CPUs.",
	"other":     "Look for logging or other work that only this rank does.",
}

// straggler names the rank that the others wait for, or says why it cannot.
func straggler(r *model.Report, ranks []model.Rank) (*model.Finding, *trace.Unmeasured) {
	if ranks = inLockStep(ranks); ranks == nil {
		return nil, nil
	}
	stepNS, late := float64(ranks[0].Duration.P50NS), lateSteps(r, ranks)
	uneven, steady := unevenRanks(r, ranks, late), slowHost(r, ranks, stepNS)
	// A rank that pauses in about half of its steps looks steadily slow. One that is slow by another amount is so.
	if uneven != nil && steady != nil && math.Abs(leadOver(steady, ranks)-late.typicalNS()) > late.typicalNS()/4 {
		uneven = nil
	}
	found, doubt := cmp.Or(uneven, steady, sometimesSlow(r, ranks, late)), ""
	if card, why := slowCard(r.GPUs, ranks, stepNS); found == nil || found == steady && explains(card, steady) {
		found, doubt = card, why
	}
	if (found != nil || doubt != "") && isPipeline(r) {
		found, doubt = nil, "the ranks wait for different times, as the stages of a pipeline do by design"
	}
	if doubt != "" {
		return nil, &trace.Unmeasured{
			ID:     "straggler",
			What:   "whether a rank is a straggler",
			Why:    doubt,
			Remedy: "compare the ranks that have the same role, in --format json",
		}
	}
	return found, nil
}

// leadOver is how much longer the rank that a finding names takes in its phase than the others do, in the usual step.
func leadOver(found *model.Finding, ranks []model.Rank) float64 {
	ranks = onOneClock(ranks)
	at := slices.IndexFunc(ranks, func(r model.Rank) bool { return r.Host == *found.Host && ptr.Equal(r.Rank, found.Rank) })
	return timeIn(*found.Phase)(ranks[at]) - othersMedian(ranks, at, timeIn(*found.Phase))
}

// inLockStep gives those that have steps enough to compare, or nil if they do not wait for each other.
func inLockStep(ranks []model.Rank) []model.Rank {
	ranks = slices.DeleteFunc(slices.Clone(ranks), func(r model.Rank) bool {
		return r.HostSteps.Count < leastSteps || r.Duration == nil
	})
	areAlike := func(figure func(*model.Distribution) int64) bool {
		byStep := func(a, b model.Rank) int { return cmp.Compare(figure(a.Duration), figure(b.Duration)) }
		return float64(figure(slices.MaxFunc(ranks, byStep).Duration)) <= lockStep*float64(figure(slices.MinFunc(ranks, byStep).Duration))
	}
	// Where about half of the steps are slow, medians can fall either side.
	if len(ranks) < 2 || !areAlike(func(d *model.Distribution) int64 { return d.P50NS }) &&
		!areAlike(func(d *model.Distribution) int64 { return d.MeanNS }) {
		return nil
	}
	return ranks
}

func isSame(a, b model.Rank) bool { return a.Host == b.Host && a.PID == b.PID }

func isPipeline(r *model.Report) bool {
	return r.Pipeline || r.Device != nil && r.Device.MostlySends() ||
		slices.ContainsFunc(r.Spans, func(s model.Span) bool {
			return s.Kind == trace.FrameworkSpan && (s.Name == "Forward" || strings.HasPrefix(s.Name, "PP:"))
		})
}

// othersMedian is the median of a figure over all items but one.
func othersMedian[T any](items []T, except int, figure func(T) float64) float64 {
	var values []float64
	for i, item := range items {
		if i != except {
			values = append(values, figure(item))
		}
	}
	return stats.Median(values)
}

func indexOfLeast[T any](items []T, figure func(T) float64) (at int) {
	for i, item := range items {
		if figure(item) < figure(items[at]) {
			at = i
		}
	}
	return at
}

func timeIn(phases ...string) func(model.Rank) float64 {
	return func(r model.Rank) (ns float64) {
		for _, phase := range phases {
			ns += float64(ptr.Deref(r.PhasesNS[phase], 0))
		}
		return ns
	}
}

// explains allows that on the GPU's clock a slow card lengthens its rank's passes, just as longer inputs would.
func explains(card, slow *model.Finding) bool {
	phase := ptr.Deref(slow.Phase, "")
	return card != nil && ptr.Equal(card.Rank, slow.Rank) && (phase == "forward" || phase == "backward")
}

// onOneClock gives the ranks the GPU's clock if all have their wait for each other on it.
func onOneClock(ranks []model.Rank) []model.Rank {
	if slices.ContainsFunc(ranks, func(r model.Rank) bool { return r.DevicePhasesNS["comm"] == nil }) {
		return ranks
	}
	ranks = slices.Clone(ranks)
	for i := range ranks {
		ranks[i].PhasesNS = ranks[i].DevicePhasesNS
	}
	return ranks
}

// slowHost looks for a rank that waits least because it spends the time in a phase of its own.
func slowHost(r *model.Report, ranks []model.Rank, stepNS float64) *model.Finding {
	gpus := r.GPUs
	ranks = onOneClock(ranks)
	waits, own := []string{"comm", "gpu_wait"}, []string{"data", "forward", "backward", "optimizer", "other"}
	if ranks[0].PhasesNS["comm"] == nil && ranks[0].PhasesNS["gpu_wait"] == nil {
		// The Python hook sees no wait, and gradients are waited for in the backward pass.
		waits, own = []string{"backward"}, slices.Delete(own, 2, 3)
	}
	waited := timeIn(waits...)
	at := indexOfLeast(ranks, waited)
	slow, costNS := ranks[at], othersMedian(ranks, at, waited)-waited(ranks[at])
	// The others would wait for their cards anyway, so only the time in which the slow rank's is idle is lost.
	if card := cardOf(gpus, slow); card >= 0 && gpus[card].BusyPct != nil && !isIdle(gpus[card]) && slow.PhasesNS["comm"] == nil {
		costNS = min(costNS, stepNS*(1-*gpus[card].BusyPct/100))
	}
	excess := func(phase string) float64 { return timeIn(phase)(slow) - othersMedian(ranks, at, timeIn(phase)) }
	phase := slices.MaxFunc(own, func(a, b string) int { return cmp.Compare(excess(a), excess(b)) })
	if costNS < max(leastShare*stepNS, leastNS) || excess(phase) < costNS/3 {
		return nil
	}
	found := blame(slow, phase, &costNS, stepNS)
	found.Evidence = fmt.Sprintf("%s spends %s a step in %s, and the other ranks %s. They wait %s a step in %s, and it waits %s.",
		shortName(slow), duration(timeIn(phase)(slow)), model.PhaseInWords(phase), duration(othersMedian(ranks, at, timeIn(phase))),
		duration(othersMedian(ranks, at, waited)),
		strings.Join(slices.DeleteFunc(waits, func(p string) bool { return slow.PhasesNS[p] == nil }), " and "),
		duration(waited(slow)))
	found.Advice = phaseAdvice[phase]
	pointAtStraggler(found, r, slow, ranks, false)
	return found
}

func cardOf(gpus []model.GPU, r model.Rank) int {
	return slices.IndexFunc(gpus, func(g model.GPU) bool {
		return g.Host == r.Host && r.Rank != nil && slices.Equal(g.Ranks, []int32{*r.Rank})
	})
}

// slowCard is for NCCL, where every host waits alike for its card, and the cards that wait spin on a few SMs.
func slowCard(gpus []model.GPU, ranks []model.Rank, stepNS float64) (_ *model.Finding, doubt string) {
	var cards []model.GPU
	hasWork := true
	for _, r := range ranks {
		at := cardOf(gpus, r)
		if at < 0 || gpus[at].SMClockMHz == nil || gpus[at].Window != model.Steady {
			return nil, ""
		}
		cards, hasWork = append(cards, gpus[at]), hasWork && gpus[at].SMActivePct != nil
	}
	clock := func(g model.GPU) float64 { return *g.SMClockMHz }
	work := func(g model.GPU) float64 { return *g.SMActivePct }
	at, costNS := indexOfLeast(cards, clock), (*float64)(nil)
	if hasWork {
		at = indexOfLeast(cards, func(g model.GPU) float64 { return -work(g) })
	}
	clockRatio := clock(cards[at]) / othersMedian(cards, at, clock)
	evidence := fmt.Sprintf("Its card runs at %.0f MHz, and the other cards at %.0f MHz.", clock(cards[at]), othersMedian(cards, at, clock))
	switch {
	case !hasWork && clockRatio > muchLowerClock:
		return nil, ""
	case !hasWork:
	case work(cards[at]) < max(moreWork*othersMedian(cards, at, work), othersMedian(cards, at, work)+5):
		return nil, ""
	case clockRatio > lowerClock:
		return nil, "one card works more than the others at about the same clock, so its rank may be given more to do"
	default:
		costNS = new(stepNS * (1 - othersMedian(cards, at, work)/work(cards[at])))
		evidence += fmt.Sprintf(" Its SMs are active %.0f%% of the time, and the other cards' SMs %.0f%%.",
			work(cards[at]), othersMedian(cards, at, work))
	}
	found := blame(ranks[at], "gpu_wait", costNS, stepNS)
	found.Evidence, found.Advice = evidence, "Check that card's cooling and power limit, or leave its node out."
	return found, ""
}

func blame(slow model.Rank, phase string, costNS *float64, stepNS float64) *model.Finding {
	found := &model.Finding{ID: "straggler", Rank: slow.Rank, Host: &slow.Host, Phase: &phase}
	found.Summary = nameOf(slow) + " is a straggler"
	if costNS != nil {
		found.StepCostNS, found.CostNS = new(int64(*costNS)), new(int64(*costNS)*(slow.Steps-slow.Warmup))
		found.Summary += fmt.Sprintf(": it costs the others %s of each %s step", duration(*costNS), duration(stepNS))
	}
	found.Summary += "."
	return found
}

func nameOf(r model.Rank) string { return shortName(r) + " on " + r.Host }

func shortName(r model.Rank) string {
	if r.Rank == nil {
		return fmt.Sprint("Process ", r.PID)
	}
	return fmt.Sprint("Rank ", *r.Rank)
}

func duration(ns float64) string { return units.Duration(int64(ns)) }
