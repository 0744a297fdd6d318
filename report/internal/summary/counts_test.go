package summary_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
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
	l := NewLoop("node1", rank)
	l.Now = startNS
	add := func(kind string, n int, ns int64, edit func(*trace.Step)) {
		for range n {
			row, dataNS := l.Add(kind, ns), (100+10*int64(rank))*Ms*(ns/(168*Ms))
			row.DataNS, row.ForwardNS = &dataNS, new(ns-dataNS)
			edit(row)
		}
	}
	plain := func(*trace.Step) {}
	add(trace.Train, m.warmup, 2*Sec, plain)
	add(trace.Train, m.steady/2, 168*Ms, plain)
	add(trace.Train, m.captured, 400*Ms, func(row *trace.Step) { row.Profiled = new(trace.Captured) })
	add(trace.Eval, m.evals, 700*Ms, plain)
	add(trace.Train, m.slowed, 340*Ms, func(row *trace.Step) { row.SamplingCostNS = new(100 * Ms) })
	add(trace.Train, m.steady-m.steady/2, 168*Ms, plain)
	return l.Rows
}

// attempt is the manifest of one that starts so many hours in.
func attempt(hour int) trace.Manifest {
	m := Manifest("node1")
	m.Recorder = fmt.Sprint("node1-", hour+1)
	later := time.Duration(hour) * time.Hour
	m.StartedAt, m.UpdatedAt = m.StartedAt.Add(later), m.UpdatedAt.Add(later)
	return m
}

func TestARanksMeansAreOfItsSteadyStepsAlone(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := drawMixed(t)
		summary := Summarise(trace.Rows{Steps: m.rows(0, 0)}, trace.Rows{Steps: m.rows(1, 0)})
		WantText(t, summary, "rank 0 168 ms 100 ms 68.0 ms", "rank 1 168 ms 110 ms 58.0 ms")
		_, _, metrics := summary.Status(false)
		var counts int
		for line := range strings.Lines(string(metrics)) {
			if strings.HasPrefix(line, "gpuprof_step_") && strings.Contains(line, "_seconds_count") {
				Want(t, line, strings.HasSuffix(line, fmt.Sprintln("}", m.steady)), true)
				counts++
			}
		}
		Want(t, "counts of steps, steps on the host, data and forward", counts, 8)
	})
}

func TestTheCountsOfAttemptsAddUp(outer *testing.T) {
	outer.Parallel()
	rapid.Check(outer, func(t *rapid.T) {
		dir, attempts := outer.TempDir(), rapid.SliceOfN(rapid.Custom(drawMixed), 2, 3).Draw(t, "attempts")
		var all mixed
		for hour, m := range attempts {
			Record(t, dir, attempt(hour), trace.Rows{Steps: m.rows(0, int64(hour)*3600*Sec)})
			all.warmup, all.steady = all.warmup+m.warmup, all.steady+m.steady
			all.captured, all.slowed = all.captured+m.captured, all.slowed+m.slowed
		}
		summary := Load(t, dir)
		got := FiguresOf(t, summary).Steps
		Want(t, "counts", mixed{int(got.Warmup), int(got.Steady), int(got.Captured), int(got.Slowed), 0}, all)
		Want(t, "steps", int(got.Count), all.steps())
		Want(t, "enough for p99", got.Tail.EnoughSteps, all.steady >= 100)
		WantText(t, summary,
			fmt.Sprintf("%d steps in %d attempts, %d left out as warm-up", all.steps(), len(attempts), all.warmup))
	})
}

func TestAnAttemptsOnlyStepIsWarmUp(t *testing.T) {
	t.Parallel()
	dir := Record(t, t.TempDir(), attempt(0), trace.Rows{Steps: NewLoop("node1", 0).Train(Sec).Rows})
	Record(t, dir, attempt(1), trace.Rows{Steps: mixed{warmup: 1, steady: 30}.rows(0, 3600*Sec)})
	got := FiguresOf(t, Load(t, dir)).Steps
	Want(t, "counts", fmt.Sprint(got.Count, got.Warmup, got.Steady), "32 2 30")
}

