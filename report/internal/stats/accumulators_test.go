package stats_test

import (
	"math"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

type sum struct{ N int }

func (s *sum) Merge(other *sum) { s.N += other.N }

func TestMergedBucketsHoldEachStepInItsOwnRange(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		steps := rapid.SliceOf(rapid.Int64Range(0, math.MaxInt64)).Draw(t, "steps")
		limit := rapid.IntRange(2, 20).Draw(t, "limit")
		var parts [2]stats.Buckets[sum, *sum]
		for _, step := range steps {
			parts[rapid.IntRange(0, 1).Draw(t, "part")].At(step, limit).N++
		}
		parts[0].Merge(&parts[1], limit)
		buckets, counted := 0, 0
		parts[0].Each(func(first, last int64, bucket *sum) {
			own := slices.DeleteFunc(slices.Clone(steps), func(step int64) bool { return step < first || step > last })
			if buckets, counted = buckets+1, counted+bucket.N; bucket.N != len(own) {
				t.Errorf("steps %d to %d count %d, and are %v", first, last, bucket.N, own)
			}
		})
		if buckets > limit || counted != len(steps) {
			t.Errorf("%d buckets have %d steps", buckets, counted)
		}
	})
}

func TestMergedDurationsAreThoseOfOneSet(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var whole stats.Durations
		var parts [3]stats.Durations
		for _, ns := range rapid.SliceOf(rapid.Int64Range(-1, 1e12)).Draw(t, "durations") {
			whole.Add(ns)
			parts[rapid.IntRange(0, 2).Draw(t, "part")].Add(ns)
		}
		parts[0].Merge(&parts[1])
		parts[0].Merge(&parts[2])
		if got, want := parts[0].Distribution(), whole.Distribution(); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if got, want := parts[0].Histogram(), whole.Histogram(); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		} else if got != nil && !slices.IsSorted(got.NS) {
			t.Errorf("the bins %v do not rise", got.NS)
		}
	})
}

func TestDurationsAtTheirLimits(t *testing.T) {
	t.Parallel()
	const most = math.MaxInt64
	for name, c := range map[string]struct {
		durations []int64
		want      *model.Distribution
	}{
		"none":           {nil, nil},
		"a negative one": {[]int64{-1}, nil},
		"mostly zero":    {[]int64{0, 0, 0, 8}, &model.Distribution{MeanNS: 2, P95NS: 8, P99NS: 8, MaxNS: 8}},
		"a sum that overflows": {[]int64{most, most},
			&model.Distribution{MeanNS: most, P50NS: most, P95NS: most, P99NS: most, MaxNS: most}},
	} {
		var d stats.Durations
		for _, ns := range c.durations {
			d.Add(ns)
		}
		if got := d.Distribution(); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestCorrelation(t *testing.T) {
	t.Parallel()
	for want, values := range map[float64][]float64{
		0:    {7, 7, 7, 7},
		-0.5: {1, -1, 1, -1},
		0.7:  {1e12 + 1, 1e12 + 2, 1e12 + 3, 1e12 + 4},
	} {
		var s stats.Serial
		for _, x := range values {
			s.Add(x)
		}
		if got := stats.Correlation(s.Spread()); math.Abs(got-want) > 1e-9 {
			t.Errorf("%v has %v, want %v", values, got, want)
		}
	}
}
