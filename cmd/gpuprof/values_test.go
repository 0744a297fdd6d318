package main

import (
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func FuzzValues(f *testing.F) {
	tracertest.Fuzz(f, 2000, func(t *testing.T, text string) {
		budget, badBudget := parseBudget("", text)
		after, badAfter := parseHangAfter("", text)
		amount, _ := parseAmount("", text)
		if badBudget == nil && !(budget > 0 && budget <= 1) || badAfter == nil && after < -1 || amount != nil && !(*amount >= 1 && *amount <= 1e30) {
			t.Errorf("got %v, %v and %v", budget, after, amount)
		}
	}, "1.5%", "5m", "4,194,304", "1.2e15", "989 TFLOPS")
}
