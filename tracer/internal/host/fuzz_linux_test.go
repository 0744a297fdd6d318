package host

import (
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzAProcessesNameChangesNoField(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, name string) {
		_, _ = parseStat(name)
		if got, err := parseStat("7 (" + name + ") S 6 7 7 0 -1 0 0 0 0 0 1 2 3 4 20 0 5 0 99 0 8 0"); err != nil || got.parent != 6 || got.threads != 5 || got.born != 99 {
			t.Errorf("got %+v, %v", got, err)
		}
	}, "a) R 1 1 1 0 -1 0 0 0 0 0 1 2 3 4 20 0 1 0 1 0 1 (b")
}
