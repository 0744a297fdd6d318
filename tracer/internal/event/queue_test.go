package event

import (
	"testing"

	"pgregory.net/rapid"
)

// Each source adds its events late and in any order, and holds the queue back meanwhile.
func TestEventsOfAllSourcesComeOutOnceAndInTimeOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q Queue
		var last Event
		added, emitted := 0, 0
		emit := func(e Event) {
			if e.Time < last.Time || e.Kind != Tick && e.Time == last.Time && e.Value < last.Value {
				t.Fatalf("%+v came after %+v", e, last)
			}
			last = e
			if e.Kind != Tick {
				emitted++
			}
		}
		heardUpTo := make([]int64, 3)
		for now := int64(10); now < 100; now += 10 {
			for source, from := range heardUpTo {
				for _, at := range rapid.SliceOfN(rapid.Int64Range(from, now), 0, 4).Draw(t, "times") {
					added++
					q.Add(Event{Kind: Begin, Time: at, Value: float64(added)})
				}
				heardUpTo[source] = rapid.Int64Range(from, now).Draw(t, "hold")
				q.Hold(heardUpTo[source])
			}
			q.Release(now, emit)
			if want := min(heardUpTo[0], heardUpTo[1], heardUpTo[2]); last.Kind != Tick || last.Time != want {
				t.Fatalf("the release ended with %+v, want a tick at %d", last, want)
			}
		}
		q.Drain(emit)
		if emitted != added {
			t.Fatalf("%d events of %d came out", emitted, added)
		}
	})
}
