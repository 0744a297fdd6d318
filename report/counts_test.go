package report_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// mixed is a launch whose steady steps all take 168 ms, among others that no mean may hold or be divided by.
type mixed struct {
	warmup, steady, captured, slowed, evals int
}

func drawMixed(t *rapid.T) mixed {
	between := func(least, most int, name string) int { return rapid.IntRange(least, most).Draw(t, name) }
	return mixed{
		warmup: between(1, 3, "warm-up"), steady: between(20, 70, "steady"),
		captured: between(0, 9, "captured"), slowed: between(0, 4, "slowed"), evals: between(0, 5, "evals"),
	}
}

func (m mixed) steps() int { return m.warmup + m.steady + m.captured + m.slowed }

// rows has the rank wait 100 ms for data, and 10 ms more for each rank below it.
func (m mixed) rows(rank int32, startNS int64) []trace.Step {
	l := newLoop("node1", rank)
	l.now = startNS
	add := func(kind string, n int, ns int64, edit func(*trace.Step)) {
		for range n {
			row, dataNS := l.add(kind, ns), (100+10*int64(rank))*ms*(ns/(168*ms))
			row.DataNS, row.ForwardNS = &dataNS, new(ns-dataNS)
			edit(row)
		}
	}
	plain := func(*trace.Step) {}
	add(trace.Train, m.warmup, 2*s, plain)
	add(trace.Train, m.steady/2, 168*ms, plain)
	add(trace.Train, m.captured, 400*ms, func(row *trace.Step) { row.Profiled = new(trace.Captured) })
	add(trace.Eval, m.evals, 700*ms, plain)
	add(trace.Train, m.slowed, 340*ms, func(row *trace.Step) { row.SamplingCostNS = new(100 * ms) })
	add(trace.Train, m.steady-m.steady/2, 168*ms, plain)
	return l.rows
}

// attempt is the manifest of one that starts so many hours in.
func attempt(hour int) trace.Manifest {
	m := manifest("node1")
	m.Recorder = fmt.Sprint("node1-", hour+1)
	later := time.Duration(hour) * time.Hour
	m.StartedAt, m.UpdatedAt = m.StartedAt.Add(later), m.UpdatedAt.Add(later)
	return m
}

func TestARanksMeansAreOfItsSteadyStepsAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawMixed(t)
		summary := summarise(trace.Rows{Steps: m.rows(0, 0)}, trace.Rows{Steps: m.rows(1, 0)})
		wantText(t, summary, "rank 0 168 ms 100 ms 68.0 ms", "rank 1 168 ms 110 ms 58.0 ms")
		_, _, metrics := summary.Status(false)
		var counts int
		for line := range strings.Lines(string(metrics)) {
			if strings.HasPrefix(line, "gpuprof_step_") && strings.Contains(line, "_seconds_count") {
				want(t, line, strings.HasSuffix(line, fmt.Sprintln("}", m.steady)), true)
				counts++
			}
		}
		want(t, "counts of steps, data and forward", counts, 6)
	})
}

func TestTheCountsOfAttemptsAddUp(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		dir, attempts := outer.TempDir(), rapid.SliceOfN(rapid.Custom(drawMixed), 2, 3).Draw(t, "attempts")
		var all mixed
		for hour, m := range attempts {
			record(t, dir, attempt(hour), trace.Rows{Steps: m.rows(0, int64(hour)*3600*s)})
			all.warmup, all.steady = all.warmup+m.warmup, all.steady+m.steady
			all.captured, all.slowed = all.captured+m.captured, all.slowed+m.slowed
		}
		summary := load(t, dir)
		got := figuresOf(t, summary).Steps
		want(t, "counts", mixed{int(got.Warmup), int(got.Steady), int(got.Captured), int(got.Slowed), 0}, all)
		want(t, "steps", int(got.Count), all.steps())
		want(t, "enough for p99", got.Tail.EnoughSteps, all.steady >= 100)
		wantText(t, summary,
			fmt.Sprintf("%d steps in %d attempts, %d left out as warm-up", all.steps(), len(attempts), all.warmup))
	})
}

