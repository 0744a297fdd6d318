package ledger

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Ranks whose steps differ by more than lockStep do not wait for each other.
const lockStep = 1.15

// groups gives the processes that are compared with each other.
func (a *account) groups() (groups [][]model.Rank) {
	if a.Job.Imported && a.Device != nil {
		return nil
	}
	alone := slices.DeleteFunc(slices.Clone(a.Ranks), func(rank model.Rank) bool { return rank.Rank != nil })
	for _, ranks := range a.Launches() {
		if len(ranks) > 1 {
			groups = append(groups, ranks)
			continue
		}
		// Under Slurm, the processes that one task spawns all have its rank.
		ranks[0].Rank = nil
		alone = append(alone, ranks[0])
	}
	alone = slices.DeleteFunc(alone, func(rank model.Rank) bool { return rank.Duration == nil })
	slices.SortFunc(alone, model.ByStart)
	for len(alone) > 0 {
		n := 1
		for n < len(alone) && stepTogether(alone[0], alone[n]) {
			n++
		}
		groups, alone = append(groups, alone[:n]), alone[n:]
	}
	return groups
}

// stepTogether is true of processes that left warm-up within a step or two of each other, and took as many steps.
func stepTogether(a, b model.Rank) bool {
	steadyFrom := func(r model.Rank) time.Time { return r.StartedAt.Add(time.Duration(r.WarmupNS)) }
	apart := steadyFrom(a).Sub(steadyFrom(b)).Abs()
	return max(a.Steps-b.Steps, b.Steps-a.Steps) <= 1 && apart <= time.Duration(2*a.Duration.MeanNS)+time.Second/4
}

// inLockStep gives those that have steps enough to compare, or nil if they do not wait for each other.
func inLockStep(ranks []model.Rank) []model.Rank {
	ranks = slices.DeleteFunc(slices.Clone(ranks), func(r model.Rank) bool {
		return r.HostSteps.Count < model.LeastStepsForFindings || r.Duration == nil
	})
	areAlike := func(figure func(*model.Distribution) int64) bool {
		byStep := func(a, b model.Rank) int { return cmp.Compare(figure(a.Duration), figure(b.Duration)) }
		least, most := slices.MinFunc(ranks, byStep), slices.MaxFunc(ranks, byStep)
		return float64(figure(most.Duration)) <= lockStep*float64(figure(least.Duration))
	}
	// Where about half of the steps are slow, medians can fall either side.
	if len(ranks) < 2 || !areAlike(func(d *model.Distribution) int64 { return d.P50NS }) &&
		!areAlike(func(d *model.Distribution) int64 { return d.MeanNS }) {
		return nil
	}
	return ranks
}

// allWereCompared is false where a rank was not recorded, or was not compared with the rest.
func (a *account) allWereCompared() bool {
	isWhole := func(ranks []model.Rank) bool { return len(inLockStep(ranks)) >= max(a.WorldSize(), 2) }
	return slices.ContainsFunc(a.groups(), isWhole) && len(a.doubts) == 0
}

// weightOf is the share of the run's steady steps that some ranks took.
func (a *account) weightOf(ranks []model.Rank) float64 {
	timed := func(r model.Rank) float64 { return float64(r.Timed) }
	return max(lo.SumBy(ranks, timed), 1) / max(lo.SumBy(a.Ranks, timed), 1)
}

func (a *account) isPipeline() bool {
	return a.Pipeline || a.Device != nil && a.Device.MostlySends() ||
		slices.ContainsFunc(a.Spans, func(s model.Span) bool {
			return s.Kind == trace.FrameworkSpan && (s.Name == "Forward" || strings.HasPrefix(s.Name, "PP:"))
		})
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

// timeIn is a rank's time in some phases in its usual step.
func timeIn(phases ...string) func(model.Rank) float64 {
	return func(r model.Rank) float64 {
		return lo.SumBy(phases, func(phase string) float64 { return float64(ptr.Deref(r.PhasesNS[phase], 0)) })
	}
}

// meanIn is a rank's time in some phases in its mean step on the host.
func meanIn(phases ...string) func(model.Rank) float64 {
	return func(r model.Rank) float64 { return lo.SumBy(phases, r.MeanNS) }
}

// others gives a figure of all items but one.
func others[T any](items []T, except int, figure func(T) float64) []float64 {
	return lo.FilterMap(items, func(item T, i int) (float64, bool) { return figure(item), i != except })
}

func othersMedian[T any](items []T, except int, figure func(T) float64) float64 {
	return median.Of(others(items, except, figure))
}

func indexOfLeast[T any](items []T, figure func(T) float64) int {
	_, at := lo.MinIndexBy(items, func(a, b T) bool { return figure(a) < figure(b) })
	return at
}

// cardOf gives the card that a rank has to itself, or nil.
func (a *account) cardOf(r model.Rank) *model.GPU {
	for i, g := range a.GPUs {
		if g.Host == r.Host && r.Rank != nil && ptr.Equal(g.OnlyRank(), r.Rank) {
			return &a.GPUs[i]
		}
	}
	return nil
}

// whileIdle caps a rank's delay on the host by the time in which its card is idle. The others would wait for their
// own cards anyway.
func (a *account) whileIdle(r model.Rank, ns, stepNS float64) float64 {
	if g := a.cardOf(r); g != nil && g.BusyPct != nil && !g.IsIdle() {
		return min(ns, stepNS*(1-*g.BusyPct/100))
	}
	return ns
}