func TestAFindingCostsTheStepsOfEveryLaunch(t *testing.T) {
	t.Parallel()
	m := mixed{warmup: 2, steady: 40}
	r := FiguresOf(t, Summarise(trace.Rows{Steps: m.rows(0, 0)}, trace.Rows{Steps: m.rows(0, 20*Sec)}))
	Want(t, "finding", r.Findings[0].ID, "input_bound")
	Want(t, "its cost", *r.Findings[0].CostNS, 80**r.Findings[0].StepCostNS)
}

func TestAStallIsSpreadOverTheStepsOfTheMean(t *testing.T) {
	t.Parallel()
	rows := mixed{warmup: 1, steady: 40, captured: 20}.rows(0, 0)
	stalled := &rows[len(rows)-1]
	stalled.DurationNS, stalled.DataNS = stalled.DurationNS+8*Sec, new(*stalled.DataNS+8*Sec)
	WantText(t, Summarise(trace.Rows{Steps: rows}), "Other steps take 168 ms")
}

func TestACardsSteadyMeanLeavesOutALaterStartUp(t *testing.T) {
	t.Parallel()
	// Each launch is idle for 20 s, warms up for 2, and trains for over 8.
	var rows trace.Rows
	for _, start := range []int64{0, 31 * Sec} {
		rows.Steps = append(rows.Steps, mixed{warmup: 1, steady: 50}.rows(0, start+20*Sec)...)
		for second := range int64(31) {
			busy := map[bool]float64{true: 90}[second >= 22]
			rows.GPU = append(rows.GPU, Sample("node1", "GPU-a", start+(second+1)*Sec, busy))
		}
	}
	Want(t, "busy", *FiguresOf(t, Summarise(rows)).GPUs[0].BusyPct, 90)
}

// launching has 50 launches in each step, which take as long as latency says.
func launching(steps []trace.Step, latency func(step int64) int64) trace.Rows {
	rows := trace.Rows{Steps: steps}
	for _, step := range steps {
		launches := Call("cuLaunchKernel", 50, 1, latency(step.Step))
		launches.StepKind, launches.Step, launches.Phase = new(trace.Train), new(step.Step), new("forward")
		rows.Calls = append(rows.Calls, launches)
	}
	return rows
}

func TestCallsInAPartOfARunAreDividedByItsSteps(t *testing.T) {
	t.Parallel()
	rows := launching(mixed{warmup: 1, steady: 30}.rows(0, 0), func(int64) int64 { return Us })
	dir := Record(t, t.TempDir(), Manifest("node1"), rows)
	for _, steps := range []string{"0:4", "10:14", "10"} {
		part, err := report.LoadPart(nil, steps, dir)
		Must(t, err)
		Want(t, "launches in each of "+steps, *FiguresOf(t, part).Calls[0].PerStep, 50)
	}
}

func TestLaunchesThatBlockInWarmUpAreNoWaitOfSteadySteps(t *testing.T) {
	t.Parallel()
	rows := launching(mixed{warmup: 3, steady: 30}.rows(0, 0), func(step int64) int64 {
		return map[bool]int64{true: 15 * Ms, false: Us}[step < 3]
	})
	Want(t, "the wait", FiguresOf(t, Summarise(rows)).Steps.LaunchWaitNS, nil)
}

func TestOperatorsAreDividedByTheStepsThatTheirProcessesCaptured(t *testing.T) {
	t.Parallel()
	// Two launches each capture three steps, and the second does so again, which its manifest no longer lists.
	m, rows := Manifest("node1"), trace.Rows{}
	for _, part := range []struct{ rank, number int32 }{{0, 1}, {1, 2}, {1, 3}} {
		who := Process("node1", part.rank)
		rows.Operators = append(rows.Operators,
			trace.Operator{Process: who, Capture: part.number, Name: "aten::mm", Count: 3 * 7, SelfNS: 3 * 40 * Ms})
		if part.number != 2 {
			m.Captures = append(m.Captures, trace.Capture{
				Number: part.number, Host: who.Host, PID: who.PID, FirstStep: 10 * int64(part.number), Steps: 3,
			})
		}
	}
	summary := OfManifests(m)
	summary.Add(rows)
	WantText(t, summary, "aten::mm 7 40.0 ms")
}
