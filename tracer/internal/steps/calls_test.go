package steps

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func placeCalls(script string) (places []string) {
	rows, _ := build(ticking(play(script)))
	for _, c := range rows.Calls {
		place := fmt.Sprintf("%d %s at %s", c.Count, c.API, millis(int64(c.Start.Sub(epoch))))
		if c.Step != nil {
			place += fmt.Sprintf(" in %s %d %s", *c.StepKind, *c.Step, *c.Phase)
		}
		places = append(places, place)
	}
	return places
}

func TestCallsLandInTheirStepAndPhase(t *testing.T) {
	equal(t, placeCalls(`1500 call:init 100
		fetch{ call:pin 3 }fetch call:launch 5 call:launch call:sync sync:5
		backward{ call:launch@2 20 }backward call:clip 1 step{ call:launch 4 }step call:log 2
		fetch:3 call:launch 8 fetch:3 8`+plain+`call:free 900`),
		"1 init at 1000",
		"1 pin at 1600 in train 0 data",
		"2 launch at 1600 in train 0 forward",
		"1 sync at 1600 in train 0 forward",
		"1 launch at 1600 in train 0 backward",
		"1 clip at 1600 in train 0 other",
		"1 launch at 1600 in train 0 optimizer",
		"1 log at 1638 in eval 0 other",
		"1 launch at 1638 in eval 0 forward",
		"1 free at 1000")
}

func TestCallsOutsideStepsAreSummedBySecond(t *testing.T) {
	equal(t, placeCalls(times(5, "call:launch 450")), "3 launch at 0", "2 launch at 1000")
}

func TestCallsDoNotWaitForEverForTheirStep(t *testing.T) {
	equal(t, placeCalls("fetch:3 call:early 50000 call:late 10 backward:20 step:4"), "1 early at 0", "1 late at 0 in train 0 forward")
}

func TestCallsOfABrokenStepAreKept(t *testing.T) {
	equal(t, placeCalls(plain+"fetch:3 call:launch gap 5 backward{ call:launch 5 }backward step:4"+plain), "2 launch at 0")
}

func mergeCalls(calls ...trace.Call) []trace.Call {
	var events []event.Event
	for _, c := range calls {
		events = append(events, event.Event{Kind: event.Called, Calls: &c})
	}
	rows, _ := build(events)
	return rows.Calls
}

func TestLikeCallsMerge(t *testing.T) {
	first := trace.Call{Count: 2, Coverage: 0.5, Failures: 1, TotalNS: 40, Bytes: new(int64(8)), LatencyNS: []int64{10, 30}, LatencyCount: []int64{1, 1}}
	second := trace.Call{Count: 3, Coverage: 0.1875, TotalNS: 80, Bytes: new(int64(4)), LatencyNS: []int64{20, 30}, LatencyCount: []int64{1, 2}}
	want := trace.Call{
		Process: trace.Process{Origin: origin}, Start: epoch, Count: 5, Coverage: 0.25, Failures: 1, TotalNS: 120,
		Bytes: new(int64(12)), LatencyNS: []int64{10, 20, 30}, LatencyCount: []int64{1, 1, 3},
	}
	if got := mergeCalls(first, second); !reflect.DeepEqual(got, []trace.Call{want}) {
		t.Errorf("got %+v", got)
	}
	equal(t, first.LatencyCount, 1, 1)

	second.Bytes = nil
	if got := mergeCalls(first, second); got[0].Bytes != nil {
		t.Error("a partial sum of bytes is not null")
	}
	if got := mergeCalls(trace.Call{Coverage: 1}, trace.Call{Coverage: 1}); got[0].Coverage != 1 {
		t.Errorf("rows with no calls have coverage %v", got[0].Coverage)
	}
}

func TestUnlikeCallsStayApart(t *testing.T) {
	for name, change := range map[string]func(*trace.Call){
		"api":          func(c *trace.Call) { c.API = "other" },
		"direction":    func(c *trace.Call) { c.Direction = new("dtoh") },
		"captured":     func(c *trace.Call) { c.Captured = true },
		"communicator": func(c *trace.Call) { c.Communicator = new(int32(1)) },
		"sampled":      func(c *trace.Call) { c.Coverage = 0.5 },
	} {
		one := trace.Call{Count: 1, Coverage: 1, Direction: new("htod")}
		other := one
		change(&other)
		if got := mergeCalls(one, other); len(got) != 2 {
			t.Errorf("calls that differ in %s were merged", name)
		}
	}
}

func TestProbeCostsLandInTheirStep(t *testing.T) {
	events := play("cost:64 5 fetch:3 cost:1 sampled:2 10 backward:20 step:4 cost:4" + plain + plain + "cost:32")
	events[1].CostNS = 8 * ms
	rows, _ := build(events)
	var got []string
	for _, s := range rows.Steps {
		got = append(got, millis(*s.SamplingCostNS)+" of "+millis(*s.ProbeCostNS))
	}
	equal(t, got, "2 of 11", "0 of 4", "0 of 0")
}
