package summary

import (
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzSteps(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		if first, end, err := ParseSteps(text); err == nil && (first < 0 || end <= first) {
			t.Errorf("got %d and %d", first, end)
		}
	}, "100:110", "7")
}
