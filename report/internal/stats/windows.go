package stats

import "math"

// z95 is the standard normal's 97.5th percentile.
const z95 = 1.959964

// enoughHits is how many windows must have seen calls before the largest is trusted as a burst's size.
const enoughHits = 5

// Windows accumulates one process's sampling windows of one function.
type Windows struct {
	N float64
	// Sums over the windows of estimate e and period p.
	E, P, Ee, Ep, Pp float64
	// CountingVariance is what the variance would be if calls came at random.
	CountingVariance float64
	Largest          float64
	// Hits are the windows that saw a call, and Longest is the longest period.
	Hits, Longest float64
	// Unseen is time that no window stands for.
	Unseen float64
}

// Add takes a window that saw count calls and so estimates more for its period.
func (w *Windows) Add(count int64, estimate float64, durationNS, periodNS int64) {
	if !(estimate >= 0 && estimate < math.MaxInt64) {
		return
	}
	period := float64(max(periodNS, 1))
	if durationNS == 0 {
		w.Unseen += period
		return
	}
	w.N++
	w.Longest = max(w.Longest, period)
	w.E += estimate
	w.P += period
	w.Ee += estimate * estimate
	w.Ep += estimate * period
	w.Pp += period * period
	// Even an empty window could have seen one call.
	w.Largest = max(w.Largest, estimate, period/float64(max(durationNS, 1)))
	if count > 0 {
		w.Hits++
		w.CountingVariance += estimate * estimate / float64(count)
	}
}

// Merge adds other's windows.
func (w *Windows) Merge(other *Windows) {
	w.N, w.E, w.P, w.Ee, w.Ep, w.Pp = w.N+other.N, w.E+other.E, w.P+other.P, w.Ee+other.Ee, w.Ep+other.Ep, w.Pp+other.Pp
	w.CountingVariance, w.Hits, w.Unseen = w.CountingVariance+other.CountingVariance, w.Hits+other.Hits, w.Unseen+other.Unseen
	w.Largest, w.Longest = max(w.Largest, other.Largest), max(w.Longest, other.Longest)
}

// variance is that of the summed estimate, from how the windows differ from
// their common rate.
func (w *Windows) variance() float64 {
	if w.N < 2 {
		return w.Ee
	}
	rate := w.E / w.P
	between := (w.Ee - 2*rate*w.Ep + rate*rate*w.Pp) * w.N / (w.N - 1)
	return max(between, w.CountingVariance)
}

// Unseen estimates the calls made in time that no window stands for, at each process's mean rate.
func Unseen(processes []*Windows) (calls float64) {
	for _, w := range processes {
		if w.N > 0 {
			calls += w.Unseen * w.E / w.P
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
		if w.Hits >= enoughHits {
			busiest = w.Largest / (w.P / w.N)
		}
		unseen += w.Unseen * busiest
		if w.N == 0 {
			continue
		}
		total += w.E
		deviation += math.Sqrt(w.variance())
		largest += w.Largest
		if w.Hits < enoughHits {
			largest += max(w.Longest*busiest-w.Largest, 0)
		}
		typical += w.E / w.N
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
