package check

import (
	"bytes"
	"encoding/json"
	"slices"

	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/compare"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func wantWritable(t *testing.T, o outcome) {
	var out bytes.Buffer
	if err := o.write(&out, "json"); err != nil || !json.Valid(out.Bytes()) {
		t.Errorf("%v: %+v", err, o)
	}
}

func FuzzLimits(f *testing.F) {
	run := runOf(slices.Repeat([]int64{200e6}, 30))
	all := compare.FiguresOf(run.Report)
	tracertest.Fuzz(f, 300, func(t *testing.T, text string) {
		var r rules
		_ = r.read("file", text)
		for _, l := range r.limits {
			if held, err := l.hold(run.Report, all); err == nil {
				wantWritable(t, outcome{Checks: []result{held}})
			}
		}
	}, "step.p99 <= 1m30s # why\r\n", "min gpu.sm_active=40 %", "call.cuLaunchKernel.bytes < 1,000.5GiB", "tolerance: 5%")
}

func FuzzSavedReport(f *testing.F) {
	run := runOf(slices.Repeat([]int64{200e6, 201e6, 300e6}, 10))
	data, _ := json.Marshal(run.Report)
	tracertest.Fuzz(f, 1500, func(t *testing.T, text string) {
		if r, err := compare.Decode(strings.NewReader(text)); err == nil {
			var o outcome
			o.compare([]compare.Run{run}, []compare.Run{{Report: r}}, 0.05)
			o.compare([]compare.Run{{Report: r}}, []compare.Run{run}, 0.05)
			wantWritable(t, o)
		}
	}, string(data))
}
