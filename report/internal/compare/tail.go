package compare

import (
	"math"

	"gonum.org/v1/gonum/mathext"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

const (
	tailShare = 0.4
	// Many thresholds are tried, so each must be far less likely than the 1% that is allowed in all.
	failChance, doubtChance = 0.0025, 0.01
	// A stall is stallFactor times the stretched baseline's slowest step. Three are no accident.
	stallFactor, manyStalls = 1.5, 2.5
)

// Excess is the clearest sign of a worse tail: a share of the run's steps is at least ThresholdNS long,
// and a smaller share of the baseline's is, even when they are stretched by the allowance.
type Excess struct {
	ThresholdNS         int64
	RunShare, BaseShare float64
	// Chance is how likely that would be if the run were only slower by the allowance.
	Chance float64
	// MeanRatio is that of the mean steps, which shows stalls that are too rare to count.
	MeanRatio float64
	// Stalls counts those of a rank, and Recurs says that they are many and come at even intervals.
	Stalls float64
	Recurs bool
}

// Against gives the verdict for the allowance that the excess was found with.
func (e Excess) Against(allowance float64) Verdict {
	switch {
	case e.Chance < failChance || e.Recurs:
		return Fail
	case e.Chance < doubtChance || e.MeanRatio > allowance || e.Stalls >= manyStalls:
		return CannotTell
	}
	return Pass
}

// Allowance is how much slower a run may be by the tolerance and by the noise in its level.
func (c Change) Allowance(tolerance float64) float64 { return (1 + tolerance) * c.High / c.Ratio }

// Tail gives the weakest case of any run against any baseline, since tails differ from run to run.
func Tail(baselines, runs []*model.Report, allowance float64) (weakest Excess) {
	weakest.Chance = -1
	leastMean, leastStalls, periodic := math.Inf(1), math.Inf(1), true
	for _, base := range baselines {
		for _, run := range runs {
			if e := excess(&base.Steps, &run.Steps, allowance); e.Chance > weakest.Chance {
				weakest = e
			}
			leastStalls = min(leastStalls,
				float64(run.Steps.Steady)*shareFrom(run.Steps.Histogram, stallFactor*allowance*float64(base.Steps.Duration.MaxNS)))
			periodic = periodic && run.Steps.Tail != nil && run.Steps.Tail.EverySteps != nil
			leastMean = min(leastMean, float64(run.Steps.Duration.MeanNS)/float64(base.Steps.Duration.MeanNS))
		}
	}
	weakest.MeanRatio, weakest.Stalls, weakest.Recurs = leastMean, leastStalls, periodic && leastStalls >= manyStalls
	return weakest
}

func excess(base, run *model.Steps, allowance float64) Excess {
	// Ranks in lock step are one sample, and a burst of slow steps is little more.
	worth := 1 / stats.Dependence(*run.Autocorrelation)
	baseN, runN := float64(base.Steady)*worth, float64(run.Steady)*worth
	clearest := Excess{Chance: 1}
	for _, ns := range run.Histogram.NS {
		e := Excess{
			ThresholdNS: ns,
			RunShare:    shareFrom(run.Histogram, float64(ns)),
			BaseShare:   shareFrom(base.Histogram, float64(ns)/allowance),
		}
		if e.RunShare > tailShare || e.RunShare <= e.BaseShare {
			continue
		}
		// Of all the slow steps, this many or more would fall to the run by chance.
		e.Chance = mathext.RegIncBeta(e.RunShare*runN, e.BaseShare*baseN+1, runN/(runN+baseN))
		if e.Chance < clearest.Chance {
			clearest = e
		}
	}
	return clearest
}

func shareFrom(h *model.Histogram, thresholdNS float64) float64 {
	var above, all float64
	for i, ns := range h.NS {
		all += float64(h.Count[i])
		if float64(ns) >= thresholdNS {
			above += float64(h.Count[i])
		}
	}
	return above / max(all, 1)
}
