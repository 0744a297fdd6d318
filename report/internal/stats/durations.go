// Package stats has the report's accumulators and estimators.
package stats

import (
	"math"

	"github.com/DataDog/sketches-go/ddsketch"
	"github.com/DataDog/sketches-go/ddsketch/mapping"
	"github.com/DataDog/sketches-go/ddsketch/store"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

// Half of the promised 1%. The error is only for an accuracy outside (0, 1).
var buckets, _ = mapping.NewLogarithmicMapping(0.005)

// Durations is a weighted set of durations, of bounded size. Its zero value is empty.
type Durations struct {
	Sketch *sketch
	// Total is the weighted sum. It is a float because a large job's nanoseconds overflow an int64.
	Weight, Total float64
	Min, Max      int64
}

type sketch struct{ ddsketch.DDSketch }

func newSketch() *sketch {
	return &sketch{*ddsketch.NewDDSketchFromStoreProvider(buckets, store.DefaultProvider)}
}

func (s *sketch) MarshalBinary() (data []byte, _ error) {
	if s.IndexMapping != nil {
		s.Encode(&data, true)
	}
	return data, nil
}

func (s *sketch) UnmarshalBinary(data []byte) error {
	*s = *newSketch()
	return s.DecodeAndMergeWith(data)
}

// Add takes one duration.
func (d *Durations) Add(ns int64) { d.AddWeighted(ns, 1) }

// AddWeighted takes a duration that stands for weight like it.
func (d *Durations) AddWeighted(ns int64, weight float64) {
	d.add(ns, weight, float64(ns)*weight)
}

// AddEvenly takes n equal durations that add up to totalNS.
func (d *Durations) AddEvenly(totalNS, n int64) {
	d.add(totalNS/n, float64(n), float64(totalNS))
}

func (d *Durations) add(ns int64, weight, sum float64) {
	if ns < 0 || !(weight > 0) {
		return
	}
	d.include(ns, ns, weight, sum)
	_ = d.Sketch.AddWithCount(float64(ns), weight) // Every int64 is in its range.
}

// Merge adds all of other's durations.
func (d *Durations) Merge(other *Durations) {
	if other.Sketch == nil {
		return
	}
	d.include(other.Min, other.Max, other.Weight, other.Total)
	_ = d.Sketch.MergeWith(&other.Sketch.DDSketch) // All sketches share their buckets.
}

func (d *Durations) include(low, high int64, weight, sum float64) {
	if d.Sketch == nil {
		d.Sketch, d.Min = newSketch(), low
	}
	d.Min, d.Max = min(d.Min, low), max(d.Max, high)
	d.Weight += weight
	d.Total += sum
}

// Count is the total weight.
func (d *Durations) Count() int64 { return Round(d.Weight) }

// Distribution is nil for an empty set.
func (d *Durations) Distribution() *model.Distribution {
	if d.Sketch == nil {
		return nil
	}
	return &model.Distribution{
		MeanNS: Round(d.Total / d.Weight),
		P50NS:  d.quantile(0.50),
		P95NS:  d.quantile(0.95),
		P99NS:  d.quantile(0.99),
		MaxNS:  d.Max,
	}
}

// Histogram has a bin for each 1% of duration that occurred. It is nil for an empty set.
func (d *Durations) Histogram() *model.Histogram {
	if d.Sketch == nil {
		return nil
	}
	h := &model.Histogram{NS: []int64{}, Count: []int64{}}
	// The default store visits its bins in order.
	d.Sketch.ForEach(func(ns, count float64) (stop bool) {
		h.NS, h.Count = append(h.NS, min(max(Round(ns), d.Min), d.Max)), append(h.Count, Round(count))
		return false
	})
	return h
}

// quantile is the smallest value with at least q of the weight at or below it.
// The sketch's own rounds the rank down, which hides the tail of a short run.
func (d *Durations) quantile(q float64) int64 {
	// Just short of the rank, so that rounding in the weights cannot decide a tie.
	rank := q*d.Weight*(1-1e-12) - d.Sketch.GetZeroCount()
	if rank < 0 {
		return 0
	}
	value := buckets.Value(d.Sketch.GetPositiveValueStore().KeyAtRank(rank))
	return min(max(Round(value), d.Min), d.Max)
}

// Round gives the nearest int64, also for a value beyond their range.
func Round(x float64) int64 {
	if x >= math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(math.Round(max(x, math.MinInt64)))
}
