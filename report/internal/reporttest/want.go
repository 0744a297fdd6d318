package reporttest

import (
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/report"
)

// Failer is what testing.T and rapid.T share.
type Failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Must ends the test at an error.
func Must(t Failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Want ends the test at a difference.
func Want[T comparable](t Failer, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("%s = %v, want %v", what, got, wanted)
	}
}

// WantDeep follows pointers, maps and slices.
func WantDeep[T any](t Failer, what string, got, wanted T) {
	t.Helper()
	if !reflect.DeepEqual(got, wanted) {
		t.Fatalf("%s = %+v, want %+v", what, got, wanted)
	}
}

// WantNear allows 1%.
func WantNear[T int64 | float64](t Failer, what string, got, wanted T) {
	t.Helper()
	if math.Abs(float64(got-wanted)) > 0.01*float64(wanted) {
		t.Fatalf("%s = %v, want %v within 1%%", what, got, wanted)
	}
}

// WantText looks for phrases in the text report.
func WantText(t Failer, summary *report.Summary, phrases ...string) {
	t.Helper()
	WantPhrases(t, TextOf(t, summary), phrases...)
}

// WantPhrases ignores how the text is spaced and wrapped.
func WantPhrases(t Failer, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Fatalf("no %q in:\n%s", phrase, text)
		}
	}
}

// Patience is how long a test waits for anything. It is long enough for a machine that is very busy.
const Patience = 2 * time.Minute

// Eventually waits until something has happened.
func Eventually(t Failer, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !happened(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
