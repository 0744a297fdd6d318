package stats

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

const (
	windowNS = 3e6
	periodNS = 300e6
)

// workload calls at a fixed rate during the first part of each step.
type workload struct {
	name         string
	stepNS, duty float64
	callsPerMS   float64
}

// callsUntil is the true count, smoothed.
func (w workload) callsUntil(ns float64) float64 {
	steps, rest := math.Floor(ns/w.stepNS), math.Mod(ns, w.stepNS)
	return (steps*w.duty*w.stepNS + min(rest, w.duty*w.stepNS)) * w.callsPerMS / 1e6
}

// sample opens a window at a random place in each of n periods of uneven length.
func (w workload) sample(random *rand.Rand, n int) (windows *Windows, truth float64) {
	windows = &Windows{}
	start := random.Float64() * w.stepNS
	now := start
	for range n {
		period := periodNS * (0.5 + random.Float64())
		open := now + random.Float64()*(period-windowNS)
		count := math.Floor(w.callsUntil(open+windowNS) - w.callsUntil(open) + random.Float64())
		windows.Add(int64(count), count*period/windowNS, windowNS, int64(period))
		now += period
	}
	return windows, w.callsUntil(now) - w.callsUntil(start)
}

func TestIntervalCoversTheTruth(t *testing.T) {
	t.Parallel()
	const trials = 2000
	// The median interval's width, as a share of the truth, for steady calls.
	tightness := map[int]float64{20: 0.45, 50: 0.2, 200: 0.05}
	for _, w := range []workload{
		{"steady", 100e6, 1, 200},
		{"steady and sparse", 100e6, 1, 0.1},
		{"a short pause", 100e6, 0.9, 200},
		{"half of each step", 100e6, 0.5, 200},
		{"a fifth of each step", 100e6, 0.2, 200},
		{"a fifth of a short step", 20e6, 0.2, 200},
		{"a fifth of a long step", 2e9, 0.2, 200},
	} {
		for _, n := range []int{20, 50, 200} {
			random := rand.New(rand.NewPCG(1, uint64(n)))
			var covered float64
			var widths []float64
			for range trials {
				windows, truth := w.sample(random, n)
				below, above := Margins([]*Windows{windows}, launchNS)
				if windows.E-below <= truth && truth <= windows.E+above {
					covered++
				}
				widths = append(widths, (below+above)/truth)
			}
			slices.Sort(widths)
			coverage, width := covered/trials, widths[trials/2]
			t.Logf("%s, %d windows: covered %.1f%%, width %.0f%%", w.name, n, 100*coverage, 100*width)
			if coverage < 0.95 || w.name == "steady" && width > tightness[n] {
				t.Errorf("%s, %d windows: too seldom right or too wide", w.name, n)
			}
		}
	}
}

func TestRanksInLockstepDoNotNarrowTheInterval(t *testing.T) {
	t.Parallel()
	windows, _ := workload{stepNS: 100e6, duty: 0.2, callsPerMS: 200}.sample(rand.New(rand.NewPCG(1, 2)), 50)
	below, above := Margins([]*Windows{windows}, launchNS)
	below8, above8 := Margins(slices.Repeat([]*Windows{windows}, 8), launchNS)
	if math.Abs(below8/below-8) > 1e-6 || math.Abs(above8/above-8) > 1e-6 {
		t.Errorf("one rank has -%g +%g, and eight alike -%g +%g", below, above, below8, above8)
	}
}

const launchNS = 5000

func TestWindowsThatMissEveryBurstDoNotRuleThemOut(t *testing.T) {
	t.Parallel()
	var windows Windows
	for range 5 {
		windows.Add(0, 0, 3e6, 300e6)
	}
	// A fifth of 1.5 s spent launching goes unseen in one run of three.
	if _, above := Margins([]*Windows{&windows}, launchNS); above < 0.2*1.5e9/launchNS {
		t.Errorf("at most %g calls", above)
	}
}

func TestTimeThatNoWindowSawWidensTheUpperBound(t *testing.T) {
	t.Parallel()
	var windows Windows
	windows.Add(0, 0, 0, 1e9)
	if below, above := Margins([]*Windows{&windows}, launchNS); below != 0 || math.Round(above) != 1e9/launchNS {
		t.Errorf("-%g +%g", below, above)
	}
}

func TestTimeAfterTheLastWindowIsEstimatedAtTheMeanRate(t *testing.T) {
	t.Parallel()
	var windows Windows
	windows.Add(30, 10_000, 3e6, 1e9)
	windows.Add(90, 30_000, 3e6, 1e9)
	windows.Add(0, 0, 0, 0.5e9)
	if got := Unseen([]*Windows{&windows}); got != 10_000 {
		t.Errorf("%g calls", got)
	}
}
