package capture

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestARequestWaitsForAnotherUnlessThatWasAbandoned(t *testing.T) {
	path := filepath.Join(t.TempDir(), "request")
	first, second := pyhook.CaptureRequest{ID: "first", Steps: 3}, pyhook.CaptureRequest{ID: "second", Steps: 3}
	if err := leave(first, path); err != nil {
		t.Fatal(err)
	}
	if err := leave(second, path); err == nil || !isWaiting(first, path) || isWaiting(second, path) {
		t.Errorf("the second gave %v, and must leave the first in place", err)
	}
	if err := os.Chtimes(path, time.Time{}, time.Now().Add(-2*takeUpTimeout)); err != nil {
		t.Fatal(err)
	}
	if err := leave(second, path); err != nil || !isWaiting(second, path) {
		t.Errorf("the second gave %v, and must take the place of an abandoned one", err)
	}
}

func TestAnAnswerIsWholeOnceEveryTrainingProcessHasGivenOne(t *testing.T) {
	answer, refusal := trace.Capture{Request: new("ours"), PID: 7}, trace.Capture{Request: new("ours")}
	others := []trace.Capture{{Request: new("theirs"), PID: 7}, {PID: 7}}
	two, oneEnded := []trace.Progress{{}, {}}, []trace.Progress{{}, {Ended: true}}
	for name, c := range map[string]struct {
		manifest         trace.Manifest
		isStale, isWhole bool
		parts            int
	}{
		"both answered":                   {manifest: trace.Manifest{Ranks: two, Captures: []trace.Capture{answer, answer}}, isWhole: true, parts: 2},
		"one is awaited":                  {manifest: trace.Manifest{Ranks: two, Captures: []trace.Capture{answer}}, parts: 1},
		"one has ended":                   {manifest: trace.Manifest{Ranks: oneEnded, Captures: []trace.Capture{answer}}, isWhole: true, parts: 1},
		"the recorder refused":            {manifest: trace.Manifest{Ranks: two, Captures: []trace.Capture{refusal}}, isWhole: true, parts: 1},
		"other captures":                  {manifest: trace.Manifest{Ranks: two, Captures: others}},
		"the recorder closed":             {manifest: trace.Manifest{Ranks: two, Closed: true}, isWhole: true},
		"nothing trains":                  {isWhole: true},
		"nothing trained when last heard": {isStale: true},
	} {
		m := c.manifest
		m.CanCapture, m.UpdatedAt = true, time.Now()
		firstSeen := map[string]time.Time{m.Recorder: m.UpdatedAt.Add(-time.Second)}
		if c.isStale {
			clear(firstSeen)
		}
		if parts, isWhole := answers([]trace.Manifest{m}, "ours", firstSeen); len(parts) != c.parts || isWhole != c.isWhole {
			t.Errorf("%s: %d parts, and isWhole is %v", name, len(parts), isWhole)
		}
	}
}
