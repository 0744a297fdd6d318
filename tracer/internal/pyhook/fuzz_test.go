package pyhook

import (
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzPhases(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		if phases, err := ParsePhases(strings.Split(text, ",")); err == nil && len(phases) > strings.Count(text, "=") {
			t.Errorf("got %+v", phases)
		}
	}, "data=__main__:get_batch,checkpoint=a.b:Saver.write")
}
