package model_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

var intervals = rapid.Custom(func(t *rapid.T) model.Interval {
	from := rapid.Int64Range(-10, 10).Draw(t, "from")
	return model.Interval{FromUS: from, ToUS: from + rapid.Int64Range(1, 10).Draw(t, "length")}
})

func TestIntervalsAgreeWithCountingTheirMicroseconds(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		a, b := intervals.Draw(t, "a"), intervals.Draw(t, "b")
		var inBoth, onlyInB int64
		var inEither []int64
		for us := int64(-10); us < 20; us++ {
			isInA, isInB := a.FromUS <= us && us < a.ToUS, b.FromUS <= us && us < b.ToUS
			switch {
			case isInA && isInB:
				inBoth++
			case isInB:
				onlyInB++
			case !isInA:
				continue
			}
			inEither = append(inEither, us)
		}
		if got := a.OverlapUS(b); got != inBoth {
			t.Errorf("the overlap is %d, want %d", got, inBoth)
		}
		if got := a.Contains(b); got != (onlyInB == 0) {
			t.Errorf("Contains is %v, with %d outside", got, onlyInB)
		}
		if got := a.Union(b); got.FromUS != inEither[0] || got.ToUS != slices.Max(inEither)+1 {
			t.Errorf("the union is %v, of %v", got, inEither)
		}
	})
}
