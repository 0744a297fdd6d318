package owner

import (
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzList(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		if entries, err := ParseList(text); err == nil && slices.Contains(entries, "") {
			t.Errorf("got %q", entries)
		}
	}, "0, 1:2,GPU-5a3f,MIG-GPU-a/1/0", "all")
}
