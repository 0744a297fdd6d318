// Package stats turns paired timings into ratios with intervals.
package stats

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/median"
)

// Turn is what the same work took with and without a contender, back to back.
type Turn struct{ Bare, Contender float64 }

// Pair is the turns of one bare process and one contender, in order.
type Pair []Turn

// Estimate is a ratio and its 95% interval.
type Estimate struct{ Value, Low, High float64 }

const (
	resamples = 2000
	// Noise comes in spells, so neighbouring turns are resampled together.
	blocksPerPair = 10
)

// MedianRatio is the slowdown of a typical turn. It shrugs off noise, and with
// it any cost that falls in fewer than half of the turns.
func MedianRatio(turns []Turn) float64 {
	ratios := make([]float64, len(turns))
	for i, t := range turns {
		ratios[i] = t.Contender / t.Bare
	}
	return Median(ratios)
}

// TotalRatio is the slowdown of all the work. It leaves nothing out.
func TotalRatio(turns []Turn) float64 {
	var sum Turn
	for _, t := range turns {
		sum.Bare += t.Bare
		sum.Contender += t.Contender
	}
	return sum.Contender / sum.Bare
}

// Bootstrap resamples pairs, and then blocks of turns within each, since two
// processes differ for life as well as from moment to moment. With one pair it
// cannot see the first kind of difference, and with few it understates it.
func Bootstrap(pairs []Pair, ratio func([]Turn) float64) Estimate {
	random := rand.New(rand.NewPCG(1, 1))
	ratios := make([]float64, resamples)
	var sample []Turn
	for i := range ratios {
		sample = sample[:0]
		for range pairs {
			pair := pairs[random.IntN(len(pairs))]
			blocks := min(blocksPerPair, len(pair))
			for range blocks {
				block := random.IntN(blocks)
				sample = append(sample, pair[block*len(pair)/blocks:(block+1)*len(pair)/blocks]...)
			}
		}
		ratios[i] = ratio(sample)
	}
	slices.Sort(ratios)
	return Estimate{ratio(slices.Concat(pairs...)), ratios[resamples/40], ratios[resamples-1-resamples/40]}
}

// Widen allows for the error that bare against bare has shown: the distance by
// which that floor's interval misses 1.
func (e Estimate) Widen(floor Estimate) Estimate {
	bias := max(floor.Low-1, 1-floor.High, 0)
	return Estimate{e.Value, e.Low - bias, e.High + bias}
}

// Median is NaN for no values.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return median.Of(values)
}
