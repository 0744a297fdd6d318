package findings_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// A loader that has made a batch ahead gives each epoch one quick step, and the rest differ only by noise.
func TestAFewOddStepsGiveALevelRunNoShape(t *testing.T) {
	t.Parallel()
	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 0))
		every, steps, noise := 11+random.IntN(10), 30+random.IntN(30), 100*Us+random.Int64N(3*Ms)
		odd := []int64{-40 * Ms, 60 * Ms}[random.IntN(4)/3]
		l := NewLoop("node1", 0)
		for step := range steps {
			// Noise may well creep upwards.
			ns := 62*Ms + random.Int64N(noise) + int64(step%every)*noise/8
			if step%every == 1 {
				ns += odd
			}
			l.Add(trace.Train, ns).Synchronized = new(true)
		}
		for _, f := range FiguresOf(t, OfLoops(l)).Findings {
			if slices.Contains([]string{"sawtooth", "drift", "slowdown"}, f.ID) {
				t.Errorf("seed %d: %s %s", seed, f.Summary, f.Evidence)
			}
		}
	}
}
