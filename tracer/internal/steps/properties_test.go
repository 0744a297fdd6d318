package steps

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"pgregory.net/rapid"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

type stepKey struct {
	pid  int32
	kind string
	step int64
}

// checkInvariants checks what holds for any stream of events.
func checkInvariants(t failer, events []event.Event, rows trace.Rows) {
	t.Helper()
	ends, counts, durations := map[int32]time.Time{}, map[stepKey]int64{}, map[stepKey]int64{}
	// Only threads that each train have rows that overlap.
	trainers := map[int32]map[uint32]bool{}
	training := []event.Activity{event.Backward, event.ZeroGrad, event.Optimizer, event.GraphLaunch, event.Replay}
	for _, e := range events {
		if e.Kind == event.Begin && slices.Contains(training, e.Activity) {
			if trainers[e.PID] == nil {
				trainers[e.PID] = map[uint32]bool{}
			}
			trainers[e.PID][e.Thread] = true
		}
	}
	for _, s := range rows.Steps {
		var sum int64
		for _, phase := range s.Phases() {
			if phase.NS != nil && *phase.NS < 0 {
				t.Fatalf("%s is negative in %+v", phase.Name, s)
			} else if phase.NS != nil {
				sum += *phase.NS
			}
		}
		if sum != s.DurationNS {
			t.Fatalf("the phases add up to %d in %+v", sum, s)
		}
		checkDeviceColumns(t, &s)
		if len(trainers[s.PID]) < 2 && s.Start.Before(ends[s.PID]) {
			t.Fatalf("%+v starts before the last row's end, %v", s, ends[s.PID])
		}
		ends[s.PID] = s.Start.Add(time.Duration(s.DurationNS)).Truncate(time.Microsecond)
		series := stepKey{pid: s.PID, kind: s.Kind}
		if s.Step != counts[series] {
			t.Fatalf("%+v should have number %d", s, counts[series])
		}
		counts[series]++
		durations[stepKey{s.PID, s.Kind, s.Step}] = s.DurationNS
	}

	spanned := map[stepKey]int64{}
	for _, s := range rows.Spans {
		if s.DurationNS < 0 || s.Step != nil && counts[stepKey{pid: s.PID, kind: *s.StepKind}] <= *s.Step {
			t.Fatalf("%+v is negative, or in no row", s)
		}
		if s.Kind == trace.PhaseSpan {
			spanned[stepKey{s.PID, *s.StepKind, *s.Step}] += s.DurationNS
		}
	}
	for key, sum := range spanned {
		if sum != durations[key] {
			t.Fatalf("the spans of %v add up to %d, not %d", key, sum, durations[key])
		}
	}

	checkDeviceSpans(t, rows)

	made, emitted := map[string]int64{}, map[string]int64{}
	for _, e := range events {
		if e.Kind == event.Called {
			made[fmt.Sprint(e.PID, e.Calls.API)] += e.Calls.Count
		}
	}
	for _, c := range rows.Calls {
		emitted[fmt.Sprint(c.PID, c.API)] += c.Count
		if c.Step != nil && durations[stepKey{c.PID, *c.StepKind, *c.Step}] == 0 {
			t.Fatalf("%+v is in a step that has no time for it", c)
		}
	}
	if !maps.Equal(made, emitted) {
		t.Fatalf("calls made: %v; emitted: %v", made, emitted)
	}
}

func checkDeviceColumns(t failer, s *trace.Step) {
	t.Helper()
	sum, isSampled := int64(0), false
	for _, phase := range s.DevicePhases() {
		if phase.NS != nil && *phase.NS < 0 {
			t.Fatalf("%s is negative on the GPU's clock in %+v", phase.Name, s)
		} else if phase.NS != nil {
			sum, isSampled = sum+*phase.NS, true
		}
	}
	if s.DeviceDurationNS != nil && (*s.DeviceDurationNS < 0 || *s.GPULagNS < 0) {
		t.Fatalf("it took %d with a lag of %d in %+v", *s.DeviceDurationNS, *s.GPULagNS, s)
	}
	// The report tells a sampled step by its other.
	if isSampled && (s.DeviceOtherNS == nil || s.DeviceDurationNS == nil || sum != *s.DeviceDurationNS) {
		t.Fatalf("the phases on the GPU's clock add up to %d in %q", sum, describeDevice([]trace.Step{*s}))
	}
}

