package marks

import (
	"testing"
	"unicode/utf8"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzLine(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		if l, err := parse(text); err == nil && (l.from.pid < 0 || l.CostNS < 0 || !utf8.ValidString(l.Name)) {
			t.Errorf("got %+v", l)
		}
	}, "12 34 step", "12 34.5@6 begin my range", "12 34 value loss 2.5", "12 34 total 9", "12 34 cost 70", "12 34 refused 0 why", "12 34 open Optimizer.step#SGD")
}
