package pyhook

import (
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzPhases(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		values := strings.Split(text, ",")
		if phases, err := ParsePhases(values, nil); err == nil && len(phases) > strings.Count(text, "=") {
			t.Errorf("got %+v", phases)
		}
		if ranges, err := ParsePhases(nil, values); err == nil && len(ranges) > strings.Count(text, ":") {
			t.Errorf("got %+v", ranges)
		}
	}, "data=__main__:get_batch,checkpoint=a.b:Saver.write", "__main__:augment,a.b:Saver.write")
}
