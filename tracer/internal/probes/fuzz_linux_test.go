package probes

import (
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzStepSymbol(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		if symbol, err := parseStepSymbol(text); err == nil && text != "" && !strings.Contains(text, ":") {
			t.Errorf("got %+v", symbol)
		}
	}, "libsolver.so:iterate")
}
