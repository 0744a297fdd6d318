package stats

import (
	"math"
	"math/rand/v2"
	"testing"
)

func near(a, b float64) bool { return math.Abs(a-b) < 1e-9 }

func TestMedian(t *testing.T) {
	if odd, even := Median([]float64{9, 1, 2}), Median([]float64{9, 1, 2, 4}); odd != 2 || even != 3 {
		t.Errorf("medians are %v and %v, want 2 and 3", odd, even)
	}
	if none := Median(nil); !math.IsNaN(none) {
		t.Errorf("the median of nothing is %v", none)
	}
}

func TestOnlyTotalsSeeARareCost(t *testing.T) {
	turns := []Turn{{10, 10}, {10, 10}, {10, 14}, {10, 10}}
	if median, total := MedianRatio(turns), TotalRatio(turns); !near(median, 1) || !near(total, 1.1) {
		t.Errorf("median %v and total %v, want 1 and 1.1", median, total)
	}
}

// simulate gives each pair a lasting offset, on a machine whose speed wanders.
func simulate(random *rand.Rand, truth, offsets float64) []Pair {
	pairs := make([]Pair, 6)
	for i := range pairs {
		offset := 1 + offsets*random.NormFloat64()
		for range 20 {
			speed := 1 + 0.3*random.Float64()
			noisy := func() float64 { return speed * (1 + 0.01*random.NormFloat64()) }
			pairs[i] = append(pairs[i], Turn{noisy(), truth * offset * noisy()})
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
			e := Bootstrap(simulate(random, truth, offsets), TotalRatio)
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
	e := Bootstrap([]Pair{{{1, 1}, {1, 1}}, {{1, 1.04}, {1, 1.04}}}, MedianRatio)
	if !near(e.Value, 1.02) || !near(e.Low, 1) || !near(e.High, 1.04) {
		t.Errorf("got %+v, want 1.02 from 1 to 1.04", e)
	}
}

func TestWiden(t *testing.T) {
	e := Estimate{1.005, 1.004, 1.006}
	for floor, by := range map[Estimate]float64{{1, 0.9, 1.1}: 0, {1.02, 1.01, 1.03}: 0.01, {0.97, 0.96, 0.98}: 0.02} {
		if got := e.Widen(floor); !near(got.Low, e.Low-by) || !near(got.High, e.High+by) {
			t.Errorf("floor %+v gave %+v, want it wider by %v", floor, got, by)
		}
	}
}
