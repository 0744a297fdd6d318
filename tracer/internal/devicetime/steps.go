package devicetime

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// mark is an event for the step builder, in less room.
type mark struct {
	time, length int64
	name         kineto.Name
	thread       uint16
	kind         event.Kind
	activity     event.Activity
}

// inOrder nests marks of equal times: inner ones end first, and outer ones begin first.
func inOrder(a, b mark) int {
	order := func(m mark) int64 {
		if m.kind == event.Begin {
			return 1<<62 - m.length
		}
		return m.length
	}
	return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(order(a), order(b)))
}

func appendPair(marks []mark, when kineto.Interval, m mark) []mark {
	m.time, m.length, m.kind = when.Start, max(when.Duration(), 1), event.Begin
	marks = append(marks, m)
	if m.activity == event.ZeroGrad || m.activity == event.Forward {
		return marks
	}
	m.time, m.kind = when.Start+m.length, event.End
	return append(marks, m)
}

// phaseMarks are what the probes would have seen of the training thread.
func (h *host) phaseMarks() (marks []mark) {
	for _, step := range h.declared {
		marks = appendPair(marks, step, mark{activity: event.Step})
		if len(h.backward) == 0 {
			marks = appendPair(marks, step, mark{activity: event.ForwardPass})
		}
	}
	if len(h.declared) == 0 {
		// The first step then starts with the trace, and not at its first backward pass.
		marks = appendPair(marks, kineto.Interval{Start: h.extent().Start}, mark{activity: event.ZeroGrad})
	}
	for _, pass := range h.backward {
		marks = appendPair(marks, pass, mark{activity: event.Backward})
	}
	for r := range h.main.Ranges.All {
		activity := h.meanings[r.Name].activity
		isInSteps := len(h.declared) == 0 || r.End > h.declared[0].Start
		if activity != event.Named && activity != event.Step && isInSteps {
			marks = appendPair(marks, r.Interval, mark{activity: activity})
		}
	}
	return marks
}

func (h *host) rangeMarks() (marks []mark) {
	for number, t := range h.threads {
		for r := range t.Ranges.All {
			// The collectives' own are opened in C++, and are no part of the job's code.
			name := h.trace.Names[r.Name]
			if h.meanings[r.Name].activity == event.Named && !strings.HasPrefix(name, "nccl:") && !strings.HasPrefix(name, "gloo:") {
				marks = appendPair(marks, r.Interval, mark{activity: event.Named, name: r.Name, thread: uint16(number)})
			}
		}
	}
	return marks
}

// waitMarks joins the launches that block, which come by the thousand, into a few waits that are as long in all.
func (h *host) waitMarks(phases []mark) (marks []mark) {
	longestJoin := int64(time.Millisecond)
	if n := int64(len(h.declared)); n > 0 {
		longestJoin = max(longestJoin, (h.declared[n-1].End-h.declared[0].Start)/n/50)
	}
	var joinUntil int64
	for _, w := range h.waits {
		next := mark{time: w.End, length: w.Duration(), kind: event.Blocked, activity: event.GPUWait}
		if w.cause != fullQueue {
			marks, joinUntil = append(marks, next), 0
			continue
		}
		next.length -= usualLaunch
		if w.End < joinUntil {
			next.length += marks[len(marks)-1].length
			marks[len(marks)-1] = next
			continue
		}
		marks, joinUntil = append(marks, next), min(w.End+longestJoin, nextMark(phases, w.End, math.MaxInt64))
	}
	return marks
}

