package devicetime

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// host is what the traced process's threads did.
type host struct {
	trace *kineto.Trace
	// meanings are by name.
	meanings []meaning

	threads []*thread
	// main is the one that trains.
	main     *thread
	declared []kineto.Interval
	backward []kineto.Interval
	waits    []wait
}

type thread struct {
	*kineto.Thread
	// steps and phases count its marks. forward counts its operators outside the autograd engine.
	steps, phases, forward int
	runsBackward           bool
}

func readHost(t *kineto.Trace) *host {
	h := &host{trace: t, meanings: lo.Map(t.Names, func(name string, _ int) meaning { return meaningOf(name) })}
	t.Activities.Sort(func(a, b *kineto.Activity) bool { return a.Correlation < b.Correlation })
	h.threads = lo.Map(t.Threads, func(raw *kineto.Thread, _ int) *thread { return h.readThread(raw) })
	h.main = cmp.Or(lo.MaxBy(h.threads, isLikelierMain), &thread{Thread: &kineto.Thread{}})
	h.declared, h.backward, h.waits = h.declaredSteps(), h.backwardPasses(), h.findWaits()
	return h
}

func isLikelierMain(a, b *thread) bool {
	return cmp.Or(
		cmp.Compare(a.steps, b.steps),
		cmp.Compare(a.phases, b.phases),
		cmp.Compare(a.forward, b.forward),
		cmp.Compare(a.Calls.Len(), b.Calls.Len())) > 0
}

func outerFirst(a, b *kineto.Operator) bool {
	return a.Start < b.Start || a.Start == b.Start && a.End > b.End
}

// readThread sorts a thread's events, and gives each activity that it launched its launch.
func (h *host) readThread(raw *kineto.Thread) *thread {
	t := &thread{Thread: raw}
	// Old traces have no category for ranges.
	t.Operators.Keep(func(op *kineto.Operator) bool {
		isMark := h.meanings[op.Name].activity != event.Named
		if isMark {
			t.Ranges.Add(*op)
		}
		return !isMark
	})
	t.Operators.Sort(outerFirst)
	t.Ranges.Sort(outerFirst)
	t.Calls.Sort(func(a, b *kineto.Call) bool { return a.Start < b.Start })
	for r := range t.Ranges.All {
		if activity := h.meanings[r.Name].activity; activity == event.Step {
			t.steps++
		} else if activity != event.Named {
			t.phases++
		}
	}
	var backwardUntil int64
	for op := range t.Operators.All {
		if h.meanings[op.Name].isBackward {
			t.runsBackward, backwardUntil = true, max(backwardUntil, op.End)
		} else if op.Start >= backwardUntil {
			t.forward++
		}
	}
	operators, ranges := nesting{all: &t.Operators}, nesting{all: &t.Ranges}
	for call := range t.Calls.All {
		for activity := range h.launchedBy(call) {
			h.noteLaunch(activity, call, operators.around(call.Start), ranges.around(call.Start))
		}
	}
	return t
}

// sumOperators gives the costliest. It leaves out those outside the steps, such as in one that a capture ended in.
func (h *host) sumOperators(steps kineto.Interval, place Place) []trace.Operator {
	sums := lo.Map(h.trace.Names, func(name string, _ int) trace.Operator {
		return trace.Operator{Process: place.Process, Capture: place.Capture, Name: name}
	})
	for _, t := range h.threads {
		var open []*kineto.Operator
		for op := range startingIn(&t.Operators, steps) {
			for len(open) > 0 && open[len(open)-1].End <= op.Start {
				open = open[:len(open)-1]
			}
			if len(open) > 0 {
				caller := open[len(open)-1]
				sums[caller.Name].SelfNS -= min(op.End, caller.End) - op.Start
			}
			open = append(open, op)
			sums[op.Name].Count++
			sums[op.Name].SelfNS += op.Duration()
		}
	}
	sums = slices.DeleteFunc(sums, func(sum trace.Operator) bool { return sum.Count == 0 })
	slices.SortStableFunc(sums, func(a, b trace.Operator) int { return cmp.Compare(b.SelfNS, a.SelfNS) })
	return slices.Clone(sums[:min(len(sums), maxOperators)])
}

// nesting gives the operators that are open at each of a rising series of times.
type nesting struct {
	all  *kineto.List[kineto.Operator]
	next int
	open []*kineto.Operator
}

// around has the outermost first.
func (n *nesting) around(time int64) []*kineto.Operator {
	for ; n.next < n.all.Len() && n.all.At(n.next).Start <= time; n.next++ {
		if op := n.all.At(n.next); op.End > time {
			n.open = append(n.open, op)
		}
	}
	for len(n.open) > 0 && n.open[len(n.open)-1].End <= time {
		n.open = n.open[:len(n.open)-1]
	}
	return n.open
}

// launchedBy visits one activity or, for a CUDA graph, many. It needs them sorted by correlation.
func (h *host) launchedBy(call *kineto.Call) iter.Seq[*kineto.Activity] {
	// CUPTI gives a time of zero to an activity whose own it lost.
	const clockErrorNS = 1e9
	return func(visit func(*kineto.Activity) bool) {
		all := &h.trace.Activities
		at := sort.Search(all.Len(), func(i int) bool { return all.At(i).Correlation >= call.Correlation })
		for ; call.Correlation != 0 && at < all.Len() && all.At(at).Correlation == call.Correlation; at++ {
			if all.At(at).Start > call.Start-clockErrorNS && !visit(all.At(at)) {
				return
			}
		}
	}
}

