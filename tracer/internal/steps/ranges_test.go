package steps

import (
	"fmt"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

func orDash(n *int64) string {
	if n == nil {
		return "-"
	}
	return fmt.Sprint(*n)
}

// namedSpans gives the kind, name, step, length and count of each span that is no phase.
func namedSpans(script string) (lines []string, stats Stats) {
	rows, stats := build(ticking(play(script)))
	for _, s := range rows.Spans {
		if s.Kind != trace.PhaseSpan {
			lines = append(lines, fmt.Sprint(s.Kind, " ", s.Name, " ", orDash(s.Step), " ", millis(s.DurationNS), " ", orDash(s.Count)))
		}
	}
	return lines, stats
}

func TestRangesGoToTheStepThatTheyBeginIn(t *testing.T) {
	got, _ := namedSpans("[load 50 ] [epoch" + plain + "[iteration fetch:3 [inner@2 [a 4 [b 6 ]a ]@2 backward:20 ]b step:4 1 ]" + plain + "] [last 2 ]")
	equal(t, got, "range load - 50 -", "range iteration 1 38 -", "range a 1 10 -", "range inner 1 10 -", "range b 1 26 -", "range epoch - 114 -", "range last - 2 -")
}

func TestAFrameworksRangesAreSummedAndSampled(t *testing.T) {
	got, _ := namedSpans(times(10, "fetch:3 [FSDP::gather~(a) 1 ] [FSDP::gather~(b) 2 ] backward:20 step:4"))
	equal(t, got[7:], "framework FSDP::gather 7 3 2", "framework FSDP::gather 8 3 2", "framework_sample FSDP::gather (a) 8 1 -",
		"framework_sample FSDP::gather (b) 8 2 -", "framework FSDP::gather 9 3 2")
	for name, family := range map[string]string{"Forward 12": "Forward", "Forward pass": "", "ProfilerStep#7": "ProfilerStep#", "x (dynamo_timed)": "torch.compile", "mine": ""} {
		if got := familyOf(name); got != family {
			t.Errorf("%q is of family %q, want %q", name, got, family)
		}
	}
}

func TestAFrameworksNestedRangesAreSummedOnce(t *testing.T) {
	got, _ := namedSpans("fetch:3 [a~(dynamo_timed) 1 [b~(dynamo_timed) 5 ] 1 ] [c~(dynamo_timed) 2 ] backward:20 step:4")
	equal(t, got, "framework torch.compile 0 9 2")
}

func TestRangesAreBounded(t *testing.T) {
	if got, stats := namedSpans("fetch:3" + times(maxSpans+7, "[a 1 ]") + "backward:20 step:4"); len(got) != maxSpans || stats.DroppedSpans != 7 {
		t.Errorf("%d kept and %d dropped", len(got), stats.DroppedSpans)
	}
}

func TestEachCheckpointIsOneSpan(t *testing.T) {
	got, _ := namedSpans(plain + times(3, "save:400 900") + plain + "save:5")
	equal(t, got, "checkpoint checkpoint 1 3000 -", "checkpoint checkpoint - 5 -")
}

func TestValuesGoToTheirStep(t *testing.T) {
	for script, want := range map[string]string{
		times(2, plain+"value:after") + "fetch:3 value:during backward:20 step:4 9000 value:late": "after 0 after 1 during 2 late 2 ",
		times(2, "make:3 value:loss }row"): "loss 0 loss 1 ",
		times(3, markless+"value:loss"):    "loss 0 loss - loss - ",
	} {
		rows, _ := build(ticking(play(script)))
		got := ""
		for _, m := range rows.Metrics {
			got += m.Name + " " + orDash(m.Step) + " "
		}
		if got != want {
			t.Errorf("%s gave %q, want %q", script, got, want)
		}
	}
}
