package stats

import (
	"maps"
	"math"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

const maxBuckets = 256

// Rate turns a count over the interval into a value whose total is that count.
func Rate[T int64 | float64](count *T, over model.Interval) *float64 {
	if count == nil {
		return nil
	}
	return new(float64(*count) / over.Seconds())
}

// Series keeps samples in time buckets, because which of them are steady is
// known only at the end. Buckets double in width as the run grows and are
// aligned to the epoch, so the order of the samples makes no difference. Time
// that two recorders both sampled counts once. The zero value is empty.
type Series struct {
	// Bucket i starts at i<<Shift.
	Shift   uint
	Buckets map[int64]*bucket
	Covered model.Interval
}

type bucket struct {
	// Reach spans every sample that the bucket has a part of.
	Reach  model.Interval
	Values []weighted
}

type weighted struct{ Sum, Weight float64 }

// Add takes a sample. Every sample has the same values in the same order, with
// nil for one that was not measured.
func (s *Series) Add(sample model.Interval, values ...*float64) {
	s.extend(sample)
	for i := sample.FromUS >> s.Shift; i <= (sample.ToUS-1)>>s.Shift; i++ {
		b, weight := s.bucket(i, sample, len(values)), float64(s.span(i).OverlapUS(sample))
		for v, value := range values {
			if x := Finite(value); x != nil {
				b.Values[v].Sum += *x * weight
				b.Values[v].Weight += weight
			}
		}
	}
}

func (s *Series) extend(to model.Interval) {
	if s.Buckets == nil {
		s.Buckets, s.Covered = map[int64]*bucket{}, to
	}
	s.Covered = s.Covered.Union(to)
	for uint64(s.Covered.ToUS>>s.Shift-s.Covered.FromUS>>s.Shift) >= maxBuckets {
		s.coarsen()
	}
}

func (s *Series) span(i int64) model.Interval {
	return model.Interval{FromUS: i << s.Shift, ToUS: (i + 1) << s.Shift}
}

func (s *Series) bucket(i int64, reach model.Interval, values int) *bucket {
	b := s.Buckets[i]
	if b == nil {
		b = &bucket{Reach: reach, Values: make([]weighted, values)}
		s.Buckets[i] = b
	}
	b.Reach = b.Reach.Union(reach)
	return b
}

func (s *Series) coarsen() {
	fine := s.Buckets
	s.Shift, s.Buckets = s.Shift+1, make(map[int64]*bucket, len(fine))
	// Half of the buckets are kept, and the rest are added to them.
	for i, b := range fine {
		if i&1 == 0 {
			s.Buckets[i>>1] = b
			delete(fine, i)
		}
	}
	s.absorb(fine, 1)
}

// absorb adds buckets that are narrower than the series' own by a shift.
func (s *Series) absorb(fine map[int64]*bucket, shift uint) {
	for i, part := range fine {
		b := s.bucket(i>>shift, part.Reach, len(part.Values))
		for v, w := range part.Values {
			b.Values[v].Sum += w.Sum
			b.Values[v].Weight += w.Weight
		}
	}
}

// Merge adds the samples of a series of the same values.
func (s *Series) Merge(other *Series) {
	if other.Buckets != nil {
		s.extend(other.Covered)
		for s.Shift < other.Shift {
			s.coarsen()
		}
		s.absorb(other.Buckets, s.Shift-other.Shift)
	}
}

// Sums is what some of the samples come to. It is nil if there were none.
type Sums []weighted

// Whole sums every sample.
func (s *Series) Whole() Sums { return s.Within(s.Covered) }

// SteadyOrWhole sums the samples within the steady steps or, if there are none, all of them. It says which.
func (s *Series) SteadyOrWhole(steady []model.Interval) (Sums, model.Window) {
	if sums := s.Within(steady...); sums != nil {
		return sums, model.Steady
	}
	return s.Whole(), model.WholeRun
}

// Within sums the buckets whose samples lie wholly in one of the windows, so that none of
// start-up leaks in.
func (s *Series) Within(windows ...model.Interval) (sums Sums) {
	for _, i := range slices.Sorted(maps.Keys(s.Buckets)) {
		b := s.Buckets[i]
		if !slices.ContainsFunc(windows, func(window model.Interval) bool { return window.Contains(b.Reach) }) {
			continue
		}
		if sums == nil {
			sums = make(Sums, len(b.Values))
		}
		covered := float64(s.span(i).OverlapUS(b.Reach))
		for v, w := range b.Values {
			if w.Weight > 0 {
				weight := min(w.Weight, covered)
				sums[v].Sum += w.Sum / w.Weight * weight
				sums[v].Weight += weight
			}
		}
	}
	return sums
}

// Mean is the vth value's mean over the time in which it was measured.
func (s Sums) Mean(v int) *float64 {
	if s.MeasuredNS(v) == 0 {
		return nil
	}
	return rounded(s[v].Sum / s[v].Weight)
}

// Total is the vth value, taken as a rate a second, over that time.
func (s Sums) Total(v int) *float64 {
	if s.MeasuredNS(v) == 0 {
		return nil
	}
	return rounded(s[v].Sum / 1e6)
}

// MeasuredNS is that time.
func (s Sums) MeasuredNS(v int) int64 {
	if s == nil {
		return 0
	}
	return int64(s[v].Weight) * 1000
}

// rounded keeps a constant 700 W from coming out as 699.9999999999.
func rounded(x float64) *float64 { return Finite(new(math.Round(x*1e4) / 1e4)) }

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

// SumCurves adds curves at the middle of each of times, and scales them. It has a gap where they all do.
func SumCurves(times model.Curve, factor float64, curves ...model.Curve) (sum model.Curve) {
	for _, point := range times {
		measured := false
		for _, curve := range curves {
			value, ok := curve.At((point.FromUS + point.ToUS) / 2)
			point.Value, measured = point.Value+factor*value, measured || ok
		}
		if measured {
			sum = append(sum, point)
		}
	}
	return sum
}

// Buckets sums things by step number in bounded memory. Buckets double in width as the
// numbers grow, so the order of additions makes no difference. The zero value is empty.
type Buckets[T any, P interface {
	*T
	Merge(*T)
}] struct {
	Shift uint
	All   []T
}

// At is the bucket for a step, of at most limit buckets.
func (b *Buckets[T, P]) At(step int64, limit int) *T {
	step = max(step, 0)
	for step>>b.Shift >= int64(limit) {
		b.coarsen()
	}
	for int64(len(b.All)) <= step>>b.Shift {
		b.All = append(b.All, *new(T))
	}
	return &b.All[step>>b.Shift]
}

func (b *Buckets[T, P]) coarsen() {
	coarse := make([]T, (len(b.All)+1)/2, cap(b.All))
	for i := range b.All {
		P(&coarse[i/2]).Merge(&b.All[i])
	}
	b.Shift, b.All = b.Shift+1, coarse
}

// Merge adds the buckets of other, which has the same limit.
func (b *Buckets[T, P]) Merge(other *Buckets[T, P], limit int) {
	for b.Shift < other.Shift {
		b.coarsen()
	}
	for i := range other.All {
		P(b.At(int64(i)<<other.Shift, limit)).Merge(&other.All[i])
	}
}

// Each visits the buckets in order, with the steps that each stands for.
func (b *Buckets[T, P]) Each(visit func(first, last int64, bucket *T)) {
	for i := range b.All {
		first := int64(i) << b.Shift
		visit(first, first+(1<<b.Shift-1), &b.All[i])
	}
}
