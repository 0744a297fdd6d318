package report_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// A loader that has made a batch ahead gives each epoch one quick step, and the rest differ only by noise.
func TestAFewOddStepsGiveALevelRunNoShape(t *testing.T) {
	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 0))
		every, steps, noise := 11+random.IntN(10), 30+random.IntN(30), 100*us+random.Int64N(3*ms)
		odd := []int64{-40 * ms, 60 * ms}[random.IntN(4)/3]
		l := newLoop("node1", 0)
		for step := range steps {
			// Noise may well creep upwards.
			ns := 62*ms + random.Int64N(noise) + int64(step%every)*noise/8
			if step%every == 1 {
				ns += odd
			}
			l.add(trace.Train, ns).Synchronized = new(true)
		}
		for _, f := range figuresOf(t, ofLoops(l)).Findings {
			if slices.Contains([]string{"sawtooth", "drift", "slowdown"}, f.ID) {
				t.Errorf("seed %d: %s %s", seed, f.Summary, f.Evidence)
			}
		}
	}
}