// firstLaunchedBy gives nil if the trace has none.
func (h *host) firstLaunchedBy(call *kineto.Call) *kineto.Activity {
	for activity := range h.launchedBy(call) {
		return activity
	}
	return nil
}

func (h *host) noteLaunch(activity *kineto.Activity, call *kineto.Call, operators, ranges []*kineto.Operator) {
	if activity.Launched {
		return
	}
	activity.Launched, activity.Launch = true, call.Interval
	if len(operators) > 0 {
		activity.Operator = operators[len(operators)-1].Name
	}
	if activity.Collective != 0 || !isCommunication(h.trace.Names[activity.Name]) {
		return
	}
	// Older traces describe a collective on the host, or only name it there.
	for _, op := range slices.Backward(slices.Concat(ranges, operators)) {
		name, isNamed := strings.CutPrefix(h.trace.Names[op.Name], "nccl:")
		if op.Collective != 0 {
			activity.Collective = op.Collective
			return
		} else if isNamed && activity.Collective == 0 {
			activity.Collective = uint32(len(h.trace.Collectives))
			h.trace.Collectives = append(h.trace.Collectives, kineto.Collective{Name: name})
		}
	}
}

// declaredSteps are those of the profiler's schedule, or else of the hook.
func (h *host) declaredSteps() (steps []kineto.Interval) {
	var lastMark *kineto.Operator
	for r := range h.main.Ranges.All {
		switch {
		case h.meanings[r.Name].activity != event.Step:
		case h.trace.Names[r.Name] != StepMark:
			steps = append(steps, r.Interval)
		case lastMark != nil:
			steps, lastMark = append(steps, kineto.Interval{Start: lastMark.Start, End: r.Start}), r
		default:
			lastMark = r
		}
	}
	// A loop that ends while its profiler is on leaves a step that had only just begun.
	if n := len(steps); n > 1 && lastMark == nil && h.main.Operators.Len() > 0 && !h.worksIn(steps[n-1]) {
		return steps[:n-1]
	}
	return steps
}

// hostEvent is an operator, a range or a call.
type hostEvent interface{ When() kineto.Interval }

// startingIn visits those that start in an interval.
func startingIn[T hostEvent](all *kineto.List[T], within kineto.Interval) iter.Seq[*T] {
	return func(visit func(*T) bool) {
		at := sort.Search(all.Len(), func(i int) bool { return (*all.At(i)).When().Start >= within.Start })
		for at < all.Len() && (*all.At(at)).When().Start < within.End && visit(all.At(at)) {
			at++
		}
	}
}

func (h *host) worksIn(within kineto.Interval) bool {
	for op := range startingIn(&h.main.Operators, within) {
		if h.meanings[op.Name].isWork {
			return true
		}
	}
	for call := range startingIn(&h.main.Calls, within) {
		if strings.HasSuffix(h.meanings[call.Name].callKind, "launch") {
			return true
		}
	}
	return false
}

func (h *host) marksIn(within kineto.Interval) bool {
	for r := range startingIn(&h.main.Ranges, within) {
		if h.meanings[r.Name].activity != event.Named {
			return true
		}
	}
	return false
}

// backwardPasses joins the engine's operators, on any thread, until the main thread goes on with something else.
func (h *host) backwardPasses() []kineto.Interval {
	join := func(passes []kineto.Interval, next kineto.Interval) []kineto.Interval {
		if len(passes) == 0 {
			return append(passes, next)
		}
		last := &passes[len(passes)-1]
		if gap := (kineto.Interval{Start: last.End, End: next.Start}); gap.Duration() > 0 && (h.worksIn(gap) || h.marksIn(gap)) {
			return append(passes, next)
		}
		last.End = max(last.End, next.End)
		return passes
	}
	var ofThreads, passes []kineto.Interval
	for _, t := range h.threads {
		var own []kineto.Interval
		for op := range t.Operators.All {
			if t.runsBackward && (t != h.main || h.meanings[op.Name].isBackward) {
				own = join(own, op.Interval)
			}
		}
		ofThreads = append(ofThreads, own...)
	}
	slices.SortFunc(ofThreads, func(a, b kineto.Interval) int { return cmp.Compare(a.Start, b.Start) })
	for _, pass := range ofThreads {
		passes = join(passes, pass)
	}
	return passes
}

// extent is from the first of the host's events to the end of the last.
func (h *host) extent() kineto.Interval {
	whole := kineto.Interval{Start: math.MaxInt64}
	cover := func(i kineto.Interval) { whole.Start, whole.End = min(whole.Start, i.Start), max(whole.End, i.End) }
	for _, t := range h.threads {
		for op := range t.Operators.All {
			cover(op.Interval)
		}
		for r := range t.Ranges.All {
			cover(r.Interval)
		}
		for call := range t.Calls.All {
			cover(call.Interval)
		}
	}
	whole.Start = min(whole.Start, whole.End) // There may be none.
	return whole
}
