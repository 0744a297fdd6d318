package steps_test

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestWarmup(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		durations   []int64
		warmup, max int64
	}{
		"always the first step":     {Times(10, Ms), 1, Ms},
		"slow steps after it":       {slices.Concat([]int64{Sec, 50 * Ms, 5 * Ms}, Times(100, Ms)), 3, Ms},
		"not a later slow step":     {slices.Concat([]int64{Sec, Ms, 50 * Ms}, Times(10, Ms)), 1, 50 * Ms},
		"not a slightly slow step":  {slices.Concat([]int64{Sec, 15 * Ms}, Times(10, 10*Ms)), 1, 15 * Ms},
		"most of the opening steps": {slices.Concat(Times(40, Sec), Times(100, Ms)), 40, Ms},
		"not a later speed-up":      {slices.Concat(Times(64, Sec), Times(1000, Ms)), 1, Sec},
		"two steps":                 {[]int64{Sec, Ms}, 1, Ms},
		"one step":                  {[]int64{Sec}, 0, Sec},
	} {
		t.Run(name, func(t *testing.T) {
			steps := FiguresOf(t, OfLoops(NewLoop("node1", 0).Train(c.durations...))).Steps
			Want(t, "count", steps.Count, int64(len(c.durations)))
			Want(t, "warmup", steps.Warmup, c.warmup)
			Want(t, "max", steps.Duration.MaxNS, c.max)
			Want(t, "first_steps_only", steps.FirstStepsOnly, len(c.durations) == 1)
		})
	}
}

func TestALoneStepStaysOutOfOtherProcessesFigures(t *testing.T) {
	t.Parallel()
	r := FiguresOf(t, OfLoops(NewLoop("node1", 1).Train(9*Sec), NewLoop("node1", 0).Train(Times(5, Ms)...)))
	Want(t, "count", r.Steps.Count, 5)
	Want(t, "total", r.Steps.Total, 6)
	Want(t, "max", r.Steps.Duration.MaxNS, Ms)
	Want(t, "rank 1's own max", r.Ranks[1].Duration.MaxNS, 9*Sec)
}

func TestAReusedPIDIsANewProcess(t *testing.T) {
	t.Parallel()
	r := FiguresOf(t, OfLoops(NewLoop("node1", 0).Train(Sec, Ms, Ms), NewLoop("node1", 0).Train(Sec, Ms)))
	Want(t, "ranks", len(r.Ranks), 2)
	Want(t, "max", r.Steps.Duration.MaxNS, Ms)
}

func TestEvaluationIsKeptApart(t *testing.T) {
	t.Parallel()
	l := NewLoop("node1", 0).Train(Ms, Ms)
	l.Add(trace.Eval, Sec)
	l.Add(trace.Eval, Sec)
	summary := OfLoops(l.Train(Ms))
	steps := FiguresOf(t, summary).Steps
	Want(t, "count", steps.Count, 3)
	Want(t, "max", steps.Duration.MaxNS, Ms)
	Want(t, "eval total", steps.Eval.Total, 2)
	WantText(t, summary, "2 batches", "With no DataLoader")
}

func TestStepsSlowedBySampling(t *testing.T) {
	t.Parallel()
	run := func(slowed int) *Loop {
		l := NewLoop("node1", 0).Train(Sec)
		for i := range 10 {
			if i < slowed {
				l.Add(trace.Train, 110*Ms).SamplingCostNS = new(10 * Ms)
			} else {
				l.Add(trace.Train, 100*Ms).SamplingCostNS = new(2 * Ms)
			}
		}
		return l
	}
	few := FiguresOf(t, OfLoops(run(3))).Steps
	Want(t, "count", few.Count, 11)
	Want(t, "slowed", few.Slowed, 3)
	Want(t, "max", few.Duration.MaxNS, 100*Ms)
	Want(t, "forward's max", few.Phases["forward"].MaxNS, 100*Ms)
	WantText(t, OfLoops(run(3)), "left out: 3 of 11 steps")

	most := FiguresOf(t, OfLoops(run(6))).Steps
	Want(t, "slowed_kept", most.SlowedKept, true)
	Want(t, "mean", most.Duration.MeanNS, 106*Ms)
	Want(t, "forward's mean", most.Phases["forward"].MeanNS, 106*Ms)
	WantText(t, OfLoops(run(6)), "they are kept")
}

