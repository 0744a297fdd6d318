// Package budget decides, for one process, which functions are probed all the
// time and when the others get a sampling window. It is a pure function of the
// time that probes have taken. docs/overhead.md gives the rules in words.
//
// It adds up all of a process's threads, and so bounds each of them.
package budget

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"
)

// Set is a set of function numbers.
type Set uint64

// Has reports whether a function is in the set.
func (s Set) Has(function uint8) bool { return s>>function&1 == 1 }

// All visits the functions of the set.
func (s Set) All(yield func(uint8) bool) {
	for ; s != 0 && yield(uint8(bits.TrailingZeros64(uint64(s)))); s &= s - 1 {
	}
}

const (
	second = int64(time.Second)
	// horizon is the time that the budget is averaged over.
	horizon = 10 * second
	// memory is the time constant of a function's recent cost. A cost rate held
	// under r takes at most r × (horizon + memory) in any horizon.
	memory = 2 * second

	// Shares of the budget: for exact counts while nothing is sampled and once
	// something is, for all probes together when windows are planned, and what
	// either gets even when marks have taken everything.
	exactShare       = 0.7
	exactBesideShare = 0.3
	plannedShare     = 0.5
	leastShare       = 0.1
	// No window opens while the last horizon has used this much.
	fullShare = 0.85
)

// Account is one process's spending.
type Account struct {
	// Fraction is how much of the process's time probes may take.
	Fraction  float64
	samplable Set
	// Sampled are the functions that are probed only in windows.
	Sampled Set

	start, now int64
	spent      [64]int64
	recent     [64]float64
	// seconds is a ring of what each of the last ten took.
	seconds [horizon / second]spending
	peak    spending
	total   int64

	// peakWindow is what the costliest of the latest windows cost.
	peakWindow float64
	trials     [64]trial
}

type spending struct{ all, unsampled int64 }

// New opens an account that may take a fraction of the process's time.
func New(fraction float64, samplable Set, now int64) *Account {
	return &Account{Fraction: fraction, samplable: samplable, start: now, now: now}
}

// Observe takes what each function's probes have cost so far.
func (a *Account) Observe(now int64, spent func(function uint8) int64) {
	for s := a.now/second + 1; s <= now/second && s <= a.now/second+int64(len(a.seconds)); s++ {
		a.seconds[s%int64(len(a.seconds))] = spending{}
	}
	decay := math.Exp(-float64(now-a.now) / float64(memory))
	a.now = now
	current := &a.seconds[now/second%int64(len(a.seconds))]
	for function := range uint8(len(a.spent)) {
		more := spent(function) - a.spent[function]
		a.spent[function] += more
		a.recent[function] = a.recent[function]*decay + float64(more)
		a.total += more
		current.all += more
		if !a.samplable.Has(function) {
			current.unsampled += more
		}
	}
	if last := a.lastHorizon(); last.all > a.peak.all {
		a.peak = last
	}
}

func (a *Account) lastHorizon() (sum spending) {
	for _, s := range a.seconds {
		sum.all += s.all
		sum.unsampled += s.unsampled
	}
	return sum
}

// Statement is what probes took: in all, as a fraction of the account's life and
// of its worst ten seconds, and at what rate those that cannot be sampled ran then.
type Statement struct {
	TotalNS               int64
	Mean, Peak, Unsampled float64
}

// Statement sums up the account so far.
func (a *Account) Statement() Statement {
	life := float64(max(a.now-a.start, 1))
	span := min(max(life, float64(second)), float64(horizon))
	peak, unsampled := float64(a.peak.all)/float64(horizon), float64(a.peak.unsampled)/span
	return Statement{a.total, float64(a.total) / life, peak, unsampled}
}

// rate is the fraction of recent time that a set's probes took.
func (a *Account) rate(functions Set) (sum float64) {
	for function := range functions.All {
		sum += a.recent[function]
	}
	return sum / float64(memory)
}

// exactLimit is the rate allowed to samplable functions that are counted
// exactly, after marks and blocking calls have been charged.
func (a *Account) exactLimit() float64 {
	limit := exactShare*a.Fraction - a.rate(^a.samplable)
	if a.Sampled != 0 {
		limit = min(limit, exactBesideShare*a.Fraction)
	}
	return max(limit, leastShare*a.Fraction)
}

// Demote starts sampling the hottest functions until the rest fit, and returns them.
func (a *Account) Demote() (demoted Set) {
	for a.Fraction < 1 && a.rate(a.samplable&^a.Sampled) > a.exactLimit() {
		exact := slices.Collect((a.samplable &^ a.Sampled).All)
		hottest := slices.MaxFunc(exact, func(f, g uint8) int { return cmp.Compare(a.recent[f], a.recent[g]) })
		a.startSampling(hottest)
		demoted |= 1 << hottest
	}
	return demoted
}

// Headroom is what exactly counted functions may take before Demote is due.
func (a *Account) Headroom() int64 {
	if a.Fraction >= 1 {
		return math.MaxInt64 / 2
	}
	const least = 100_000 // Fewer wake-ups are worth more than this precision.
	return max(int64((a.exactLimit()-a.rate(a.samplable&^a.Sampled))*float64(memory)), least)
}
