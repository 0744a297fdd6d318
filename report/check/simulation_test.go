package check

import (
	"cmp"
	"flag"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var trials = flag.Int("trials", 400, "trials of each scenario")

// scenario is a baseline and a change to it. Steps have a lag-1 correlation of 0.8, and each run an offset with a deviation of 1% by default.
type scenario struct {
	steps, baselines        int
	noise, slowdown, offset float64
	// Every so many steps of the changed run are slower by spike.
	every int
	spike float64
}

func runOf(durations []int64) compare.Run {
	s, now := summary.New(), time.Unix(1e9, 0)
	s.AddManifest(trace.Manifest{Closed: true, Exit: &trace.Exit{Code: new(0)}})
	rows := make([]trace.Step, len(durations))
	for i := range durations {
		rows[i] = trace.Step{Kind: trace.Train, Step: int64(i), Start: now, DurationNS: durations[i], ForwardNS: &durations[i]}
		now = now.Add(time.Duration(durations[i]))
	}
	s.Add(trace.Rows{Steps: rows})
	return compare.Run{Path: "run", Report: s.Figures()}
}

func (c scenario) run(random *rand.Rand, changed bool) compare.Run {
	level, wander := 1e8*(1+cmp.Or(c.offset, 0.01)*random.NormFloat64()), random.NormFloat64()
	durations := make([]int64, c.steps)
	for i := range durations {
		wander = 0.8*wander + 0.6*random.NormFloat64()
		ns := level * math.Exp(c.noise*wander)
		if changed {
			ns *= 1 + c.slowdown
		}
		if changed && c.every > 0 && i%c.every == c.every-1 {
			ns *= 1 + c.spike
		}
		durations[i] = int64(ns)
	}
	return runOf(durations)
}

func (c scenario) shares(trials int) map[compare.Verdict]float64 {
	random, shares := rand.New(rand.NewPCG(7, 8)), map[compare.Verdict]float64{}
	for range trials {
		var o outcome
		var baselines []compare.Run
		for range max(c.baselines, 1) {
			baselines = append(baselines, c.run(random, false))
		}
		o.compare(baselines, []compare.Run{c.run(random, true)}, 0.05)
		for _, check := range o.Checks {
			o.Verdict = max(o.Verdict, check.Verdict)
		}
		shares[o.Verdict] += 100 / float64(trials)
	}
	return shares
}

func TestErrorRatesInSimulation(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("its thousands of trials are for `make test`")
	}
	for _, c := range []struct {
		name string
		scenario
		leastPass, mostPass, leastFail, mostFail float64
	}{
		{"unchanged", scenario{steps: 500, noise: 0.02}, 90, 100, 0, 1},
		{"10% slower", scenario{steps: 500, noise: 0.02, slowdown: 0.1}, 0, 1, 95, 100},
		{"unchanged, three baselines", scenario{steps: 500, noise: 0.02, baselines: 3}, 90, 100, 0, 1},
		{"10% slower, three baselines", scenario{steps: 500, noise: 0.02, slowdown: 0.1, baselines: 3}, 0, 1, 95, 100},
		{"unchanged, 100 steps", scenario{steps: 100, noise: 0.02}, 85, 100, 0, 1},
		{"15% slower, 100 steps", scenario{steps: 100, noise: 0.02, slowdown: 0.15}, 0, 1, 95, 100},
		{"unchanged, runs 5% apart, three baselines", scenario{steps: 500, noise: 0.02, baselines: 3, offset: 0.05}, 0, 100, 0, 6},
		{"unchanged, 20% noise", scenario{steps: 100, noise: 0.2}, 0, 30, 0, 5},
		{"10% slower, 20% noise", scenario{steps: 100, noise: 0.2, slowdown: 0.1}, 0, 5, 0, 100},
		{"every 20th step 50% slower", scenario{steps: 500, noise: 0.02, every: 20, spike: 0.5}, 0, 1, 95, 100},
		{"every 50th step twice as slow", scenario{steps: 500, noise: 0.02, every: 50, spike: 1}, 0, 1, 95, 100},
		{"every 20th of 100 steps twice as slow", scenario{steps: 100, noise: 0.02, every: 20, spike: 1}, 0, 1, 90, 100},
		{"every 200th step 50 times as slow", scenario{steps: 500, noise: 0.02, every: 200, spike: 49}, 0, 0, 0, 100},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			shares := c.shares(*trials)
			t.Logf("%s: passes %.1f%%, fails %.1f%%", c.name, shares[pass], shares[fail])
			if shares[pass] < c.leastPass || shares[pass] > c.mostPass+1e-6 || shares[fail] < c.leastFail || shares[fail] > c.mostFail+1e-6 {
				t.Errorf("it should pass in %v to %v%% and fail in %v to %v%%", c.leastPass, c.mostPass, c.leastFail, c.mostFail)
			}
		})
	}
}
