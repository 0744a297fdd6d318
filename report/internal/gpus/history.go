package gpus

import (
	"maps"
	"math"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/stats"
)

const maxBuckets = 256

// span is a half-open interval of Unix microseconds.
type span struct{ from, to int64 }

func (s span) union(o span) span    { return span{min(s.from, o.from), max(s.to, o.to)} }
func (s span) overlap(o span) int64 { return min(s.to, o.to) - max(s.from, o.from) }
func (s span) contains(o span) bool { return s.from <= o.from && o.to <= s.to }

// history keeps a card's samples in time buckets, because which of them are
// steady is known only at the end. Buckets double in width as the run grows and
// are aligned to the epoch, so the order of the samples makes no difference.
type history struct {
	// Bucket i starts at i<<shift.
	shift   uint
	buckets map[int64]*bucket
	whole   span
}

type bucket struct {
	// reach spans every sample that the bucket has a part of.
	reach   span
	metrics [metricCount]weighted
}

type weighted struct{ sum, weight float64 }

func (h *history) add(sample span, v values) {
	if h.buckets == nil {
		h.buckets, h.whole = map[int64]*bucket{}, sample
	}
	h.whole = h.whole.union(sample)
	for uint64(h.whole.to>>h.shift-h.whole.from>>h.shift) >= maxBuckets {
		h.coarsen()
	}
	for i := sample.from >> h.shift; i <= (sample.to-1)>>h.shift; i++ {
		part := bucket{reach: sample}
		weight := float64(h.span(i).overlap(sample))
		for m := range v {
			if x := stats.Finite(v[m]); x != nil {
				part.metrics[m] = weighted{*x * weight, weight}
			}
		}
		h.merge(i, &part)
	}
}

func (h *history) span(i int64) span { return span{i << h.shift, (i + 1) << h.shift} }

func (h *history) merge(i int64, part *bucket) {
	b := h.buckets[i]
	if b == nil {
		h.buckets[i] = new(*part)
		return
	}
	b.reach = b.reach.union(part.reach)
	for m, w := range part.metrics {
		b.metrics[m].sum += w.sum
		b.metrics[m].weight += w.weight
	}
}

func (h *history) coarsen() {
	fine := h.buckets
	h.shift, h.buckets = h.shift+1, make(map[int64]*bucket, len(fine))
	for i, b := range fine {
		h.merge(i>>1, b)
	}
}

// means averages the buckets whose samples lie wholly in window, so that none
// of start-up leaks in, and says whether there were any.
func (h *history) means(window span) (means values, found bool) {
	var totals [metricCount]weighted
	for _, i := range slices.Sorted(maps.Keys(h.buckets)) {
		b := h.buckets[i]
		if !window.contains(b.reach) {
			continue
		}
		found = true
		// Time that two recorders both sampled counts once.
		covered := float64(h.span(i).overlap(b.reach))
		for m, w := range b.metrics {
			if w.weight > 0 {
				weight := min(w.weight, covered)
				totals[m].sum += w.sum / w.weight * weight
				totals[m].weight += weight
			}
		}
	}
	for m, total := range totals {
		if total.weight > 0 {
			// Rounded so that a constant 700 W does not come out as 699.9999999999.
			means[m] = stats.Finite(new(math.Round(total.sum/total.weight*1e4) / 1e4))
		}
	}
	return means, found
}