// checkDeviceSpans holds each phase's spans to its column, in the steps that have any.
func checkDeviceSpans(t failer, rows trace.Rows) {
	t.Helper()
	spanned := map[stepKey]map[string]int64{}
	for _, s := range rows.Spans {
		if s.DeviceDurationNS != nil && (*s.DeviceDurationNS < 0 || *s.GPULagNS < 0) {
			t.Fatalf("%+v is negative on the GPU's clock", s)
		}
		if s.Kind == trace.DevicePhaseSpan {
			key := stepKey{s.PID, *s.StepKind, *s.Step}
			if spanned[key] == nil {
				spanned[key] = map[string]int64{}
			}
			spanned[key][s.Name] += s.DurationNS
		}
	}
	for _, s := range rows.Steps {
		want := map[string]int64{}
		for _, phase := range s.DevicePhases() {
			if phase.NS != nil && *phase.NS > 0 {
				want[trace.DevicePrefix+phase.Name] = *phase.NS
			}
		}
		if got := spanned[stepKey{s.PID, s.Kind, s.Step}]; got != nil && !maps.Equal(got, want) {
			t.Fatalf("the spans of %+v add up to %v, not %v", s, got, want)
		}
	}
}

var pauses = rapid.SampledFrom([]int64{0, 0, 1, 1500, ms, 3 * ms, 3 * ms, 40 * ms, 6000 * ms, 50000 * ms})

var bracketed = rapid.SampledFrom(append(slices.Repeat([]event.Activity{event.Fetch, event.Backward, event.Optimizer}, 4),
	event.Named, event.ForwardPass, event.Eval, event.Step, event.Replay, event.Compiled))

var kinds = rapid.SampledFrom([]event.Kind{
	event.Begin, event.End, event.Blocked, event.Called, event.Cost, event.Gap, event.Exec, event.Tick, event.Reported,
	event.Joined, event.UsesOptimizer, event.Graphed,
})

// anyEvents makes short phrases of events. Most are well formed, or hardly any
// stream would reach a second step, and some repeat, as loops do.
func anyEvents(t *rapid.T) (events []event.Event) {
	phrase := rapid.Custom(func(t *rapid.T) []event.Event {
		e := event.Event{
			Time: pauses.Draw(t, "pause"), Duration: pauses.Draw(t, "duration"), CostNS: rapid.Int64Range(0, 9).Draw(t, "cost"),
			PID:      rapid.SampledFrom([]int32{1, 1, 1, 1, 1, 2}).Draw(t, "pid"),
			Thread:   rapid.SampledFrom([]uint32{1, 1, 1, 1, 1, 2}).Draw(t, "thread"),
			Kind:     kinds.Draw(t, "kind"),
			Activity: event.Activity(rapid.IntRange(0, int(event.Named)).Draw(t, "activity")),
			Declared: rapid.Bool().Draw(t, "declared"), Name: rapid.SampledFrom([]string{"", "a", "FSDP::a"}).Draw(t, "name"),
			Optimizer: rapid.Int64Range(0, 3).Draw(t, "optimizer"),
			Calls:     &trace.Call{API: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "api"), Count: 1, Coverage: 1},
		}
		if e.Kind == event.Blocked {
			e.Activity = event.GPUWait + e.Activity%3
		}
		if rapid.Bool().Draw(t, "alone") {
			return []event.Event{e}
		}
		e.Kind, e.Activity = event.Begin, bracketed.Draw(t, "bracketed")
		end := e
		end.Kind, end.Time = event.End, e.Duration
		if e.Activity == event.Backward && e.Declared {
			reducing := e
			reducing.Activity = event.Reducing
			return []event.Event{e, reducing, end}
		}
		return []event.Event{e, end}
	})
	for _, loop := range rapid.SliceOfN(rapid.SliceOfN(phrase, 1, 8), 1, 12).Draw(t, "loops") {
		events = append(events, slices.Repeat(slices.Concat(loop...), rapid.SampledFrom([]int{1, 1, 2, 6, 40}).Draw(t, "repeats"))...)
	}
	for i := 1; i < len(events); i++ {
		events[i].Time += events[i-1].Time
	}
	return events
}

func TestAnyStreamKeepsTheInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		events := anyEvents(t)
		rows, _ := build(events)
		checkInvariants(t, events, rows)
	})
}

// withAnyClock stamps marks, and adds answers and totals that need make no sense. It moves no mark.
func withAnyClock(t *rapid.T, bare []event.Event) (events []event.Event) {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	rarely := rapid.SampledFrom([]float64{0, 0, 0.02, 0.5})
	unstamped, unanswered := rarely.Draw(t, "unstamped"), rarely.Draw(t, "unanswered")
	reordered, longestLag := rarely.Draw(t, "reordered"), pauses.Draw(t, "lag")
	var unread []event.Event
	for _, e := range bare {
		if e.Kind == event.Tick {
			events = append(events, e)
			continue
		}
		e.Timed = e.Kind != event.Exec && random.Float64() >= unstamped
		more := []event.Event{{Kind: event.Reading, Name: "launches", At: e.Time, Value: float64(random.IntN(9))}}
		if e.Timed && random.Float64() >= unanswered {
			unread = append(unread, lagOf(e.Time, random.Int64N(longestLag+1)))
			unread[len(unread)-1].PID = e.PID
		}
		if random.Float64() < reordered {
			slices.Reverse(unread)
		}
		for ; len(unread) > 0 && unread[0].PID == e.PID && random.IntN(4) > 0; unread = unread[1:] {
			more = append(more, unread[0])
		}
		events = append(events, e)
		for _, next := range more {
			next.PID, next.Time = e.PID, e.Time
			events = append(events, next)
		}
	}
	return events
}

func TestAnyClockKeepsTheInvariantsAndEveryRow(t *testing.T) {
	outline := func(rows trace.Rows) map[stepKey]string {
		all := map[stepKey]string{}
		for _, s := range rows.Steps {
			all[stepKey{s.PID, s.Kind, s.Step}] = fmt.Sprint(s.Start, s.DurationNS)
		}
		return all
	}
	rapid.Check(t, func(t *rapid.T) {
		bare := anyEvents(t)
		events := withAnyClock(t, bare)
		rows, _ := build(events)
		checkInvariants(t, events, rows)
		if want, _ := build(bare); !maps.Equal(outline(rows), outline(want)) {
			t.Fatalf("got %q\nwant %q", describe(rows.Steps), describe(want.Steps))
		}
	})
}

func TestThreadsThatEachTrainKeepAllTheirSteps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var events []event.Event
		want := map[string]int{}
		for thread := range rapid.IntRange(2, 4).Draw(t, "threads") {
			fwd, steps := rapid.IntRange(5, 30).Draw(t, "forward"), rapid.IntRange(10, 20).Draw(t, "steps")
			on := fmt.Sprint("@", thread+2)
			script := fmt.Sprint(float64(thread)*0.37, times(steps, fmt.Sprintf("fetch:1%s zero%[1]s %d backward:%d%[1]s step:1%[1]s", on, fwd, 20+thread)))
			own := play(script)
			events, want[fmt.Sprint(20+thread)] = append(events, own[:len(own)-1]...), steps
		}
		slices.SortStableFunc(events, func(a, b event.Event) int { return int(a.Time - b.Time) })
		rows, _ := build(events)
		checkInvariants(t, events, rows)
		got := map[string]int{}
		for _, s := range rows.Steps {
			if s.Kind == trace.Train {
				got[millis(*s.BackwardNS)]++
			}
		}
		if !maps.Equal(got, want) {
			t.Fatalf("steps by their backward pass: got %v, want %v", got, want)
		}
	})
}

