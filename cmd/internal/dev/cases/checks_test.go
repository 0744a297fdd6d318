//go:build linux && cgo

package cases

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// replayed is a fixture's run.
type replayed struct {
	*Run
	Case
	way string
}

// furtherChecks are of what an answer cannot say, because it is in the rows or goes by the job's own clock.
var furtherChecks = map[string][]func(*testing.T, replayed){
	"loops":                   {checkLoops, checkRangeTimes},
	"loops-on-oldest-pytorch": {checkLoops, checkRangeTimes},
	"marked-async-save":       {checkMarkedAsyncSave},
	"own-plumbing":            {checkOwnPlumbing},
	"parallel-loops":          {checkLoops},
	"trainers":                {checkLoops},
	"jax-starved":             {checkJAXPhases, checkJAXLoading},
	"keras-starved":           {checkJAXPhases, checkJAXLoading},
	"jax-fed":                 {checkJAXPhases},
	"flax-fed":                {checkJAXPhases},
	"fork-and-train":          {checkForks},
	"sweep":                   {checkStretches},
	"spawned-download":        {checkWorkersRanges},
	"occasional-summary":      {checkSlowSteps},
	"rank-logs":               {checkPartOfARun},
	"straggler-then-stuck":    {checkStragglerCost},
	"rank-restarts":           {checkRestarts},
}

// numbers gives the number that a pattern's group holds, for each of its matches.
func numbers(pattern, text string) (all []float64) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		number, _ := strconv.ParseFloat(match[1], 64)
		all = append(all, number)
	}
	return all
}

// timedMS gives in order the times that the job noted under a name. pid is a pattern.
func (r replayed) timedMS(pid any, name string) []float64 {
	return numbers(fmt.Sprintf(`(?m)^%v,%s,(\S+)$`, pid, name), r.Clock)
}

func wantMedian(t *testing.T, what string, ms []float64, least, most float64) {
	t.Helper()
	if ms == nil || median.Of(ms) < least || median.Of(ms) > most {
		t.Errorf("%s takes %.1f ms, want a median from %.1f to %.1f", what, ms, least, most)
	}
}

func (r replayed) rangeMS(name string) (times []float64) {
	for _, span := range r.Rows.Spans {
		if span.Kind == trace.RangeSpan && span.Name == name {
			times = append(times, float64(span.DurationNS)/1e6)
		}
	}
	return times
}

func checkRangeTimes(t *testing.T, r replayed) {
	for name, ms := range map[string]float64{"decorated": 5, "forward": 8, "whole step": 43} {
		wantMedian(t, name, r.rangeMS(name), ms, max(1.2*ms, ms+4))
	}
}

func (r replayed) training() Loop { return Loop{Steps: r.StepsOf(r.Rows.Steps[0].PID, trace.Train)} }

func checkJAXPhases(t *testing.T, r replayed) {
	var computing []float64
	for _, step := range r.training().Steps {
		computing = append(computing, float64(ptr.Deref(step.GraphNS, 0)+ptr.Deref(step.GPUWaitNS, 0))/1e6)
	}
	wantMedian(t, "the jitted step", computing, 20, math.Inf(1))
	wantMedian(t, "other", r.training().PhaseMS("other"), 0, 2)
}

func checkJAXLoading(t *testing.T, r replayed) {
	// The framework's own work between two calls is in data too.
	wantMedian(t, "data", r.training().PhaseMS("data"), 40, median.Of(r.timedMS(`\d+`, "load"))+10)
}

// The probes take a moment to reach a new process, and must own up to the steps that they missed.
func checkForks(t *testing.T, r replayed) {
	for _, steps := range LookUp(r.Report, "ranks.*.steps").([]any) {
		if steps.(float64) < 10 || steps.(float64) > 20 {
			t.Errorf("a child has %v steps", steps)
		}
	}
	if len(r.Rows.Steps) < 48*20 {
		wantPhrases(t, r.Report["text"].(string), "the first steps of forked processes")
	}
}

func checkStretches(t *testing.T, r replayed) {
	if r.way == EBPF {
		return // Only the hook tells optimizers apart.
	}
	byStretch := func(s trace.Step) string { return fmt.Sprint(ptr.Deref(s.Stretch, -1)) }
	wantCounts(t, r.Rows.Steps, byStretch, map[string]int{"0": 20, "1": 20, "2": 20, "3": 20, "4": 20})
}

func checkWorkersRanges(t *testing.T, r replayed) {
	const name = "__main__:download"
	wantCounts(t, r.Rows.Spans, func(s trace.Span) string {
		return keyIf(s.Name == name, "long enough:", s.DurationNS >= 70e6, "in a worker:", s.PID != r.Rows.Steps[0].PID)
	}, map[string]int{"long enough: true in a worker: true": 50})
	timed := 1000 * median.Of(numbers(`downloaded (\S+)`, r.Output))
	wantMedian(t, name, r.rangeMS(name), timed-5, timed+5)
}

func checkSlowSteps(t *testing.T, r replayed) {
	var steps []int64
	for _, stack := range r.Rows.Stacks {
		if stack.Slow && slices.Contains(stack.Functions, "dumps") {
			steps = append(steps, *stack.Step)
		}
	}
	if slices.Sort(steps); !slices.Equal(slices.Compact(steps), []int64{10, 20, 30, 40, 50}) {
		t.Errorf("the slow steps with json.dumps are %v", steps)
	}
}

func checkPartOfARun(t *testing.T, r replayed) {
	part, err := report.LoadPart(new(int32(0)), "11:18", r.Dir)
	must(t, err)
	var text bytes.Buffer
	must(t, part.WriteText(&text))
	wantPhrases(t, text.String(), "only on rank 0, steps 11 to 17", "7 steps", "Nothing found")
}

func checkStragglerCost(t *testing.T, r replayed) {
	delay := 1e6 * median.Of(r.timedMS(`\d+`, "delay"))
	r.Want(t, Answer{"findings.id=straggler.step_cost_ns": map[string]any{"min": delay - 10e6, "max": delay + 10e6}})
	warning, _, _ := strings.Cut(r.Text, "Bottleneck")
	wantPhrases(t, warning, "the job may have hung", "rank 1 (pid", "is in forward, and never arrived")
}

func checkRestarts(t *testing.T, r replayed) {
	wantCounts(t, r.Rows.Steps, func(s trace.Step) string {
		return fmt.Sprintf("restart %d, rank %d of %d", *s.Restart, *s.Rank, *s.WorldSize)
	}, map[string]int{
		"restart 0, rank 0 of 2": 8, "restart 0, rank 1 of 2": 8,
		"restart 1, rank 0 of 2": 20, "restart 1, rank 1 of 2": 20,
	})
}

func wantPhrases(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Errorf("%q is not in:\n%.3000s", phrase, text)
		}
	}
}
