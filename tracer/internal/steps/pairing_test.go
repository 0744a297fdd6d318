package steps

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"pgregory.net/rapid"
)

// loops each give one step.
var loops = map[string]string{
	"plain":             plain,
	"no DataLoader":     "zero 10 backward:20 1 step:4",
	"accumulation":      times(3, micro) + "step:4",
	"GAN":               gan,
	"closure":           "fetch:3 1 step{ 10 zero 1 backward:20 4 }step",
	"wrapped optimizer": micro + "step{ 1 step:4 1 }step",
	"reentrant":         "fetch:3 10 backward{ 5 backward:5 backward:5 }backward step:4",
	"nested loaders":    "fetch{ fetch:1 fetch:1 1 }fetch 10 backward:20 step:4",
	"waits":             "fetch:3 4 sync:6 backward{ 5 comm:15 }backward step:4",
	"declared":          "row{ make:3 pass:10 2 }row",
	"declared ends":     "make:3 pass:10 2 }row",
	"declared around":   "row{" + plain + "}row",
}

func trainSteps(rows trace.Rows) []trace.Step {
	return slices.DeleteFunc(rows.Steps, func(s trace.Step) bool { return s.Kind != trace.Train })
}

// drawLoop gives the events of some steps, and how many each has.
func drawLoop(t *rapid.T, leastSteps int) (events []event.Event, steps, perStep int) {
	script := loops[rapid.SampledFrom(slices.Sorted(maps.Keys(loops))).Draw(t, "loop")]
	t.Log(script)
	steps = rapid.IntRange(leastSteps, 60).Draw(t, "steps")
	return play(times(steps, script)), steps, len(play(script)) - 1
}

func buildLive(t *rapid.T, events []event.Event) ([]trace.Step, Stats) {
	if rapid.Bool().Draw(t, "ticks") {
		events = ticking(events)
	}
	rows, stats := build(events)
	checkInvariants(t, events, rows)
	return trainSteps(rows), stats
}

func TestOneMissingMarkIsCountedAndCostsOnlyItsOwnStep(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		events, steps, perStep := drawLoop(t, 5)
		whole, _ := build(events)
		// What is lost in the last step cannot be told from a job that was cut short.
		at := rapid.IntRange(0, (steps-2)*perStep-1).Draw(t, "dropped")
		dropped := events[at]
		got, stats := buildLive(t, slices.Delete(slices.Clone(events), at, at+1))

		hasTwin := dropped.Kind != event.Blocked && isPaired(dropped.Activity)
		// A step may end with no Begin.
		isBare := dropped.Activity == event.Step && (dropped.Kind == event.Begin || events[0].Activity != event.Step)
		if hasTwin && !isBare && stats.UnpairedMarks == 0 {
			t.Fatalf("%+v went uncounted: %+v", dropped, stats)
		}
		missing := int64(steps - len(got))
		if missing < 0 || missing > 2 || missing > stats.BrokenSteps && !isBare {
			t.Fatalf("without %+v there are %d of %d steps, and %+v", dropped, len(got), steps, stats)
		}
		// The step after may start late, since nothing says where the broken one ended.
		wantSameEnding(t, got, trainSteps(whole), steps-at/perStep-3)
	})
}

func TestTheBuilderRecoversFromAnyMissingEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const cleanSteps = 25
		events, steps, perStep := drawLoop(t, cleanSteps+2)
		whole, _ := build(events)
		dropped := rapid.SliceOfNDistinct(rapid.IntRange(0, (steps-cleanSteps)*perStep-1), 1, 30, rapid.ID).Draw(t, "dropped")
		for _, at := range slices.Backward(slices.Sorted(slices.Values(dropped))) {
			events = slices.Delete(events, at, at+1)
		}
		got, _ := buildLive(t, events)
		wantSameEnding(t, got, trainSteps(whole), cleanSteps-3)
	})
}

func wantSameEnding(t *rapid.T, got, want []trace.Step, n int) {
	if n = max(n, 0); len(got) < n {
		t.Fatalf("only %d steps, want the last %d", len(got), n)
	}
	got, want = got[len(got)-n:], want[len(want)-n:]
	sameTime := func(a, b trace.Step) bool { return a.Start.Equal(b.Start) && a.DurationNS == b.DurationNS }
	if !slices.Equal(describe(got), describe(want)) || !slices.EqualFunc(got, want, sameTime) {
		t.Fatalf("the last steps are %q, want %q", describe(got), describe(want))
	}
}

func TestStepsComeWhileTheJobRunsThoughItsFirstRangeNeverEnded(t *testing.T) {
	for name, script := range map[string]string{
		"optimizer": "step{" + times(40, plain), "fetch": "fetch{" + times(40, plain), "step": "row{" + times(40, "row{ 5 }row"),
	} {
		b, events := NewBuilder(origin, epoch), play(script)
		for _, e := range events[:len(events)-1] {
			b.Add(e)
		}
		if got := len(b.Take().Steps); got < 39 || b.Stats().UnpairedMarks != 1 {
			t.Errorf("%s: %d steps, and %+v", name, got, b.Stats())
		}
	}
}

func TestAnEvaluationThatNeverEndsHidesNoTraining(t *testing.T) {
	rows, stats := build(play(plain + "eval{ 30" + times(5, plain)))
	if got := len(trainSteps(rows)); got != 6 || stats.UnpairedMarks != 1 {
		t.Errorf("%d steps, and %+v", got, stats)
	}
}

func TestDeepNestingIsNoLoss(t *testing.T) {
	for name, step := range map[string]string{
		"an optimizer for each parameter": micro + "step{" + times(500, "step:1 zero") + "}step",
		"LBFGS over a loader":             "step{" + times(100, micro) + "}step",
		"a shuffle buffer":                "fetch{" + times(5000, "fetch:1") + "}fetch backward:20 step:4",
		"an optimizer in backward":        "fetch:3 backward{" + times(200, "backward:1 step:1 zero") + "}backward",
		"an evaluation of marked batches": plain + "eval{" + times(100, "fetch:1 eval{ 5 }eval") + "}eval",
		"a linear probe":                  plain + "eval{" + times(100, plain) + "}eval",
	} {
		if rows, stats := build(play(times(3, step))); len(trainSteps(rows)) != 3 || stats.UnpairedMarks+stats.BrokenSteps > 0 {
			t.Errorf("%s: %d steps, and %+v", name, len(trainSteps(rows)), stats)
		}
	}
}

func TestRangesOnManyThreadsAreKeptOrCounted(t *testing.T) {
	for _, threads := range []int{3000, maxRangeThreads + 5} {
		opens, closes := "[epoch", ""
		for thread := range threads {
			opens, closes = opens+fmt.Sprint(" [a@", thread+1), closes+fmt.Sprint(" 9 ]@", thread+1)
		}
		// Each starts in a second of its own, or the limit on a second's spans would apply.
		got, stats := namedSpans(strings.ReplaceAll(opens, " ", " 1000 ") + closes + " ]")
		if kept := min(threads+1, maxRangeThreads); len(got) != kept || int(stats.DroppedSpans) != threads+1-kept {
			t.Errorf("of %d, %d were kept and %d counted", threads+1, len(got), stats.DroppedSpans)
		}
	}
}
