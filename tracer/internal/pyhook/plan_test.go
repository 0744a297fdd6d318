package pyhook

import (
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func TestParseCapture(t *testing.T) {
	if got, err := ParseCapture(" 20 : 23 "); err != nil || *got.Plan != (Plan{Trigger: ByFlag, First: 20, Steps: 3}) {
		t.Errorf("got %+v, %v", got.Plan, err)
	}
	for _, text := range []string{"5", "5:5", "6:5", "-1:3", ":3", "3:", "0:101", "on", "1:2:3"} {
		if _, err := ParseCapture(text); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}

func FuzzParseCapture(f *testing.F) {
	tracertest.Fuzz(f, 2000, func(t *testing.T, text string) {
		got, err := ParseCapture(text)
		if err != nil && strings.Contains(err.Error(), "\n") || got.Plan != nil && (got.Plan.Steps < 1 || got.Plan.Steps > MaxSteps) {
			t.Errorf("got %+v, %v", got.Plan, err)
		}
	}, "20:23", "auto", "off")
}
