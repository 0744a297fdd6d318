package main

import (
	"testing"
)

func TestAVerdictNeedsTheWholeInterval(t *testing.T) {
	for e, want := range map[estimate]verdict{
		{Value: 1.005, Low: 1.001, High: 1.009}: verdictMet,
		{Value: 1.005, Low: 0.990, High: 1.020}: verdictUnclear,
		{Value: 1.015, Low: 1.005, High: 1.025}: verdictUnclear,
		{Value: 1.015, Low: 1.011, High: 1.019}: verdictMissed,
	} {
		if got := judgeSlowdown(e); got != want {
			t.Errorf("%+v is %q, want %q", e, got, want)
		}
	}
}
