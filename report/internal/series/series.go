// Package series averages and totals the samples of one card, node or port, in
// memory that does not grow with the run.
package series

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/stats"
)

const maxBuckets = 256

// Span is a half-open interval of Unix microseconds.
type Span struct{ from, to int64 }

// Between is the span from one time to another.
func Between(from, to time.Time) Span { return Span{from.UnixMicro(), to.UnixMicro()} }

// Before is the span that a sample covers. It is never empty.
func Before(end time.Time, ns int64) Span {
	return Span{end.UnixMicro() - max(ns/1000, 1), end.UnixMicro()}
}

// After is the span of a row that has a start. It is never empty.
func After(start time.Time, ns int64) Span {
	return Span{start.UnixMicro(), start.UnixMicro() + max(ns/1000, 1)}
}

// Seconds is the span's length.
func (s Span) Seconds() float64 { return float64(s.to-s.from) / 1e6 }

// Rate turns a count over the span into a value whose total is that count.
func Rate[T int64 | float64](count *T, over Span) *float64 {
	if count == nil {
		return nil
	}
	return new(float64(*count) / over.Seconds())
}

func (s Span) union(o Span) Span    { return Span{min(s.from, o.from), max(s.to, o.to)} }
func (s Span) overlap(o Span) int64 { return min(s.to, o.to) - max(s.from, o.from) }
func (s Span) contains(o Span) bool { return s.from <= o.from && o.to <= s.to }

// Series keeps samples in time buckets, because which of them are steady is
// known only at the end. Buckets double in width as the run grows and are
// aligned to the epoch, so the order of the samples makes no difference. Time
// that two recorders both sampled counts once. The zero value is empty.
type Series struct {
	// Bucket i starts at i<<shift.
	shift   uint
	buckets map[int64]*bucket
	whole   Span
}

type bucket struct {
	// reach spans every sample that the bucket has a part of.
	reach  Span
	values []weighted
}

type weighted struct{ sum, weight float64 }

// Add takes a sample. Every sample has the same values in the same order, with
// nil for one that was not measured.
func (s *Series) Add(sample Span, values ...*float64) {
	s.extend(sample)
	for i := sample.from >> s.shift; i <= (sample.to-1)>>s.shift; i++ {
		b, weight := s.bucket(i, sample, len(values)), float64(s.span(i).overlap(sample))
		for v, value := range values {
			if x := stats.Finite(value); x != nil {
				b.values[v].sum += *x * weight
				b.values[v].weight += weight
			}
		}
	}
}

func (s *Series) extend(to Span) {
	if s.buckets == nil {
		s.buckets, s.whole = map[int64]*bucket{}, to
	}
	s.whole = s.whole.union(to)
	for uint64(s.whole.to>>s.shift-s.whole.from>>s.shift) >= maxBuckets {
		s.coarsen()
	}
}

func (s *Series) span(i int64) Span { return Span{i << s.shift, (i + 1) << s.shift} }

func (s *Series) bucket(i int64, reach Span, values int) *bucket {
	b := s.buckets[i]
	if b == nil {
		b = &bucket{reach: reach, values: make([]weighted, values)}
		s.buckets[i] = b
	}
	b.reach = b.reach.union(reach)
	return b
}

func (s *Series) coarsen() {
	fine := s.buckets
	s.shift, s.buckets = s.shift+1, make(map[int64]*bucket, len(fine))
	// Half of the buckets are kept, and the rest are added to them.
	for i, b := range fine {
		if i&1 == 0 {
			s.buckets[i>>1] = b
			delete(fine, i)
		}
	}
	s.absorb(fine, 1)
}

// absorb adds buckets that are narrower than the series' own by a shift.
func (s *Series) absorb(fine map[int64]*bucket, shift uint) {
	for i, part := range fine {
		b := s.bucket(i>>shift, part.reach, len(part.values))
		for v, w := range part.values {
			b.values[v].sum += w.sum
			b.values[v].weight += w.weight
		}
	}
}

// Merge adds the samples of a series of the same values.
func (s *Series) Merge(other *Series) {
	if other.buckets != nil {
		s.extend(other.whole)
		for s.shift < other.shift {
			s.coarsen()
		}
		s.absorb(other.buckets, s.shift-other.shift)
	}
}

// Sums is what some of the samples come to. It is nil if there were none.
type Sums []weighted

// Whole sums every sample.
func (s *Series) Whole() Sums { return s.Within(s.whole) }

// Within sums the buckets whose samples lie wholly in window, so that none of
// start-up leaks in.
func (s *Series) Within(window Span) (sums Sums) {
	for _, i := range slices.Sorted(maps.Keys(s.buckets)) {
		b := s.buckets[i]
		if !window.contains(b.reach) {
			continue
		}
		if sums == nil {
			sums = make(Sums, len(b.values))
		}
		covered := float64(s.span(i).overlap(b.reach))
		for v, w := range b.values {
			if w.weight > 0 {
				weight := min(w.weight, covered)
				sums[v].sum += w.sum / w.weight * weight
				sums[v].weight += weight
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
	return rounded(s[v].sum / s[v].weight)
}

// Total is the vth value, taken as a rate a second, over that time.
func (s Sums) Total(v int) *float64 {
	if s.MeasuredNS(v) == 0 {
		return nil
	}
	return rounded(s[v].sum / 1e6)
}

// MeasuredNS is that time.
func (s Sums) MeasuredNS(v int) int64 {
	if s == nil {
		return 0
	}
	return int64(s[v].weight) * 1000
}

// rounded keeps a constant 700 W from coming out as 699.9999999999.
func rounded(x float64) *float64 { return stats.Finite(new(math.Round(x*1e4) / 1e4)) }
