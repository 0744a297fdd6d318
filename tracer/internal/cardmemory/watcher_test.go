package cardmemory

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestOnlySteadyGrowthIsARise(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, c := range map[string]struct {
		steps int64
		bytes func(step int64) int64
		// perStep is 0 for no rise.
		perStep int64
	}{
		"for long":        {100_000, func(s int64) int64 { return 100 * s }, 100},
		"for three steps": {3, func(s int64) int64 { return 100 * s }, 100},
		"from late on":    {5000, func(s int64) int64 { return 100 * max(s-4950, 0) }, 100},
		"under noise":     {2000, func(s int64) int64 { return 100*s + random.Int64N(5000) }, 100},
		"in each epoch":   {2000, func(s int64) int64 { return s / 100 * 10_000 }, 100},
		"after a jump":    {200, func(s int64) int64 { return 100*s + 1e6*min(s/20, 1) }, 100},
		"flat":            {200, func(int64) int64 { return 7 }, 0},
		"one jump":        {200, func(s int64) int64 { return 1e6 * (s / 190) }, 0},
		"a buffer fills":  {200, func(s int64) int64 { return 100 * min(s, 50) }, 0},
		"a sawtooth":      {299, func(s int64) int64 { return s % 100 * 100 }, 0},
	} {
		var h history
		for step := int64(1); step <= c.steps; step++ {
			h.add(step, step, c.bytes(step))
		}
		rise := ptr.Deref(h.rise(), trace.Rise{Count: 1})
		if got := rise.Bytes / rise.Count; 10*got < 9*c.perStep || 10*got > 11*c.perStep || len(h.bySteps) > maxSamples {
			t.Errorf("%s: got %+v from %d samples, want %d a step", name, rise, len(h.bySteps), c.perStep)
		}
	}
}

// play takes words: an activity, with { and } or else whole; oom, with what the stack shows or an ending after a colon;
// and later, for five minutes. It gives the error, after an exit with a status.
func play(script string, status int, deaths ...trace.Death) trace.OutOfMemory {
	builder := steps.NewBuilder(trace.Origin{}, time.Time{})
	w, now, told := NewWatcher(builder, time.Time{}), int64(0), event.Shortage{}
	add := func(e event.Event) {
		now += 5e6
		e.PID, e.Time = 1, now
		builder.Add(e)
		w.Add(e)
	}
	activities := map[string]event.Activity{"fetch": event.Fetch, "backward": event.Backward, "update": event.Optimizer}
	for word := range strings.FieldsSeq(strings.ReplaceAll(script, "step", "fetch backward update")) {
		switch verb, detail, _ := strings.Cut(word, ":"); verb {
		case "later":
			now += int64(5 * time.Minute)
		case "oom":
			told = event.Shortage{Count: told.Count + 1, At: now, EvalMode: detail == "eval_mode"}
			told.Phase, told.BetweenPasses = map[string]string{"forward": "forward"}[detail], detail == "between"
			add(event.Event{Kind: event.RanOut, Shortage: new(told)})
		case "ending":
			told.Ending = event.Ending(detail)
			add(event.Event{Kind: event.RanOut, Shortage: new(told)})
		default:
			activity := activities[strings.Trim(verb, "{}")]
			if !strings.HasPrefix(verb, "}") {
				add(event.Event{Kind: event.Begin, Activity: activity})
			}
			if !strings.HasSuffix(verb, "{") {
				add(event.Event{Kind: event.End, Activity: activity})
			}
		}
	}
	m := trace.Manifest{Exit: &trace.Exit{Code: &status}, Deaths: deaths, UpdatedAt: time.Time{}.Add(time.Duration(now))}
	w.Describe(&m, nil)
	return m.OutOfMemory[0]
}

func TestAnErrorHasItsStepAndPhase(t *testing.T) {
	for script, want := range map[string]string{
		"oom":                                               "startup -1",
		"oom:forward":                                       "forward 0",
		"step step fetch oom":                               "forward 2",
		"step step fetch backward{ oom":                     "backward 2",
		"fetch backward update{ oom":                        "optimizer 0",
		"step fetch update{ oom:forward":                    "forward 1",
		"step step oom":                                     "other 1",
		"step fetch backward fetch oom":                     "forward 1",
		"backward update backward update oom:forward":       "forward 2",
		"step step fetch oom:between":                       "outside 1",
		"step step fetch oom:eval_mode":                     "eval 1",
		"step step fetch fetch fetch fetch oom":             "eval 1",
		"step step fetch oom fetch oom fetch oom fetch oom": "forward 2",
	} {
		if e := play(script, 1); fmt.Sprint(e.Phase, " ", ptr.Deref(e.Step, -1)) != want {
			t.Errorf("%s: got %s of step %d, want %s", script, e.Phase, ptr.Deref(e.Step, -1), want)
		}
	}
}

func TestAnErrorIsFatalOnlyIfTheProcessGaveUp(t *testing.T) {
	for _, c := range []struct {
		script  string
		status  int
		isFatal bool
	}{
		{"step oom later ending:raised", 0, true},
		{"step oom ending:follows", 1, true},
		{"step fetch backward{ oom }backward", 1, true},
		{"step oom", 0, false},
		{"step oom", 143, false},
		{"step oom later", 1, false},
		{"step oom step", 1, false},
		{"step oom step ending:follows", 1, false},
		{"step oom ending:other", 1, false},
	} {
		if got := play(c.script, c.status).Fatal; got != c.isFatal {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestHowAProcessDiedTellsWhetherItsErrorWasFatal(t *testing.T) {
	for _, c := range []struct {
		script, role, signal string
		isFatal              bool
	}{
		{"step fetch oom", trace.MainProcess, "SIGTERM", true},
		{"step fetch oom step", trace.MainProcess, "SIGTERM", false},
		{"oom", trace.MainProcess, "SIGTERM", false},
		{"step fetch oom", trace.MainProcess, "SIGSEGV", false},
		{"oom ending:raised", trace.ChildProcess, "SIGABRT", false},
	} {
		death := trace.Death{PID: 1, Role: c.role, Signal: &c.signal, WorldSize: new(int32(2)), Time: time.Time{}.Add(time.Hour)}
		if got := play(c.script, 0, death).Fatal; got != c.isFatal {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAStreakEndsWithAStep(t *testing.T) {
	if e := play("step oom oom step fetch oom fetch oom fetch oom", 0); e.Count != 5 || e.Streak != 3 {
		t.Errorf("got %d errors and a streak of %d", e.Count, e.Streak)
	}
}
