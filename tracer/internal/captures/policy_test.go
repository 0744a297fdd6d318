package captures

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// captured runs a policy over steps whose milliseconds follow from their number, and lists its captures.
func captured(budget float64, steps int, milliseconds func(step, captures int) int) (list string, paused, ran time.Duration) {
	const pause = 2 * time.Second
	p := policy{budget: budget}
	var made []string
	for step := range steps {
		took := time.Duration(milliseconds(step, len(made))) * time.Millisecond
		p.add(&trace.Step{DurationNS: int64(took)})
		ran += took
		if trigger := p.trigger(); trigger != "" && ran >= p.affordableAfter(true) {
			made = append(made, fmt.Sprint(trigger, " ", step+1))
			p.noteCapture(trigger, int64(pause))
			paused += pause
		}
	}
	return strings.Join(made, ", "), paused, ran
}

func TestWhenAutoCaptures(t *testing.T) {
	from := func(first, before, after int) func(int, int) int {
		return func(step, _ int) int {
			if step < first {
				return before
			}
			return after
		}
	}
	for name, test := range map[string]struct {
		milliseconds func(step, captures int) int
		want         string
	}{
		"steady":           {from(0, 0, 200), "steady 20"},
		"a slow start":     {from(10, 900, 200), "steady 30"},
		"slower later":     {from(100, 200, 300), "steady 20, slower 120"},
		"a little slower":  {from(100, 200, 220), "steady 20"},
		"never steady":     {func(step, _ int) int { return 200 + step/10%2*100 }, "steady 100"},
		"one slow window":  {func(step, _ int) int { return map[bool]int{true: 900, false: 200}[step/10 == 9] }, "steady 20"},
		"slowed by itself": {func(step, captures int) int { return 200 + 30*captures + step/200*200 }, "steady 20"},
	} {
		if got, _, _ := captured(1, 400, test.milliseconds); got != test.want {
			t.Errorf("%s: captured %q, want %q", name, got, test.want)
		}
	}
}

func TestAutoKeepsItsPausesWithinTheBudget(t *testing.T) {
	for steps := 500; steps < 20_000; steps += 500 {
		_, paused, ran := captured(0.01, steps, func(step, _ int) int { return 100 << (step / 2500) })
		if paused > ran/100 || steps > 10_000 && paused < 6*time.Second {
			t.Errorf("it paused %v in %v", paused, ran)
		}
	}
}

func TestAutoTriesAgainAfterARefusalAndThenGivesUp(t *testing.T) {
	p := policy{budget: 1}
	var tries []int
	for step := range 5000 {
		if p.add(&trace.Step{DurationNS: int64(time.Second)}); p.trigger() != "" {
			tries = append(tries, step+1)
			p.noteRefusal()
		}
	}
	if got := fmt.Sprint(tries); got != "[20 320 620]" || p.affordableAfter(true) != 3*time.Second {
		t.Errorf("it tried at steps %s, and allows %v for a pause", got, p.affordableAfter(true))
	}
}
