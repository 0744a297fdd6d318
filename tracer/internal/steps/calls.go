package steps

import (
	"slices"
	"sort"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	second = int64(time.Second)
	// callHold is how long calls wait to learn their step. With the writer's
	// delay it keeps the loss to a SIGKILL under a minute.
	callHold = 45 * second
)

type timedCall struct {
	time int64
	*trace.Call
}

type charge struct {
	time, ns int64
	sampled  bool
}

func (p *process) charge(e event.Event) {
	if e.CostNS == 0 {
		return
	}
	p.isCharged = true
	if n := len(p.charges); n > 0 && p.charges[n-1].time == p.now && p.charges[n-1].sampled == e.Sampled {
		p.charges[n-1].ns += e.CostNS
		return
	}
	p.charges = append(p.charges, charge{p.now, e.CostNS, e.Sampled})
}

// takeCharges sums the charges from start to end, and forgets all before end.
func (p *process) takeCharges(start, end int64) (all, sampled int64) {
	n := 0
	for ; n < len(p.charges) && p.charges[n].time < end; n++ {
		if cost := p.charges[n]; cost.time >= start {
			all += cost.ns
			if cost.sampled {
				sampled += cost.ns
			}
		}
	}
	p.charges = dropFirst(p.charges, n)
	return all, sampled
}

func (p *process) callsBefore(end int64) []timedCall {
	return p.calls[:sort.Search(len(p.calls), func(i int) bool { return p.calls[i].time >= end })]
}

// dropFirst removes the head of a queue. It reuses the array where that takes
// little copying, as it does once a step in an ordinary loop.
func dropFirst[T any](queue []T, n int) []T {
	if len(queue)-n <= n {
		return slices.Delete(queue, 0, n)
	}
	return queue[n:]
}

func (p *process) emitStepCalls(row *heldRow) {
	p.releaseCalls(row.whole.start)
	first, calls, phases := len(p.out.rows.Calls), p.callsBefore(row.whole.end), row.doing
	for _, c := range calls {
		for phases[0].end <= c.time {
			phases = phases[1:]
		}
		call := *c.Call
		call.Start = row.step.Start
		call.StepKind = &row.kind
		call.Step = &row.number
		call.Phase = &phaseNames[phases[0].phase]
		p.emitCall(first, call)
	}
	p.calls = dropFirst(p.calls, len(calls))
}

// releaseCalls emits the calls made before a time as belonging to no step.
func (p *process) releaseCalls(before int64) {
	first, current, calls := 0, int64(-1), p.callsBefore(before)
	for _, c := range calls {
		if start := c.time - c.time%second; start != current {
			first, current = len(p.out.rows.Calls), start
		}
		call := *c.Call
		call.Start = p.out.wallTime(current)
		p.emitCall(first, call)
	}
	p.calls = dropFirst(p.calls, len(calls))
}

// emitCall adds call to its like among the rows from first on, or starts a new row.
func (p *process) emitCall(first int, call trace.Call) {
	rows := &p.out.rows
	for i := first; i < len(rows.Calls); i++ {
		row := &rows.Calls[i]
		if row.API == call.API && row.Captured == call.Captured && (row.Coverage == 1) == (call.Coverage == 1) &&
			ptr.Equal(row.Phase, call.Phase) && ptr.Equal(row.Direction, call.Direction) &&
			ptr.Equal(row.Communicator, call.Communicator) {
			mergeCall(row, &call)
			return
		}
	}
	call.Process = p.id
	call.LatencyNS, call.LatencyCount = slices.Clone(call.LatencyNS), slices.Clone(call.LatencyCount)
	rows.Calls = append(rows.Calls, call)
}

func mergeCall(into, from *trace.Call) {
	estimate := float64(into.Count)/into.Coverage + float64(from.Count)/from.Coverage
	into.Count += from.Count
	if estimate > 0 {
		into.Coverage = float64(into.Count) / estimate
	}
	into.Failures += from.Failures
	into.TotalNS += from.TotalNS
	if into.Bytes != nil && from.Bytes != nil {
		into.Bytes = new(*into.Bytes + *from.Bytes)
	} else {
		into.Bytes = nil
	}
	for i, latency := range from.LatencyNS {
		event.AddLatency(into, latency, from.LatencyCount[i])
	}
}
