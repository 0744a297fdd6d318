package devicetime

import (
	"cmp"
	"math"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// launchLatency is how long an idle card may take to start what has been launched.
	launchLatency = int64(20 * time.Microsecond)
	longGap       = int64(time.Millisecond)
	maxDebts      = 64
)

// A host that waits for its card loses the lead that would have kept the card fed afterwards. So a
// wait answers for the idle time that follows it, up to its own length: that much, removing it would save.
type debt struct {
	cause string
	ns    int64
}

type idleCauses struct {
	// waits have yet to become debts, of which the latest is last.
	waits []wait
	debts []debt

	rows  []trace.Idle
	rowOf map[idleKey]int
}

type idleKey struct {
	step         int64
	phase, cause string
}

// explainIdle divides the gaps between activities by what the host was doing until it made the next launch.
func explainIdle(t *kineto.Trace, phases timeline, waits []wait) []trace.Idle {
	l := idleCauses{waits: waits, rowOf: map[idleKey]int{}}
	partition(t, func(g kineto.Interval, next *kineto.Activity) {
		launch, isLong := next.Launch, g.Duration() >= longGap
		hostUntil := g.End
		if launch.End <= g.Start || launch.End < g.End-launchLatency {
			hostUntil = max(launch.End, g.Start)
			l.add(phases[phases.find(launch.Start)], trace.IdleWhileQueued, g.End-hostUntil, isLong)
		}
		for from := g.Start; from < hostUntil; {
			at, to := phases.find(from), hostUntil
			if next := phases[at+1].start; next > from {
				to = min(to, next)
			}
			l.blameHost(phases[at], kineto.Interval{Start: from, End: to}, isLong)
			from = to
		}
	})
	return l.rows
}

func (l *idleCauses) blameHost(during stretch, idle kineto.Interval, isLong bool) {
	for ; len(l.waits) > 0 && l.waits[0].Start < idle.End; l.waits = l.waits[1:] {
		if w := l.waits[0]; w.cause != fullQueue {
			l.debts = append(l.debts[max(len(l.debts)-maxDebts, 0):], debt{w.cause, w.Duration()})
		}
	}
	// These phases answer for all their own idle time, which still pays the debts off.
	own := ""
	if during.phase == trace.IdleForData || during.phase == trace.IdleForCheckpoint {
		own = during.phase
	}
	rest := idle.Duration()
	for rest > 0 && len(l.debts) > 0 {
		latest := &l.debts[len(l.debts)-1]
		paid := min(rest, latest.ns)
		rest, latest.ns = rest-paid, latest.ns-paid
		l.add(during, cmp.Or(own, latest.cause), paid, isLong)
		if latest.ns == 0 {
			l.debts = l.debts[:len(l.debts)-1]
		}
	}
	l.add(during, cmp.Or(own, trace.IdleForHost), rest, isLong)
}

func (l *idleCauses) add(during stretch, cause string, ns int64, isLong bool) {
	if ns == 0 {
		return
	}
	key := idleKey{during.step, during.phase, cause}
	at, known := l.rowOf[key]
	if !known {
		at, l.rowOf[key] = len(l.rows), len(l.rows)
		l.rows = append(l.rows, trace.Idle{Step: new(during.step), Phase: during.phase, Cause: cause})
	}
	l.rows[at].DurationNS += ns
	if isLong {
		l.rows[at].LongNS += ns
	}
}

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

// partition gives each instant of the span to one activity, as its ExposedNS. Among activities of one use, the first
// to start has it. They must be in time order. idle gets each gap that is left, with the activity that ends it.
func partition(t *kineto.Trace, idle func(gap kineto.Interval, next *kineto.Activity)) {
	if t.Activities.Len() == 0 {
		return
	}
	// running has, for each use, the activities that have started and may not have ended.
	var running [useCount][]*kineto.Activity
	now := t.Activities.At(0).Start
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
	for next := range t.Activities.All {
		advance(next.Start)
		if now < next.Start {
			idle(kineto.Interval{Start: now, End: next.Start}, next)
		}
		now = next.Start
		running[useOf(t, next)] = append(running[useOf(t, next)], next)
	}
	advance(math.MaxInt64)
}