// ordinaryLoop plants the phases of a loop with a DataLoader, and returns its
// script and the description of each step.
func ordinaryLoop(t *rapid.T) (script string, want []string) {
	length := func(name string) int { return rapid.IntRange(2, 1500).Draw(t, name) }
	batches, optimizers := rapid.IntRange(1, 4).Draw(t, "batches"), rapid.IntRange(1, 3).Draw(t, "optimizers")
	closure := rapid.Bool().Draw(t, "closure")
	for step := range rapid.IntRange(1, 20).Draw(t, "steps") {
		fetch, fwd, bwd, wait, update, other := length("fetch"), length("forward"), length("backward"), length("wait"), length("update"), 0
		if step > 0 {
			other = rapid.IntRange(0, 9000).Draw(t, "logging")
		}
		work := fmt.Sprintf(" call:launch %d backward{ cost:1 %d sync:%d@2 }backward ", fwd, bwd, wait)
		script += fmt.Sprintf(" %d %s fetch:%d ", other, times(batches-1, fmt.Sprintf("fetch:%d %s", fetch, work)), fetch)
		if closure {
			script += fmt.Sprintf("step{ %s %d }step", work, update)
		} else {
			script += fmt.Sprintf("%s step:%d", work, update)
		}
		script += times(optimizers-1, fmt.Sprintf("step:%d", update))
		want = append(want, fmt.Sprintf("train data=%d forward=%d backward=%d optimizer=%d gpu_wait=%d other=%d",
			batches*fetch, batches*fwd, batches*bwd, optimizers*update, batches*wait, other))
	}
	return script + rapid.SampledFrom([]string{"", endOfPass}).Draw(t, "ending"), want
}

func TestOrdinaryLoopsGiveWhatWasPlanted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		script, want := ordinaryLoop(t)
		events := play(script)
		rows, stats := build(events)
		checkInvariants(t, events, rows)
		var got []string
		for i := range rows.Steps {
			got = append(got, describe(rows.Steps[i:i+1])...)
		}
		if !slices.Equal(got, want) || stats != (Stats{}) {
			t.Fatalf("got %q with %+v\nwant %q", got, stats, want)
		}
		if ticked, _ := build(ticking(events)); !reflect.DeepEqual(ticked, rows) {
			t.Fatalf("ticks changed the rows to %q", describe(ticked.Steps))
		}
	})
}

// repeater feeds a builder one script again and again, taking rows at each tick.
type repeater struct {
	*Builder
	events        []event.Event
	period        int64
	now, nextTick int64
}

func newRepeater(script string) *repeater {
	events := play(script)
	exit := len(events) - 1
	return &repeater{Builder: NewBuilder(origin, epoch), events: events[:exit], period: events[exit].Time}
}

func (r *repeater) repeat(n int) {
	for range n {
		for _, e := range r.events {
			e.Time, e.At = e.Time+r.now, e.At+r.now
			r.Add(e)
		}
		if r.now += r.period; r.now >= r.nextTick {
			r.Add(event.Event{Kind: event.Tick, Time: r.now})
			r.nextTick = r.now + tickEvery
			r.Take()
		}
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryIsFlat(t *testing.T) {
	for name, script := range map[string]string{
		"training":           plain,
		"no DataLoader":      "10 backward:20 step:4",
		"compiled optimizer": markless,
		"evaluation":         "fetch:3 100",
		"no marks":           "10",
		"ranges alone":       "[a 10 ]",
		"declared steps":     "[a make:3 ] save:2 [never-closed }row",
		"stamps answered":    "stamp:all [a" + onCard + "] drain 1",
		"stamps unanswered":  "stamp:all mute" + onCard + "drain 1",
	} {
		r := newRepeater(script + " call:launch cost:0.01")
		r.repeat(5_000)
		before := liveHeap()
		r.repeat(50_000)
		if grown := liveHeap() - before; grown > 256<<10 {
			t.Errorf("%s: the heap grew by %d bytes", name, grown)
		}
		runtime.KeepAlive(r)
	}
}

func TestAStepThatNeverEndsIsDropped(t *testing.T) {
	r := newRepeater("forward 1")
	r.repeat(2*maxPending + 2)
	if got := r.Stats().BrokenSteps; got != 2 {
		t.Errorf("%d broken steps, want 2", got)
	}
}

func BenchmarkPlainLoop(b *testing.B) {
	r := newRepeater(`fetch:0.2 cost:0.001 zero call:launch cost:0.001 1 backward{ call:launch cost:0.001 1 }backward
		0.1 step{ call:launch 0.5 }step call:sync cost:0.001 sync:0.2`)
	b.ReportAllocs()
	for b.Loop() {
		r.repeat(1)
	}
}
