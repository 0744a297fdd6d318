package reporttest

import (
	"math"
	"strings"

	"github.com/gpuprof/gpuprof/report"
)

// Failer is what testing.T and rapid.T share.
type Failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func Must(t Failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func Want[T comparable](t Failer, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("%s = %v, want %v", what, got, wanted)
	}
}

// WantNear allows 1%.
func WantNear[T int64 | float64](t Failer, what string, got, wanted T) {
	t.Helper()
	if math.Abs(float64(got-wanted)) > 0.01*float64(wanted) {
		t.Fatalf("%s = %v, want %v within 1%%", what, got, wanted)
	}
}

func WantText(t Failer, summary *report.Summary, phrases ...string) {
	t.Helper()
	text := TextOf(t, summary)
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Fatalf("no %q in:\n%s", phrase, text)
		}
	}
}
