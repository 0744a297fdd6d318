package sim

import (
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// readEvery is the hook's least time between two looks at its CUDA events.
const readEvery = 50 * time.Millisecond

// stamp is a mark's CUDA event, which the card reaches when it has run all that was queued before it.
type stamp struct{ marked, reached time.Duration }

func (s stamp) reading() event.Event {
	lag := s.reached - s.marked
	return event.Event{Kind: event.Reading, Name: trace.GPULag, At: int64(s.marked), Value: float64(lag)}
}

// markTimed sends a mark with a stamp. Steps here are long enough for the hook's budget to cover them all.
func (r *rank) markTimed(kind event.Kind, activity event.Activity) {
	if r.now-r.readAt > readEvery {
		r.readAt = r.now
		for ; len(r.unread) > 0 && r.unread[0].reached <= r.now; r.unread = r.unread[1:] {
			r.emit(r.unread[0].reading())
		}
	}
	r.unread = append(r.unread, stamp{r.now, max(r.now, r.card.free)})
	r.emit(event.Event{Kind: kind, Activity: activity, Timed: true})
}

// exit sends the hook's last readings. The rank has been worked out beyond now, so some are among its unsent events.
func (r *rank) exit(now time.Duration, emit func(event.Event)) {
	for _, s := range r.unread {
		r.emit(s.reading())
	}
	for _, e := range r.events {
		if e.Kind == event.Reading && e.At+int64(e.Value) < int64(now) {
			e.Time = int64(now)
			emit(e)
		}
	}
	emit(event.Event{Kind: event.Exit, PID: r.pid, Time: int64(now)})
}
