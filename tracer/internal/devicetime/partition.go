package devicetime

import (
	"iter"

	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
)

// What a card runs counts in this order: an instant belongs to the first that applies.
const (
	computing = iota
	communicating
	copying
	useCount
)

func useOf(t *kineto.Trace, a *kineto.Activity) int {
	switch {
	case a.Kind != kineto.Kernel:
		return copying
	case isCommunication(t.Names[a.Name]):
		return communicating
	}
	return computing
}

// gap is a time in which the card ran nothing, until the activity at next began.
type gap struct {
	kineto.Interval
	next int
}

// partition gives each instant of the span to one activity, as its ExposedNS, and yields the gaps
// that are left. Among activities of one use, the first to start has it. They must be in time order.
func partition(t *kineto.Trace) iter.Seq[gap] {
	return func(yield func(gap) bool) {
		all := &t.Activities
		if all.Len() == 0 {
			return
		}
		// running has, for each use, the activities that have started and may not have ended.
		var running [useCount][]*kineto.Activity
		now := all.At(0).Start
		advance := func(until int64) {
			for use := range running {
				for len(running[use]) > 0 && now < until {
					first := running[use][0]
					if end := min(first.End, until); end > now {
						first.ExposedNS += end - now
						now = end
					}
					if first.End <= now {
						running[use] = running[use][1:]
					}
				}
			}
		}
		for i := range all.Len() {
			next := all.At(i)
			advance(next.Start)
			if now < next.Start && !yield(gap{kineto.Interval{Start: now, End: next.Start}, i}) {
				return
			}
			now = next.Start
			running[useOf(t, next)] = append(running[useOf(t, next)], next)
		}
		advance(1<<63 - 1)
	}
}
