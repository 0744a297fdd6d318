package series

import (
	"sort"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

// Curve is the vth value over time, with gaps where it was not measured.
func (s *Series) Curve(v int) model.Curve {
	return s.curve(func(b *bucket) weighted { return b.Values[v] })
}

// Times is a curve of zeros, wherever there is a sample.
func (s *Series) Times() model.Curve {
	return s.curve(func(*bucket) weighted { return weighted{Weight: 1} })
}

func (s *Series) curve(value func(*bucket) weighted) (curve model.Curve) {
	for i := s.Covered.FromUS >> s.Shift; s.Buckets != nil && i <= s.Covered.ToUS>>s.Shift; i++ {
		if b, span := s.Buckets[i], s.span(i); b != nil && value(b).Weight > 0 {
			if curve == nil {
				curve = make(model.Curve, 0, len(s.Buckets))
			}
			curve = append(curve, model.Point{
				FromUS: max(span.FromUS, b.Reach.FromUS),
				ToUS:   min(span.ToUS, b.Reach.ToUS),
				Value:  value(b).Sum / value(b).Weight,
			})
		}
	}
	return curve
}

// At is a curve's value at a time, if it has one.
func At(curve model.Curve, us int64) (float64, bool) {
	i := sort.Search(len(curve), func(i int) bool { return curve[i].ToUS > us })
	if i == len(curve) || curve[i].FromUS > us {
		return 0, false
	}
	return curve[i].Value, true
}

// Sum adds curves at the middle of each of times, and scales them. It has a gap where they all do.
func Sum(times model.Curve, factor float64, curves ...model.Curve) (sum model.Curve) {
	for _, point := range times {
		measured := false
		for _, curve := range curves {
			value, ok := At(curve, (point.FromUS+point.ToUS)/2)
			point.Value, measured = point.Value+factor*value, measured || ok
		}
		if measured {
			sum = append(sum, point)
		}
	}
	return sum
}
