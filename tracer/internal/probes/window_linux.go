package probes

import (
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/budget"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
)

const (
	// warmUp lets the first hits after an attach, which fault pages in, go by.
	warmUp = int64(100 * time.Microsecond)
	// longestCall is how long after a window its calls are waited for.
	longestCall = int64(500 * time.Millisecond)
)

// window is one look at a program's sampled functions. It stands for the time
// from where the one before left off until the next is due, or
// until it is settled if that is sooner.
type window struct {
	program        *program
	number         uint32
	functions      budget.Set
	planned, until int64
	calls          [64][]event.Event // By function.

	// The window's goroutine sets start and end and then opened; abandoned and
	// then drained, the time after which no call counts; cost and then closed.
	start, end, abandoned, cost int64
	drained                     atomic.Int64
	opened, closed              atomic.Bool
}

func (s *Source) runWindow(w *window, hot map[*loaded][]bpf.Site, length int64) {
	defer w.closed.Store(true)
	probed := w.program.probed
	spent := func() (sum int64) {
		for function := range w.functions.All {
			sum += probed.Spent(function)
		}
		return sum
	}
	sleepUntil(w.planned)
	before, whole := spent(), true
	for l, sites := range hot {
		_, err := l.windowed(sites)
		s.attachFailed(l, err)
		whole = whole && err == nil
	}
	if whole {
		w.start = bpf.Now() + warmUp
		w.end = w.start + length
		probed.Window(w.number, w.start, w.end)
		w.opened.Store(true)
		sleepUntil(w.end)
		w.abandoned = awaitCalls(probed, spent, length)
		w.drained.Store(bpf.Now())
	}
	var detaching []<-chan struct{}
	for l := range hot {
		gone, _ := l.windowed(nil)
		detaching = append(detaching, gone)
	}
	for _, gone := range detaching {
		<-gone
	}
	w.cost = spent() - before
}

// awaitCalls waits for the calls that outlast a window, which are the tail and most of
// the total, and says how many it gave up on.
func awaitCalls(probed probedProcess, spent func() int64, length int64) (inFlight int64) {
	// A blocked thread hits no probe, but others may.
	limit := spent() + length
	// This counts only the time asked for: whatever held the recorder up for longer may have held the job too.
	var waited int64
	for inFlight = probed.InFlight(); inFlight > 0 && waited < longestCall && spent() < limit; inFlight = probed.InFlight() {
		pause := min(max(waited/4, warmUp), length)
		sleepUntil(bpf.Now() + pause)
		waited += pause
	}
	return max(inFlight, 0)
}

// sleepUntil is exact. time.Sleep may be milliseconds late with the probes still on,
// and tends to end with another timer, such as the one that starts a burst of calls.
func sleepUntil(deadline int64) {
	if fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK); err == nil {
		timer := os.NewFile(uintptr(fd), "timer")
		if unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME, &unix.ItimerSpec{Value: unix.NsecToTimespec(deadline)}, nil) == nil {
			_, _ = timer.Read(make([]byte, 8))
		}
		_ = timer.Close()
	}
	time.Sleep(time.Duration(deadline - bpf.Now()))
}
