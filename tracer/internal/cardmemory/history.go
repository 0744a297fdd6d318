package cardmemory

import (
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// These are two of the hook's readings. The second is the process's peak so far.
const allocated, peak = "allocated_bytes", "peak_allocated_bytes"

const maxSamples = 96

// history is one process's. Its zero value is empty.
type history struct {
	// bySteps has the first sample after each step, and byBatches all those since the last step.
	bySteps, byBatches curve
	// peaks has the peak after each step.
	peaks curve
	// earlierPeak is what peak was when the last step ended.
	peak, earlierPeak *int64
}

// add takes what live tensors held after so many steps and batches.
func (h *history) add(steps, batches, bytes int64) {
	if n := len(h.bySteps); n > 0 && h.bySteps[n-1].x == steps {
		h.byBatches = h.byBatches.with(batches, bytes)
		return
	}
	h.bySteps, h.byBatches = h.bySteps.with(steps, bytes), h.byBatches[:0]
	if steps > 0 {
		h.earlierPeak, h.peaks = h.peak, h.peaks.with(steps, lo.FromPtr(h.peak))
	}
}

// rise gives the larger of the growth across steps and that since the last one, or nil.
func (h *history) rise() *trace.Rise {
	var since *trace.Rise
	if len(h.byBatches) > 2 {
		since = h.byBatches.rise("batch")
	}
	// What was read before the first update lacks the optimizer's state.
	trained := slices.DeleteFunc(slices.Clone(h.bySteps), func(p point) bool { return p.x == 0 })
	across := trained.rise("step")
	if across != nil && h.isOutgrown(across) {
		across = nil
	}
	if since != nil && (across == nil || since.Bytes > across.Bytes) {
		return since
	}
	return across
}

// isOutgrown is true if the peak has lately risen far faster. A batch that keeps growing does that, and leaves a
// slightly larger output behind at the end of each step.
func (h *history) isOutgrown(r *trace.Rise) bool {
	last, _ := lo.Last(h.peaks)
	middle, _ := lo.Find(h.peaks, func(p point) bool { return p.x >= last.x-r.Count/2 })
	return last.bytes-middle.bytes > 2*r.Bytes
}

// point has the highest so far too, which thinning would lose.
type point struct{ x, bytes, highest int64 }

// curve is in order of x.
type curve []point

// with adds a point. A full curve keeps its ends, and thins out with age.
func (c curve) with(x, bytes int64) curve {
	last, hasLast := lo.Last(c)
	if hasLast && last.x >= x {
		return c
	}
	next := point{x, bytes, max(bytes, last.highest)}
	if c = append(c, next); len(c) <= maxSamples {
		return c
	}
	gap := func(i int) float64 { return float64(c[i+1].x-c[i-1].x) / float64(next.x-c[i].x) }
	densest := 1
	for i := 2; i < len(c)-1; i++ {
		if gap(i) < gap(densest) {
			densest = i
		}
	}
	return slices.Delete(c, densest, densest+1)
}

// rise finds the longest steady growth that lasts to the curve's end. It goes by what was never freed again.
func (c curve) rise(unit string) *trace.Rise {
	floor := slices.Clone(c)
	for i := len(floor) - 2; i >= 0; i-- {
		floor[i].bytes = min(floor[i].bytes, floor[i+1].bytes)
	}
	for i, first := range floor {
		rest, last := floor[i:], floor[len(floor)-1]
		// Two points are enough only if there are no more, since one jump is no trend.
		if len(rest) < min(len(c), 4) || len(rest) < 2 {
			break
		}
		// What only swings about ends no higher than it has been.
		isNew := last.bytes-first.highest >= (last.bytes-first.bytes)/2
		if rest[1].bytes > first.bytes && isNew && rest.isSteady() {
			return &trace.Rise{Bytes: last.bytes - first.bytes, Count: last.x - first.x, Unit: unit}
		}
	}
	return nil
}

// isSteady is true if each third has a fair part of the growth.
func (c curve) isSteady() bool {
	first, last := c[0], c[len(c)-1]
	parts, before := int64(min(len(c)-1, 3)), first.bytes
	for part := int64(1); part <= parts; part++ {
		end := first.x + (last.x-first.x)*part/parts
		reached := c[slices.IndexFunc(c, func(p point) bool { return p.x >= end })].bytes
		if reached-before < (last.bytes-first.bytes)/(3*parts) {
			return false
		}
		before = reached
	}
	return true
}
