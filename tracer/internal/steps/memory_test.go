package steps

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Each of these takes 50 ms: data until 5, forward until 15, backward until 40 and the update until 45.
const fedStep, unfedStep = " fetch:5 10 backward:25 step:5 5 ", " 15 backward:25 step:5 5 "

func reading(name string, atMS, sentMS, value int64) event.Event {
	return event.Event{
		Kind: event.Reading, PID: 100, Name: name, At: atMS * ms, Time: sentMS * ms, Value: float64(value),
	}
}

// buildWith puts each reading before the marks of its time, as the hook does.
func buildWith(script string, readings ...event.Event) trace.Rows {
	events := slices.Concat(readings, play(script))
	slices.SortStableFunc(events, func(a, b event.Event) int { return int(a.Time - b.Time) })
	rows, _ := build(events)
	return rows
}

func rise(fromMS, toMS, bytes int64, hasGap bool) []event.Event {
	window, peak := reading("peak_window_ns", fromMS, toMS, 0), reading("peak_allocated_bytes", fromMS, toMS, bytes)
	window.At, peak.At = window.At+1, peak.At+1
	if hasGap {
		window.Value = float64(window.Time - window.At)
	}
	return []event.Event{window, peak}
}

func TestAPeakIsPlacedOnlyAsFarAsItsReadsShow(t *testing.T) {
	fed, unfed := "100"+times(4, fedStep), "100"+times(4, unfedStep)
	for name, c := range map[string]struct {
		script   string
		readings []event.Event
		want     string
	}{
		"in forward":        {fed, rise(155, 165, 9, false), "9 train 1 forward"},
		"in backward":       {fed, rise(165, 190, 9, false), "9 train 1 backward"},
		"after an update":   {fed, rise(145, 150, 9, false), "9 train 1 other"},
		"in a whole step":   {fed, rise(145, 195, 9, true), "9 train 1"},
		"over several":      {fed, rise(145, 295, 9, true), "9 by 3"},
		"at start-up":       {fed, rise(20, 100, 9, false), "9 startup"},
		"with no loader":    {unfed, rise(20, 115, 9, false), "9 before_backward"},
		"before that":       {unfed, rise(20, 50, 9, false), "9 startup"},
		"after every step":  {fed, rise(295, 300, 9, false), "9 ending"},
		"or in the last":    {fed, rise(195, 300, 9, true), "9"},
		"with no step":      {"100", rise(20, 50, 9, false), "9"},
		"twice in one step": {fed, append(rise(155, 165, 8, false), rise(165, 190, 9, false)...), "9 train 1 backward"},
		"a new limit":       {fed, append(rise(155, 165, 9, false), rise(165, 190, 9, false)...), "9 train 1 forward"},
		"a later one":       {fed, append(rise(105, 115, 9, false), rise(265, 290, 9, false)...), "9 train 0 forward; 9"},
	} {
		var got []string
		for _, p := range buildWith(c.script, c.readings...).Peaks {
			text := fmt.Sprint(p.AllocatedBytes)
			if p.Step != nil {
				text += fmt.Sprint(" ", *p.StepKind, " ", *p.Step)
			}
			if p.ByStep != nil {
				text += fmt.Sprint(" by ", *p.ByStep)
			}
			got = append(got, strings.TrimSpace(text+" "+ptr.Deref(p.Phase, "")))
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyAStepThatWasReadAtBothEndsHasCounts(t *testing.T) {
	var readings []event.Event
	// The read at 165 is in the middle of a step whose end was not read.
	for at, frees := range map[int64]int64{45: 2, 95: 5, 145: 5, 165: 6, 245: 20, 295: 21} {
		readings = append(readings, reading("allocated_bytes", at, at, at), reading(freesSoFar, at, at, frees))
	}
	var got []string
	for _, row := range buildWith(times(6, fedStep), readings...).Steps {
		got = append(got, fmt.Sprint(ptr.Deref(row.AllocatedBytes, -1), ptr.Deref(row.SegmentsFreed, -1)))
	}
	if want := []string{"45 -1", "95 3", "145 0", "-1 -1", "245 -1", "295 1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
