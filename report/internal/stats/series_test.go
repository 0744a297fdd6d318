package stats_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"k8s.io/utils/ptr"
	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

const second = 1_000_000

func seconds(from, to int64) model.Interval {
	return model.Interval{FromUS: from * second, ToUS: to * second}
}

func wantValue(t interface{ Errorf(string, ...any) }, what string, got, want *float64) {
	if (got == nil) != (want == nil) || got != nil && math.Abs(*got-*want) > 1e-3 {
		t.Errorf("%s is %v, want %v", what, ptr.Deref(got, math.NaN()), ptr.Deref(want, math.NaN()))
	}
}

func TestMeansWeighByTimeAndSkipWhatWasNotMeasured(t *testing.T) {
	t.Parallel()
	var s stats.Series
	wantValue(t, "an empty mean", s.Whole().Mean(0), nil)
	s.Add(seconds(0, 3), new(100.0), nil)
	s.Add(seconds(3, 4), new(20.0), new(math.Inf(1)))
	s.Add(seconds(4, 9), new(math.NaN()), nil)
	wantValue(t, "the mean", s.Whole().Mean(0), new(80.0))
	wantValue(t, "the total", s.Whole().Total(0), new(320.0))
	wantValue(t, "the other total", s.Whole().Total(1), nil)
	if ns := s.Whole().MeasuredNS(0); ns != 4e9 {
		t.Errorf("it was measured for %d ns", ns)
	}
}

func TestARowOfNoLengthStillCounts(t *testing.T) {
	t.Parallel()
	at := time.UnixMicro(second)
	for _, instant := range []model.Interval{model.EndingAt(at, 0), model.StartingAt(at, 999), model.StartingAt(at, -5)} {
		var s stats.Series
		s.Add(instant, stats.Rate(new(int64(7)), instant))
		wantValue(t, "the total", s.Whole().Total(0), new(7.0))
	}
}

func TestACurveHasAGapWhereNothingWasMeasured(t *testing.T) {
	t.Parallel()
	var a, b stats.Series
	a.Add(seconds(0, 10), new(1.0))
	a.Add(seconds(10, 30), nil)
	b.Add(seconds(5, 20), new(2.0))
	sum := stats.SumCurves(a.Times(), 10, a.Curve(0), b.Curve(0))
	for at, want := range map[int64]*float64{-1: nil, 2: new(10.0), 7: new(30.0), 15: new(20.0), 25: nil, 30: nil} {
		var got *float64
		if value, isThere := sum.At(at * second); isThere {
			got = &value
		}
		wantValue(t, fmt.Sprint("second ", at), got, want)
	}
}

type sample struct {
	model.Interval
	value float64
}

// drawSamples gives one recorder's, back to back, from microseconds to hours long.
func drawSamples(t *rapid.T) (samples []sample) {
	now := rapid.Int64Range(-second, 2e15).Draw(t, "start")
	for _, length := range rapid.SliceOfN(rapid.Int64Range(1, 1e4*second), 1, 12).Draw(t, "lengths") {
		value := float64(rapid.IntRange(0, 100).Draw(t, "value"))
		samples, now = append(samples, sample{model.Interval{FromUS: now, ToUS: now + length}, value}), now+length
	}
	return samples
}

func seriesOf(samples ...sample) *stats.Series {
	s := new(stats.Series)
	for _, one := range samples {
		s.Add(one.Interval, &one.value)
	}
	return s
}

func TestTheTotalIsExactHoweverSamplesAreOrderedSplitOrRepeated(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		samples, total := drawSamples(t), 0.0
		for _, one := range samples {
			total += one.value * float64(one.ToUS-one.FromUS) / second
		}
		shuffled := rapid.Permutation(samples).Draw(t, "order")
		cut := rapid.IntRange(0, len(samples)).Draw(t, "cut")
		merged := seriesOf(shuffled[:cut]...)
		merged.Merge(seriesOf(shuffled[cut:]...))
		wantValue(t, "the merged total", merged.Whole().Total(0), &total)
		if len(merged.Buckets) > 256 {
			t.Errorf("it has %d buckets", len(merged.Buckets))
		}
		merged.Merge(seriesOf(samples...))
		wantValue(t, "the total with a second recorder", merged.Whole().Total(0), &total)
	})
}

func TestNoSampleFromOutsideAWindowLeaksIn(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		samples := drawSamples(t)
		first := rapid.IntRange(0, len(samples)-1).Draw(t, "first")
		last := rapid.IntRange(first, len(samples)-1).Draw(t, "last")
		for i := first; i <= last; i++ {
			samples[i].value = 500
		}
		s, window := seriesOf(samples...), samples[first].Union(samples[last].Interval)
		// A bucket at either edge is left out, and none is a hundredth of the whole.
		if mean := s.Within(window).Mean(0); mean != nil || window.Seconds() > s.Covered.Seconds()/20 {
			wantValue(t, "the mean", mean, new(500.0))
		}
	})
}
