package sim

import (
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Launches are seen only in one window a Tick, at a random place in it.
const (
	launchAPI    = "cuLaunchKernel"
	windowLength = 3 * time.Millisecond
	coverage     = float64(windowLength) / float64(Tick)
)

type window struct {
	start time.Duration
	count int64
}

// windowOf is the window of the Tick that holds t.
func (r *rank) windowOf(t time.Duration) *window {
	tick := t.Truncate(Tick)
	if r.windows[tick] == nil {
		r.windows[tick] = &window{start: tick + scale(Tick-windowLength, r.job.random.Float64()).Truncate(time.Microsecond)}
	}
	return r.windows[tick]
}

// sampleLaunches counts those of n evenly spaced launches that fall in a window.
func (r *rank) sampleLaunches(from, to time.Duration, n int) {
	var w *window
	var seen *trace.Call
	for i := range n {
		t := from + (to-from)*time.Duration(i)/time.Duration(n)
		if w == nil || t >= w.start.Truncate(Tick)+Tick {
			w, seen = r.windowOf(t), nil
		}
		if t < w.start || t >= w.start+windowLength {
			continue
		}
		if seen == nil {
			seen = &trace.Call{API: launchAPI, Kind: "launch", Coverage: coverage}
			r.emitAt(t, event.Event{Kind: event.Called, Calls: seen, Sampled: true})
		}
		event.CountCall(seen, int64(r.job.vary(5*time.Microsecond, 0.3)))
		w.count++
	}
}

func (r *rank) takeWindow(tick time.Duration) trace.Window {
	w := r.windowOf(tick)
	delete(r.windows, tick)
	return trace.Window{
		Process: trace.Process{Origin: r.job.origin, PID: r.pid, Rank: &r.number},
		Start:   r.job.wallTime(w.start), DurationNS: int64(windowLength), PeriodNS: int64(Tick),
		API: launchAPI, Count: w.count, EstimatedCount: float64(w.count) / coverage,
	}
}
