package devicetime

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// slowCopy is as in the probes: an asynchronous copy that took so long has waited for the card.
	slowCopy = int64(100 * time.Microsecond)
	// A launch takes about usualLaunch. It blocks once about a thousand are queued, not all of which a trace has.
	usualLaunch, slowLaunch = int64(5 * time.Microsecond), int64(20 * time.Microsecond)
	deepQueue               = 500
	// PyTorch follows a blocking copy with a synchronize, within copyTail.
	copyTail = int64(100 * time.Microsecond)
	// fullQueue is the cause of a wait that never leaves the card idle.
	fullQueue = "full_queue"
)

// wait is a call in which the host was blocked by the card. Its cause is one of trace.Idle's, or fullQueue.
type wait struct {
	kineto.Interval
	cause string
}

// drivesCard is false of a thread, such as a loader's that pins memory, whose waits do not hold training up.
func (h *host) drivesCard(t *thread, _ int) bool {
	// Some traces number a thread's calls and its operators differently.
	return t == h.main || t.runsBackward || t.Operators.Len() == 0 && h.main.Calls.Len() == 0
}

func (h *host) findWaits() (waits []wait) {
	queue := &queue{activities: &h.trace.Activities}
	for _, t := range lo.Filter(h.threads, h.drivesCard) {
		var last wait
		for call := range t.Calls.All {
			next := wait{call.Interval, h.causeOfWait(call, queue)}
			if next.cause == trace.IdleForSynchronize && last.cause == trace.IdleForPageableCopy && next.Start-last.End < copyTail {
				next.cause = last.cause
			}
			if next.cause != "" {
				waits = append(waits, next)
			}
			last = next
		}
	}
	slices.SortStableFunc(waits, func(a, b wait) int { return cmp.Compare(a.Start, b.Start) })
	return waits
}

func (h *host) causeOfWait(call *kineto.Call, queue *queue) string {
	kind := h.meanings[call.Name].callKind
	if kind == "sync" {
		return trace.IdleForSynchronize
	}
	if kind != "copy" && call.Duration() < slowLaunch {
		return ""
	}
	switch activity := h.firstLaunchedBy(call); {
	case activity == nil:
	case activity.Kind == kineto.Copy && strings.Contains(h.trace.Names[activity.Name], "(Pageable ->"):
		return trace.IdleForPageableCopy
	// A copy that has ended by the time that its call returns has drained the queue, as reading a result does.
	case activity.Kind == kineto.Copy && call.Duration() >= slowCopy && activity.End <= call.End:
		return trace.IdleForSynchronize
	case call.Duration() >= slowLaunch && kind != "graph_launch" && queue.isDeepAt(call.Start):
		return fullQueue
	}
	return ""
}

// queue tells how many activities had been launched and had yet to start.
type queue struct {
	activities        *kineto.List[kineto.Activity]
	launched, started []int64
}

func (q *queue) isDeepAt(time int64) bool {
	if q.launched == nil {
		q.launched, q.started = make([]int64, 0, q.activities.Len()), make([]int64, 0, q.activities.Len())
		for activity := range q.activities.All {
			// One with no launch was queued before the trace began.
			q.launched, q.started = append(q.launched, activity.Launch.Start), append(q.started, activity.Start)
		}
		slices.Sort(q.launched)
		slices.Sort(q.started)
	}
	launched, _ := slices.BinarySearch(q.launched, time)
	started, _ := slices.BinarySearch(q.started, time)
	return launched-started >= deepQueue
}
