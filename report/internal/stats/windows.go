package stats

import "math"

// z95 is the standard normal's 97.5th percentile.
const z95 = 1.959964

// enoughHits is how many windows must have seen calls before the largest is trusted as a burst's size.
const enoughHits = 5

// Windows accumulates one process's sampling windows of one function.
type Windows struct {
	n float64
	// Sums over the windows of estimate e and period p.
	e, p, ee, ep, pp float64
	// countingVariance is what the variance would be if calls came at random.
	countingVariance float64
	largest          float64
	// hits are the windows that saw a call, and longest is the longest period.
	hits, longest float64
	// unseen is time that no window stands for.
	unseen float64
}

// Add takes a window that saw count calls and so estimates more for its period.
func (w *Windows) Add(count int64, estimate float64, durationNS, periodNS int64) {
	if !(estimate >= 0 && estimate < math.MaxInt64) {
		return
	}
	period := float64(max(periodNS, 1))
	if durationNS == 0 {
		w.unseen += period
		return
	}
	w.n++
	w.longest = max(w.longest, period)
	w.e += estimate
	w.p += period
	w.ee += estimate * estimate
	w.ep += estimate * period
	w.pp += period * period
	// Even an empty window could have seen one call.
	w.largest = max(w.largest, estimate, period/float64(max(durationNS, 1)))
	if count > 0 {
		w.hits++
		w.countingVariance += estimate * estimate / float64(count)
	}
}

// Merge adds other's windows.
func (w *Windows) Merge(other *Windows) {
	w.n, w.e, w.p, w.ee, w.ep, w.pp = w.n+other.n, w.e+other.e, w.p+other.p, w.ee+other.ee, w.ep+other.ep, w.pp+other.pp
	w.countingVariance, w.hits, w.unseen = w.countingVariance+other.countingVariance, w.hits+other.hits, w.unseen+other.unseen
	w.largest, w.longest = max(w.largest, other.largest), max(w.longest, other.longest)
}

// variance is that of the summed estimate, from how the windows differ from
// their common rate.
func (w *Windows) variance() float64 {
	if w.n < 2 {
		return w.ee
	}
	rate := w.e / w.p
	between := (w.ee - 2*rate*w.ep + rate*rate*w.pp) * w.n / (w.n - 1)
	return max(between, w.countingVariance)
}

// Unseen estimates the calls made in time that no window stands for, at each process's mean rate.
func Unseen(processes []*Windows) (calls float64) {
	for _, w := range processes {
		if w.n > 0 {
			calls += w.unseen * w.e / w.p
		}
	}
	return calls
}

// Margins says how far below and above the summed estimate of the processes the
// true count may lie, with 95% confidence.
//
// It is a gamma interval after Fay and Feuer, since a few windows that hit a
// burst make a skewed sum. Each bound allows for one window unlike those seen:
// the upper for another of the largest, the lower for an empty one. Ranks run
// in lockstep and may be sampled together, so their errors are taken to add up
// rather than to cancel.
//
// Where windows say too little, the bound is a thread that does nothing but make
// the call, each time for latencyNS.
func Margins(processes []*Windows, latencyNS float64) (below, above float64) {
	var total, deviation, largest, typical, unseen float64
	for _, w := range processes {
		busiest := 1 / max(latencyNS, 1)
		if w.hits >= enoughHits {
			busiest = w.largest / (w.p / w.n)
		}
		unseen += w.unseen * busiest
		if w.n == 0 {
			continue
		}
		total += w.e
		deviation += math.Sqrt(w.variance())
		largest += w.largest
		if w.hits < enoughHits {
			largest += max(w.longest*busiest-w.largest, 0)
		}
		typical += w.e / w.n
	}
	variance := deviation * deviation
	low := gammaQuantile(total-typical, variance+typical*typical, -z95)
	high := gammaQuantile(total+largest, variance+largest*largest, z95)
	return total - low, max(high-total, 0) + unseen
}

// gammaQuantile is Wilson and Hilferty's approximation, at the normal score z.
func gammaQuantile(mean, variance, z float64) float64 {
	if mean <= 0 {
		return 0
	}
	spread := variance / (9 * mean * mean)
	root := max(1-spread+z*math.Sqrt(spread), 0)
	return mean * root * root * root
}
