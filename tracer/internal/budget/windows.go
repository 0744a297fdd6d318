package budget

import "time"

const (
	// A window is this long for each hundredth of the budget, within these bounds.
	windowPerPercent = 3 * time.Millisecond
	shortestWindow   = 500 * time.Microsecond
	longestWindow    = 100 * time.Millisecond
	// peakFade is how much of the costliest window is remembered after each later one.
	peakFade = 0.85

	// A function goes back to exact counts once that would have cost less than
	// coolShare of their limit over a whole trial.
	coolShare    = 0.5
	firstTrial   = 10 * second
	trialWindows = 20
)

// trial is what exact counts of a sampled function would have cost since start.
type trial struct {
	start, length int64
	windows       int
	cost          float64
}

func (a *Account) startSampling(function uint8) {
	if a.Sampled == 0 {
		a.peakWindow = float64(a.WindowLength())
	}
	a.Sampled |= 1 << function
	// Each return to sampling has cost a burst, so the next trial is longer.
	a.trials[function] = trial{start: a.now, length: max(firstTrial, 2*a.trials[function].length)}
}

// WindowLength is how long a window stays open.
func (a *Account) WindowLength() int64 {
	return int64(min(max(time.Duration(a.Fraction*100*float64(windowPerPercent)), shortestWindow), longestWindow))
}

// Pause is the time from one window's start to the next, at least about least.
// random, from 0 to 1, keeps windows from falling in step with the job. Ask
// before the window opens: a pause that depended on what the window saw would
// give busy moments more weight than idle ones.
func (a *Account) Pause(least int64, random float64) int64 {
	allowance := max(plannedShare*a.Fraction-a.rate(^a.Sampled), leastShare*a.Fraction)
	return int64(max(a.peakWindow/allowance, float64(least)) * (0.5 + random))
}

// Affords reports whether a window may open now.
func (a *Account) Affords() bool {
	last := a.lastHorizon()
	whole := a.Fraction * float64(horizon)
	// Where marks alone overrun, windows still get their least share.
	return float64(last.all)+a.peakWindow < fullShare*whole ||
		float64(last.unsampled) > fullShare*whole && float64(last.all-last.unsampled) < 2*leastShare*whole
}

// Closed takes what a window cost, all told. An empty one says nothing of what
// a busy one costs, and must not bring windows closer in a job's busy stretches.
func (a *Account) Closed(cost int64) {
	if cost > 0 {
		a.peakWindow = max(float64(cost), a.peakWindow*peakFade)
	}
}

// Estimated takes what counting a function exactly would have cost in the period of one window.
func (a *Account) Estimated(function uint8, cost float64) {
	a.trials[function].windows++
	a.trials[function].cost += cost
}

// Promote stops sampling the functions that have cooled down, and returns them.
func (a *Account) Promote() (promoted Set) {
	for function := range a.Sampled.All {
		t := &a.trials[function]
		if a.now-t.start < t.length || t.windows < trialWindows {
			continue
		}
		if t.cost/float64(a.now-t.start) < coolShare*(a.exactLimit()-a.rate(a.samplable&^a.Sampled)) {
			promoted |= 1 << function
			a.recent[function] = 0
		}
		*t = trial{start: a.now, length: t.length}
	}
	a.Sampled &^= promoted
	return promoted
}

// Scale is how many calls each of a thread's calls in a window stands for.
// The probes slowed the very rate that they counted, so what they cost the
// thread is taken out of both the window and the period.
func Scale(window, period, cost int64) float64 {
	// Past nine tenths, the error in the cost would be all that is left.
	cost = min(cost, window*9/10)
	return max(float64(period-cost)/float64(window-cost), 1)
}
