package report_test

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestWarmup(t *testing.T) {
	for name, c := range map[string]struct {
		durations   []int64
		warmup, max int64
	}{
		"always the first step":     {times(10, ms), 1, ms},
		"slow steps after it":       {slices.Concat([]int64{s, 50 * ms, 5 * ms}, times(100, ms)), 3, ms},
		"not a later slow step":     {slices.Concat([]int64{s, ms, 50 * ms}, times(10, ms)), 1, 50 * ms},
		"not a slightly slow step":  {slices.Concat([]int64{s, 15 * ms}, times(10, 10*ms)), 1, 15 * ms},
		"most of the opening steps": {slices.Concat(times(40, s), times(100, ms)), 40, ms},
		"not a later speed-up":      {slices.Concat(times(64, s), times(1000, ms)), 1, s},
		"two steps":                 {[]int64{s, ms}, 1, ms},
		"one step":                  {[]int64{s}, 0, s},
	} {
		t.Run(name, func(t *testing.T) {
			steps := figuresOf(t, ofLoops(newLoop("node1", 0).train(c.durations...))).Steps
			want(t, "count", steps.Count, int64(len(c.durations)))
			want(t, "warmup", steps.Warmup, c.warmup)
			want(t, "max", steps.Duration.MaxNS, c.max)
			want(t, "first_steps_only", steps.FirstStepsOnly, len(c.durations) == 1)
		})
	}
}

func TestALoneStepStaysOutOfOtherProcessesFigures(t *testing.T) {
	r := figuresOf(t, ofLoops(newLoop("node1", 1).train(9*s), newLoop("node1", 0).train(times(5, ms)...)))
	want(t, "count", r.Steps.Count, 5)
	want(t, "total", r.Steps.Total, 6)
	want(t, "max", r.Steps.Duration.MaxNS, ms)
	want(t, "rank 1's own max", r.Ranks[1].Duration.MaxNS, 9*s)
}

func TestAReusedPIDIsANewProcess(t *testing.T) {
	r := figuresOf(t, ofLoops(newLoop("node1", 0).train(s, ms, ms), newLoop("node1", 0).train(s, ms)))
	want(t, "ranks", len(r.Ranks), 2)
	want(t, "max", r.Steps.Duration.MaxNS, ms)
}

func TestEvaluationIsKeptApart(t *testing.T) {
	l := newLoop("node1", 0).train(ms, ms)
	l.add(trace.Eval, s)
	l.add(trace.Eval, s)
	summary := ofLoops(l.train(ms))
	steps := figuresOf(t, summary).Steps
	want(t, "count", steps.Count, 3)
	want(t, "max", steps.Duration.MaxNS, ms)
	want(t, "eval total", steps.Eval.Total, 2)
	wantText(t, summary, "2 batches", "With no DataLoader")
}

func TestStepsSlowedBySampling(t *testing.T) {
	run := func(slowed int) *loop {
		l := newLoop("node1", 0).train(s)
		for i := range 10 {
			if i < slowed {
				l.add(trace.Train, 110*ms).SamplingCostNS = new(10 * ms)
			} else {
				l.add(trace.Train, 100*ms).SamplingCostNS = new(2 * ms)
			}
		}
		return l
	}
	few := figuresOf(t, ofLoops(run(3))).Steps
	want(t, "count", few.Count, 11)
	want(t, "slowed", few.Slowed, 3)
	want(t, "max", few.Duration.MaxNS, 100*ms)
	want(t, "forward's max", few.Phases["forward"].MaxNS, 100*ms)
	wantText(t, ofLoops(run(3)), "left out: 3 of 11 steps")

	most := figuresOf(t, ofLoops(run(6))).Steps
	want(t, "slowed_kept", most.SlowedKept, true)
	want(t, "mean", most.Duration.MeanNS, 106*ms)
	want(t, "forward's mean", most.Phases["forward"].MeanNS, 106*ms)
	wantText(t, ofLoops(run(6)), "they are kept")
}

// onGPU plays a script in which a step takes the host 1 ms and the GPU 10 ms.
// '.' is a step and 'S' one that synchronizes; 'e' and 'E' are evaluation likewise.
func onGPU(rank int32, script string) *loop {
	l, gpuFree := newLoop("node1", rank), int64(0)
	for _, row := range script {
		kind, waits := trace.Train, row == 'S' || row == 'E'
		if row == 'e' || row == 'E' {
			kind = trace.Eval
		}
		gpuFree = max(gpuFree, l.now) + 10*ms
		ns := ms
		if waits {
			ns = gpuFree - l.now
		}
		l.add(kind, ns).Synchronized = &waits
	}
	return l
}

func TestTimeBetweenSynchronizes(t *testing.T) {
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
			summary := ofLoops(onGPU(0, script))
			steps := figuresOf(t, summary).Steps
			want(t, "basis", *steps.Basis, basis)
			if basis != model.EachStep {
				wantText(t, summary, "step, host-side")
			}
			if basis == model.HostSide {
				wantNear(t, "p50", steps.Duration.P50NS, ms)
				return
			}
			want(t, "warmup", steps.Warmup, 1)
			want(t, "mean", steps.Duration.MeanNS, 10*ms)
			want(t, "max", steps.Duration.MaxNS, 10*ms)
		})
	}
}

func TestStretchesWeighByTheirSteps(t *testing.T) {
	l := onGPU(0, "S........S")
	l.add(trace.Train, 110*ms).Synchronized = new(true)
	steps := figuresOf(t, ofLoops(l, onGPU(1, "................"))).Steps
	wantNear(t, "p50", steps.Duration.P50NS, 10*ms)
	want(t, "mean", steps.Duration.MeanNS, 20*ms)
	wantNear(t, "host-side p50", steps.HostDuration.P50NS, ms)
}

func TestPercentilesAreWithinOnePercent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var loops []*loop
		var durations, data []int64
		for rank := range rapid.Int32Range(1, 3).Draw(t, "ranks") {
			l := newLoop("node1", rank)
			for range rapid.IntRange(2, 200).Draw(t, "steps") {
				ns := rapid.Int64Range(1, 1000*s).Draw(t, "duration")
				row := l.add(trace.Train, ns)
				row.DataNS = new(rapid.Int64Range(0, ns).Draw(t, "data"))
				row.ForwardNS = new(ns - *row.DataNS)
			}
			loops = append(loops, l)
		}
		r := figuresOf(t, ofLoops(loops...))
		for i, l := range loops {
			for _, row := range l.rows[r.Ranks[i].Warmup:] {
				durations, data = append(durations, row.DurationNS), append(data, *row.DataNS)
			}
		}
		wantDistribution(t, *r.Steps.Duration, durations)
		wantDistribution(t, r.Steps.Phases["data"].Distribution, data)
		shares := r.Steps.Phases["data"].SharePct + r.Steps.Phases["forward"].SharePct
		want(t, "sum of shares", math.Round(shares*1e6), 100e6)
		want(t, "backward", r.Steps.Phases["backward"], nil)
	})
}

func wantDistribution(t failer, got model.Distribution, values []int64) {
	t.Helper()
	slices.Sort(values)
	n, sum := len(values), int64(0)
	for _, v := range values {
		sum += v
	}
	for percent, ns := range map[int]int64{50: got.P50NS, 95: got.P95NS, 99: got.P99NS} {
		wantNear(t, "a percentile", ns, values[(percent*n+99)/100-1])
	}
	want(t, "max", got.MaxNS, values[n-1])
	want(t, "mean", got.MeanNS, int64(math.Round(float64(sum)/float64(n))))
}
