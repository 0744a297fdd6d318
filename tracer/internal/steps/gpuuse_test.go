package steps

import (
	"fmt"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

func atSecond(seconds float64) time.Time { return time.Unix(1e9, int64(seconds*1e9)) }

// ramp has a sample each second whose figures are its number, and ten times that on card b.
func ramp(seconds int) (rows []trace.GPU) {
	for n := 1; n <= seconds; n++ {
		for uuid, value := range map[string]float64{"a": float64(n), "b": float64(10 * n)} {
			rows = append(rows, trace.GPU{UUID: uuid, Time: atSecond(float64(n)), IntervalNS: 1e9, BusyPct: &value, SMActivePct: &value})
		}
	}
	return rows
}

func gpuUseOf(samples []trace.GPU, from, to float64, cards ...string) string {
	var s GPUSamples
	s.Attach(trace.Rows{GPU: samples}, nil)
	rows := trace.Rows{Steps: []trace.Step{{Start: atSecond(from), DurationNS: int64((to - from) * 1e9)}}}
	s.Attach(rows, func(int32) []string { return cards })
	text := ""
	for _, value := range []*float64{rows.Steps[0].GPUBusyPct, rows.Steps[0].GPUSMActivePct, rows.Steps[0].GPUPowerW} {
		if value == nil {
			text += "- "
		} else {
			text += fmt.Sprint(*value, " ")
		}
	}
	return text
}

func TestOnlySamplesWhollyWithinCount(t *testing.T) {
	exported, quick := ramp(8), ramp(8)
	for i := range exported {
		exported[i].WorkIntervalNS, quick[i].IntervalNS = new(int64(3e9)), 2e8
	}
	for name, test := range map[string][2]string{
		"two samples":               {gpuUseOf(ramp(8), 1.5, 4.5, "a"), "3.5 3.5 - "},
		"long, but across two":      {gpuUseOf(ramp(8), 1.25, 2.75, "a"), "- - - "},
		"two cards":                 {gpuUseOf(ramp(8), 1, 2, "a", "b"), "11 11 - "},
		"no known card":             {gpuUseOf(ramp(8), 0, 8), "- - - "},
		"an exporter's long window": {gpuUseOf(exported, 1.5, 5.5, "a"), "4 5 - "},
		"busy looks back a second":  {gpuUseOf(quick, 1.5, 2.25, "a"), "- 2 - "},
		"older than the memory":     {gpuUseOf(ramp(maxGPUSamples+2), 0, maxGPUSamples+2, "a"), "- - - "},
	} {
		if test[0] != test[1] {
			t.Errorf("%s: got %q, want %q", name, test[0], test[1])
		}
	}
}