func TestTimeBetweenSynchronizes(t *testing.T) {
	t.Parallel()
	for script, basis := range map[string]model.Basis{
		"SSSSSS":                         model.EachStep,
		".........S.........S.........":  model.BetweenSynchronizes,
		"S....S....S":                    model.BetweenSynchronizes,
		".S.S.S.S.S.S":                   model.BetweenSynchronizes,
		"S....S...E.S....S":              model.BetweenSynchronizes,
		"S....S..eee..S....S":            model.BetweenSynchronizes,
		"..........":                     model.HostSide,
		"SS............................": model.HostSide,
	} {
		t.Run(script, func(t *testing.T) {
			summary := OfLoops(OnGPU(0, script))
			steps := FiguresOf(t, summary).Steps
			Want(t, "basis", *steps.Basis, basis)
			if basis != model.EachStep {
				WantText(t, summary, "step, host-side")
			}
			if basis == model.HostSide {
				WantNear(t, "p50", steps.Duration.P50NS, Ms)
				return
			}
			Want(t, "warmup", steps.Warmup, 1)
			Want(t, "mean", steps.Duration.MeanNS, 10*Ms)
			Want(t, "max", steps.Duration.MaxNS, 10*Ms)
		})
	}
}

func TestStretchesWeighByTheirSteps(t *testing.T) {
	t.Parallel()
	l := OnGPU(0, "S........S")
	l.Add(trace.Train, 110*Ms).Synchronized = new(true)
	steps := FiguresOf(t, OfLoops(l, OnGPU(1, "................"))).Steps
	WantNear(t, "p50", steps.Duration.P50NS, 10*Ms)
	Want(t, "mean", steps.Duration.MeanNS, 20*Ms)
	WantNear(t, "host-side p50", steps.HostDuration.P50NS, Ms)
}

func TestPercentilesAreWithinOnePercent(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var loops []*Loop
		var durations, data []int64
		for rank := range rapid.Int32Range(1, 3).Draw(t, "ranks") {
			l := NewLoop("node1", rank)
			for range rapid.IntRange(2, 200).Draw(t, "steps") {
				ns := rapid.Int64Range(1, 1000*Sec).Draw(t, "duration")
				row := l.Add(trace.Train, ns)
				row.DataNS = new(rapid.Int64Range(0, ns).Draw(t, "data"))
				row.ForwardNS = new(ns - *row.DataNS)
			}
			loops = append(loops, l)
		}
		r := FiguresOf(t, OfLoops(loops...))
		for i, l := range loops {
			for _, row := range l.Rows[r.Ranks[i].Warmup:] {
				durations, data = append(durations, row.DurationNS), append(data, *row.DataNS)
			}
		}
		wantDistribution(t, *r.Steps.Duration, durations)
		wantDistribution(t, r.Steps.Phases["data"].Distribution, data)
		shares := r.Steps.Phases["data"].SharePct + r.Steps.Phases["forward"].SharePct
		Want(t, "sum of shares", math.Round(shares*1e6), 100e6)
		Want(t, "backward", r.Steps.Phases["backward"], nil)
	})
}

func wantDistribution(t Failer, got model.Distribution, values []int64) {
	t.Helper()
	slices.Sort(values)
	n, sum := len(values), int64(0)
	for _, v := range values {
		sum += v
	}
	for percent, ns := range map[int]int64{50: got.P50NS, 95: got.P95NS, 99: got.P99NS} {
		WantNear(t, "a percentile", ns, values[(percent*n+99)/100-1])
	}
	Want(t, "max", got.MaxNS, values[n-1])
	Want(t, "mean", got.MeanNS, int64(math.Round(float64(sum)/float64(n))))
}

func TestInferenceGetsItsPhases(t *testing.T) {
	t.Parallel()
	l := NewLoop("node1", 0)
	for range 10 {
		row := l.Add(trace.Eval, 40*Ms)
		row.DataNS, row.ForwardNS = new(10*Ms), new(30*Ms)
	}
	WantText(t, OfLoops(l), "10 batches of inference", "batch 40.0 ms", "data 10.0 ms 10.0 ms 10.0 ms 10.0 ms 25.0%")
}

func TestMoreProcessesThanAreFollowed(t *testing.T) {
	t.Parallel()
	const processes = 17_000
	summary := Summarise()
	for rank := range int32(processes) {
		summary.Add(trace.Rows{Steps: NewLoop("node1", rank).Train(Sec, Ms, Ms).Rows})
	}
	r := FiguresOf(t, summary)
	Want(t, "ranks", len(r.Ranks), 16_384)
	Want(t, "unranked", r.Steps.Unranked, 3*(processes-16_384))
	Want(t, "count", r.Steps.Count, 3)
	Want(t, "total", r.Steps.Total, 3*processes)
	Want(t, "max", r.Steps.Duration.MaxNS, Ms)
}
