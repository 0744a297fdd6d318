package stats

import (
	"math"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/median"
)

// Medians splits values, in order, into n parts of like size and gives the median of each.
func Medians(values []float64, n int) []float64 {
	return lo.Times(n, func(i int) float64 { return median.Of(values[i*len(values)/n : (i+1)*len(values)/n]) })
}

// Serial measures how much each value of a sequence is like the one before. The zero value is empty.
type Serial struct {
	// Values are taken from the first, so that the sums lose no digits.
	First, Last            float64
	N, Sum, Squares, Jumps float64
}

// Add takes the next value.
func (s *Serial) Add(x float64) {
	if s.N == 0 {
		s.First = x
	}
	x -= s.First
	s.N, s.Sum, s.Squares, s.Jumps, s.Last = s.N+1, s.Sum+x, s.Squares+x*x, s.Jumps+(x-s.Last)*(x-s.Last), x
}

// Spread is the sum of squared distances from the mean, and of those between neighbours.
func (s *Serial) Spread() (fromMean, betweenNeighbours float64) {
	return max(s.Squares-s.Sum*s.Sum/max(s.N, 1), 0), s.Jumps
}

// Correlation is the lag-1 correlation that goes with a Spread, or with the sum of several.
func Correlation(fromMean, betweenNeighbours float64) float64 {
	if fromMean < 1e-18 {
		return 0
	}
	return min(max(1-betweenNeighbours/(2*fromMean), -1), 1)
}

// Dependence is how many values of a sequence with that correlation are worth one independent value.
func Dependence(correlation float64) float64 {
	r := min(max(correlation, 0), 0.99)
	return (1 + r) / (1 - r)
}

// MedianError is the standard error of a sequence's median, by batches that are long enough
// to be nearly independent. What correlation is left between them widens it.
func MedianError(values []float64) (_ float64, ok bool) {
	const leastBatches, mostBatches, batchLength = 4, 10, 4
	// A few batches measure their correlation too roughly to believe a higher one.
	const mostCorrelation = 0.6
	if len(values) < 2*leastBatches {
		return 0, false
	}
	var batches Serial
	for _, middle := range Medians(values, min(max(len(values)/batchLength, leastBatches), mostBatches)) {
		batches.Add(middle)
	}
	fromMean, between := batches.Spread()
	return math.Sqrt(fromMean / (batches.N - 1) / batches.N * Dependence(min(Correlation(fromMean, between), mostCorrelation))), true
}
