package event

import (
	"cmp"
	"math"
	"slices"
)

// Queue merges the events of all sources by time. Its zero value is empty.
type Queue struct {
	events []Event
	holds  []int64
	// hooked has the processes that the hook marks, and whether it has seen a backward pass there.
	hooked map[int32]bool
}

// Add takes an event, in any order. Those of equal times stay in the order in which they came.
func (q *Queue) Add(e Event) { q.events = append(q.events, e) }

// Hold tells the next Release that a source may still add events from this time on.
func (q *Queue) Hold(from int64) { q.holds = append(q.holds, from) }

// Release emits the events from before now and before every hold, and then a Tick.
func (q *Queue) Release(now int64, emit func(Event)) {
	before := slices.Min(append(q.holds, now))
	q.holds = q.holds[:0]
	q.emitBefore(before, emit)
	emit(Event{Kind: Tick, Time: before})
}

// Drain emits all that is left, when no source has more.
func (q *Queue) Drain(emit func(Event)) { q.emitBefore(math.MaxInt64, emit) }

func (q *Queue) emitBefore(before int64, emit func(Event)) {
	// Stable, because calls share the time of the mark that they follow.
	slices.SortStableFunc(q.events, func(a, b Event) int { return cmp.Compare(a.Time, b.Time) })
	n := 0
	for ; n < len(q.events) && q.events[n].Time < before; n++ {
		q.pass(q.events[n], emit)
	}
	q.events = slices.Delete(q.events, 0, n)
}

// pass keeps one of each mark. The probes come off a hooked process only some time after its hook has answered.
func (q *Queue) pass(e Event, emit func(Event)) {
	seesBackward, isHooked := q.hooked[e.PID]
	switch {
	case e.Kind == Hooked:
		if q.hooked == nil {
			q.hooked = map[int32]bool{}
		}
		q.hooked[e.PID] = seesBackward
		return
	case e.Kind == Exec || e.Kind == Exit:
		delete(q.hooked, e.PID)
	case isHooked && !e.Fallback && e.Activity == Backward:
		q.hooked[e.PID] = true
	case isHooked && e.Fallback && (seesBackward || e.Activity != Backward):
		e = Event{Kind: Cost, PID: e.PID, Time: e.Time, CostNS: e.CostNS}
	}
	emit(e)
}