func TestAnAttemptsOnlyStepIsWarmUp(t *testing.T) {
	dir := record(t, t.TempDir(), attempt(0), trace.Rows{Steps: newLoop("node1", 0).train(s).rows})
	record(t, dir, attempt(1), trace.Rows{Steps: mixed{warmup: 1, steady: 30}.rows(0, 3600*s)})
	got := figuresOf(t, load(t, dir)).Steps
	want(t, "counts", fmt.Sprint(got.Count, got.Warmup, got.Steady), "32 2 30")
}

func TestAFindingCostsTheStepsOfEveryLaunch(t *testing.T) {
	m := mixed{warmup: 2, steady: 40}
	r := figuresOf(t, summarise(trace.Rows{Steps: m.rows(0, 0)}, trace.Rows{Steps: m.rows(0, 20*s)}))
	want(t, "finding", r.Findings[0].ID, "input_bound")
	want(t, "its cost", *r.Findings[0].CostNS, 80**r.Findings[0].StepCostNS)
}

func TestAStallIsSpreadOverTheStepsOfTheMean(t *testing.T) {
	rows := mixed{warmup: 1, steady: 40, captured: 20}.rows(0, 0)
	stalled := &rows[len(rows)-1]
	stalled.DurationNS, stalled.DataNS = stalled.DurationNS+8*s, new(*stalled.DataNS+8*s)
	wantText(t, summarise(trace.Rows{Steps: rows}), "Other steps take 168 ms")
}

func TestACardsSteadyMeanLeavesOutALaterStartUp(t *testing.T) {
	// Each launch is idle for 20 s, warms up for 2, and trains for over 8.
	var rows trace.Rows
	for _, start := range []int64{0, 31 * s} {
		rows.Steps = append(rows.Steps, mixed{warmup: 1, steady: 50}.rows(0, start+20*s)...)
		for second := range int64(31) {
			busy := map[bool]float64{true: 90}[second >= 22]
			rows.GPU = append(rows.GPU, sample("node1", "GPU-a", start+(second+1)*s, busy))
		}
	}
	want(t, "busy", *figuresOf(t, summarise(rows)).GPUs[0].BusyPct, 90)
}

// launching has 50 launches in each step, which take as long as latency says.
func launching(steps []trace.Step, latency func(step int64) int64) trace.Rows {
	rows := trace.Rows{Steps: steps}
	for _, step := range steps {
		launches := call("cuLaunchKernel", 50, 1, latency(step.Step))
		launches.StepKind, launches.Step, launches.Phase = new(trace.Train), new(step.Step), new("forward")
		rows.Calls = append(rows.Calls, launches)
	}
	return rows
}

func TestCallsInAPartOfARunAreDividedByItsSteps(t *testing.T) {
	rows := launching(mixed{warmup: 1, steady: 30}.rows(0, 0), func(int64) int64 { return us })
	dir := record(t, t.TempDir(), manifest("node1"), rows)
	for _, steps := range []string{"0:4", "10:14", "10"} {
		part, err := report.LoadPart(nil, steps, dir)
		must(t, err)
		want(t, "launches in each of "+steps, *figuresOf(t, part).Calls[0].PerStep, 50)
	}
}

func TestLaunchesThatBlockInWarmUpAreNoWaitOfSteadySteps(t *testing.T) {
	rows := launching(mixed{warmup: 3, steady: 30}.rows(0, 0), func(step int64) int64 {
		return map[bool]int64{true: 15 * ms, false: us}[step < 3]
	})
	want(t, "the wait", figuresOf(t, summarise(rows)).Steps.LaunchWaitNS, nil)
}

func TestOperatorsAreDividedByTheStepsThatTheirProcessesCaptured(t *testing.T) {
	// Two launches each capture three steps, and the second does so again, which its manifest no longer lists.
	m, rows := manifest("node1"), trace.Rows{}
	for _, part := range []struct{ rank, number int32 }{{0, 1}, {1, 2}, {1, 3}} {
		who := process("node1", part.rank)
		rows.Operators = append(rows.Operators,
			trace.Operator{Process: who, Capture: part.number, Name: "aten::mm", Count: 3 * 7, SelfNS: 3 * 40 * ms})
		if part.number != 2 {
			m.Captures = append(m.Captures, trace.Capture{
				Number: part.number, Host: who.Host, PID: who.PID, FirstStep: 10 * int64(part.number), Steps: 3,
			})
		}
	}
	summary := ofManifests(m)
	summary.Add(rows)
	wantText(t, summary, "aten::mm 7 40.0 ms")
}
