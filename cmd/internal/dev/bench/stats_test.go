package main

import (
	"math"
	"math/rand/v2"
	"testing"
)

func near(a, b float64) bool { return math.Abs(a-b) < 1e-9 }

func TestMedian(t *testing.T) {
	if odd, even := medianOf([]float64{9, 1, 2}), medianOf([]float64{9, 1, 2, 4}); odd != 2 || even != 3 {
		t.Errorf("medians are %v and %v, want 2 and 3", odd, even)
	}
	if none := medianOf(nil); !math.IsNaN(none) {
		t.Errorf("the median of nothing is %v", none)
	}
}

func TestOnlyTotalsSeeARareCost(t *testing.T) {
	turns := []turnTimes{{10, 10}, {10, 10}, {10, 14}, {10, 10}}
	if ofTurns, total := medianRatio(turns), totalRatio(turns); !near(ofTurns, 1) || !near(total, 1.1) {
		t.Errorf("median %v and total %v, want 1 and 1.1", ofTurns, total)
	}
}

// simulate gives each pair a lasting offset, on a machine whose speed wanders.
func simulate(random *rand.Rand, truth, offsets float64) []pairTimes {
	pairs := make([]pairTimes, 6)
	for i := range pairs {
		offset := 1 + offsets*random.NormFloat64()
		for range 20 {
			speed := 1 + 0.3*random.Float64()
			noisy := func() float64 { return speed * (1 + 0.01*random.NormFloat64()) }
			pairs[i] = append(pairs[i], turnTimes{noisy(), truth * offset * noisy()})
		}
	}
	return pairs
}

func TestIntervalsCoverTheTruth(t *testing.T) {
	const truth, trials = 1.02, 200
	random := rand.New(rand.NewPCG(2, 2))
	for _, offsets := range []float64{0, 0.005} {
		covered := 0
		for range trials {
			e := bootstrap(simulate(random, truth, offsets), totalRatio)
			if e.Low <= 1 {
				t.Fatalf("offsets of %v: %+v cannot tell 2%% from nothing", offsets, e)
			}
			if e.Low <= truth && truth <= e.High {
				covered++
			}
		}
		if covered < trials*9/10 {
			t.Errorf("offsets of %v: covered in %d of %d trials", offsets, covered, trials)
		}
	}
}

func TestPairsThatDisagreeWidenTheInterval(t *testing.T) {
	e := bootstrap([]pairTimes{{{1, 1}, {1, 1}}, {{1, 1.04}, {1, 1.04}}}, medianRatio)
	if !near(e.Value, 1.02) || !near(e.Low, 1) || !near(e.High, 1.04) {
		t.Errorf("got %+v, want 1.02 from 1 to 1.04", e)
	}
}

func TestWiden(t *testing.T) {
	e := estimate{1.005, 1.004, 1.006}
	for floor, by := range map[estimate]float64{{1, 0.9, 1.1}: 0, {1.02, 1.01, 1.03}: 0.01, {0.97, 0.96, 0.98}: 0.02} {
		if got := e.widen(floor); !near(got.Low, e.Low-by) || !near(got.High, e.High+by) {
			t.Errorf("floor %+v gave %+v, want it wider by %v", floor, got, by)
		}
	}
}
