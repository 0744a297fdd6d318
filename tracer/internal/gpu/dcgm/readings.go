package dcgm

import (
	"math"
	"slices"
	"time"
)

// usualRefresh is how often an exporter takes new values unless told otherwise.
const usualRefresh = 30 * time.Second

// Work is SM activity, SM occupancy, tensor activity and DRAM activity, in percent.
type Work [4]*float64

// Reading is work that a card did at some time between From and To.
type Reading struct {
	Work     Work
	From, To time.Duration
}

// tracker dates one card's values. The exporter gives no times and repeats its
// values until the next refresh, so only a change shows that they are new.
type tracker struct {
	last   ratios
	seenAt time.Duration
	// refreshedAfter is a time before the refresh that gave the last values. It is
	// known from a change, and otherwise assumes the usual refresh.
	refreshedAfter time.Duration
	changeSeen     bool
	// sameSince is when the values were first seen, or last made a reading.
	sameSince time.Duration
}

// see takes the values of a scrape that ran from began to ended.
func (t *tracker) see(values ratios, began, ended time.Duration) (reading *Reading, frozen bool) {
	previous := t.seenAt
	t.seenAt = began
	switch {
	case previous == 0 || began-previous > usualRefresh:
		*t = tracker{last: values, seenAt: began, sameSince: began}
	case values != t.last:
		reading = &Reading{Work: values.work(), From: previous - usualRefresh, To: ended}
		// After a run of zeros, any number of refreshes may have gone unseen.
		if t.changeSeen && (!t.last.work().IsZero() || t.refreshedAfter > reading.From) {
			reading.From = t.refreshedAfter
		}
		t.last, t.refreshedAfter, t.changeSeen, t.sameSince = values, previous, true, began
	case began-t.sameSince < 2*usualRefresh:
	case values.work().IsZero():
		reading = &Reading{Work: values.work(), From: t.sameSince, To: ended}
		t.sameSince = began
	default:
		// A working card never repeats itself to six digits.
		frozen = true
	}
	return reading, frozen
}

func (r ratios) work() (work Work) {
	for f, field := range r {
		if field.Present && isRatio(field.Value) {
			work[f] = new(math.Round(field.Value*1e5) / 1e3)
		}
	}
	return work
}

// IsZero reports whether no figure is above zero.
func (w Work) IsZero() bool {
	return !slices.ContainsFunc(w[:], func(value *float64) bool { return value != nil && *value > 0 })
}
