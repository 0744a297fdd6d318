package marks

import (
	"testing"
	"unicode/utf8"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzLine(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		l, err := parse(text)
		isBadReading := l.Kind == event.Reading && (l.Value < 0 || l.Timed)
		if err == nil && (l.from.pid < 0 || l.CostNS < 0 || !utf8.ValidString(l.Name) || isBadReading) {
			t.Errorf("got %+v", l)
		}
	}, "12 34 step", "12 34.5@6 begin my range", "12 34 value loss 2.5", "12 34 total 9",
		"12 34 cost 70", "12 34 refused 0 why", "12 34 open Optimizer.step#SGD",
		"12 34 timed jax step", "12 34 timed begin_replay", "12 34 reducing", "12 34 reading gpu_lag_ns 10 7",
		`12 34 out_of_memory {"count":1,"frames":[{"line":3}]}`, `12 34 card {"card":1,"works":true}`)
}
