package model

import "time"

// Interval is from one Unix microsecond up to, but not including, another.
type Interval struct{ FromUS, ToUS int64 }

// EndingAt is the interval that a sample covers. It is never empty.
func EndingAt(end time.Time, ns int64) Interval {
	return Interval{FromUS: end.UnixMicro() - max(ns/1000, 1), ToUS: end.UnixMicro()}
}

// StartingAt is the interval of a row that has a start. It is never empty.
func StartingAt(start time.Time, ns int64) Interval {
	return Interval{FromUS: start.UnixMicro(), ToUS: start.UnixMicro() + max(ns/1000, 1)}
}

// Seconds is its length.
func (i Interval) Seconds() float64 { return float64(i.ToUS-i.FromUS) / 1e6 }

// NS is its length in nanoseconds, which is negative if it ends before it starts.
func (i Interval) NS() float64 { return 1e3 * float64(i.ToUS-i.FromUS) }

// Union spans both, and any gap between them.
func (i Interval) Union(o Interval) Interval {
	return Interval{min(i.FromUS, o.FromUS), max(i.ToUS, o.ToUS)}
}

// Overlap is the time that is in both. If there is none, it ends before it starts.
func (i Interval) Overlap(o Interval) Interval {
	return Interval{max(i.FromUS, o.FromUS), min(i.ToUS, o.ToUS)}
}

// OverlapUS is the length of that, or 0.
func (i Interval) OverlapUS(o Interval) int64 {
	both := i.Overlap(o)
	return max(both.ToUS-both.FromUS, 0)
}

// Contains is true if none of o is outside.
func (i Interval) Contains(o Interval) bool { return i.FromUS <= o.FromUS && o.ToUS <= i.ToUS }
