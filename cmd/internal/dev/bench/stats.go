package main

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/median"
)

// turnTimes is what the same work took with and without a contender, back to back.
type turnTimes struct{ Bare, Contender float64 }

// pairTimes is the turns of one bare process and one contender, in order.
type pairTimes []turnTimes

// estimate is a ratio and its 95% interval.
type estimate struct{ Value, Low, High float64 }

const (
	resamples = 2000
	// Noise comes in spells, so neighbouring turns are resampled together.
	blocksPerPair = 10
)

// medianRatio is the slowdown of a typical turn. It shrugs off noise, and with
// it any cost that falls in fewer than half of the turns.
func medianRatio(turns []turnTimes) float64 {
	return medianBy(turns, func(t turnTimes) float64 { return t.Contender / t.Bare })
}

// totalRatio is the slowdown of all the work. It leaves nothing out.
func totalRatio(turns []turnTimes) float64 {
	bare := lo.SumBy(turns, func(t turnTimes) float64 { return t.Bare })
	return lo.SumBy(turns, func(t turnTimes) float64 { return t.Contender }) / bare
}

// bootstrap resamples pairs, and then blocks of turns within each, since two
// processes differ for life as well as from moment to moment. With one pair it
// cannot see the first kind of difference, and with few it understates it.
func bootstrap(pairs []pairTimes, ratio func([]turnTimes) float64) estimate {
	random := rand.New(rand.NewPCG(1, 1))
	ratios := make([]float64, resamples)
	var sample []turnTimes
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
	return estimate{ratio(slices.Concat(pairs...)), ratios[resamples/40], ratios[resamples-1-resamples/40]}
}

// widen allows for the error that bare against bare has shown: the distance by
// which that floor's interval misses 1.
func (e estimate) widen(floor estimate) estimate {
	bias := max(floor.Low-1, 1-floor.High, 0)
	return estimate{e.Value, e.Low - bias, e.High + bias}
}

// medianOf is NaN for no values.
func medianOf(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return median.Of(values)
}

func medianBy[T any](items []T, value func(T) float64) float64 {
	return medianOf(lo.Map(items, func(item T, _ int) float64 { return value(item) }))
}