// build runs the step builder. Without details, its spans say what the host was doing even while it was blocked.
func (h *host) build(id trace.Process, epoch time.Time, details bool) trace.Rows {
	phases := h.phaseMarks()
	slices.SortStableFunc(phases, inOrder)
	marks := phases
	if details {
		marks = slices.Concat(phases, h.rangeMarks(), h.waitMarks(phases))
		slices.SortStableFunc(marks, inOrder)
	}
	builder := steps.NewBuilder(id.Origin, epoch)
	builder.Add(event.Event{Kind: event.Start, PID: id.PID, Rank: id.Rank})
	var counted kineto.Interval
	for _, m := range marks {
		e := event.Event{Time: m.time, PID: id.PID, Thread: uint32(m.thread), Kind: m.kind, Activity: m.activity, Duration: m.length}
		if m.activity == event.Named {
			e.Name = event.CleanName([]byte(h.trace.Names[m.name]))
		}
		builder.Add(e)
		if details && m.activity != event.Named && m.kind != event.Blocked && m.time >= counted.End {
			counted = kineto.Interval{Start: m.time, End: nextMark(phases, m.time, m.time)}
			for _, sum := range h.sumCalls(counted) {
				builder.Add(event.Event{Kind: event.Called, PID: id.PID, Time: m.time, Calls: sum})
			}
		}
	}
	builder.Finish()
	return builder.Take()
}

// nextMark is the time of the first that comes later than a time.
func nextMark(marks []mark, time, ifNone int64) int64 {
	if at := sort.Search(len(marks), func(i int) bool { return marks[i].time > time }); at < len(marks) {
		return marks[at].time
	}
	return ifNone
}

// sumCalls sums those between two marks, as the probes do.
func (h *host) sumCalls(between kineto.Interval) (sums []*trace.Call) {
	byName := map[kineto.Name]*trace.Call{}
	for _, t := range h.threads {
		for call := range startingIn(&t.Calls, between) {
			kind := h.meanings[call.Name].callKind
			if kind == "" {
				continue
			}
			if byName[call.Name] == nil {
				api := event.CleanName([]byte(h.trace.Names[call.Name]))
				byName[call.Name] = &trace.Call{API: api, Kind: kind, Coverage: 1}
				sums = append(sums, byName[call.Name])
			}
			event.CountCall(byName[call.Name], call.Duration())
		}
	}
	return sums
}

// noStep is the number of an evaluation.
const noStep = -1

// stretch is the time from its start to the next one's, in one phase of a step.
type stretch struct {
	start, step int64
	phase       string
}

// timeline tiles the time from the first step to the end of the last. Its last stretch only marks that end.
type timeline []stretch

func (h *host) timeline() (all timeline) {
	rows := h.build(trace.Process{}, time.Unix(0, 0), false)
	spans, whole := rows.Spans, 0
	var end int64
	for _, row := range rows.Steps {
		start := row.Start.UnixNano()
		if row.Kind == trace.Eval {
			if whole > 0 {
				all = append(all, stretch{start, noStep, trace.Eval})
			}
			continue
		}
		// This shows only in a step with too many spans to keep.
		all = append(all, stretch{start, row.Step, "other"})
		for ; len(spans) > 0 && (*spans[0].StepKind == trace.Eval || *spans[0].Step == row.Step); spans = spans[1:] {
			if *spans[0].StepKind == trace.Train {
				all = append(all, stretch{spans[0].Start.UnixNano(), row.Step, spans[0].Name})
			}
		}
		// Starts are cut to microseconds.
		whole, end = len(all), start+row.DurationNS+int64(time.Microsecond)
	}
	return append(all[:whole], stretch{start: end, step: noStep, phase: "other"})
}

func (t timeline) steps() int64 {
	if len(t) < 2 {
		return 0
	}
	return t[len(t)-2].step + 1
}

func (t timeline) whole() kineto.Interval {
	return kineto.Interval{Start: t[0].start, End: t[len(t)-1].start}
}

// ofSteps gives the part from one step up to another, which may be none.
func (t timeline) ofSteps(first, end int64) timeline {
	startOf := func(step int64) int {
		if at := slices.IndexFunc(t, func(s stretch) bool { return s.step >= step }); at >= 0 {
			return at
		}
		return len(t) - 1
	}
	from, to := startOf(first), startOf(end)
	return append(slices.Clone(t[from:to]), stretch{start: t[to].start, step: noStep, phase: "other"})
}

// find gives the place of the stretch that holds a time, or of the nearest.
func (t timeline) find(time int64) int {
	return max(sort.Search(len(t)-1, func(i int) bool { return t[i].start > time })-1, 0)
}
