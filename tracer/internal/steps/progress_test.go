package steps

import (
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
)

// A trainer that was not said to have ended would be taken for hung.
func TestATrainerEndsByExitingOrByExec(t *testing.T) {
	for name, kind := range map[string]event.Kind{"exit": event.Exit, "exec": event.Exec} {
		b := NewBuilder(origin, epoch)
		for _, e := range play("fetch:5 backward:5 step:5 fetch:5 backward:5 step:5") {
			if e.Kind != event.Exit {
				b.Add(e)
			}
		}
		if got := b.Progress(); len(got) != 1 || got[0].Ended {
			t.Fatalf("before the %s, progress is %+v", name, got)
		}
		b.Add(event.Event{Kind: kind, PID: 100, Time: 50 * ms})
		if got := b.Progress(); len(got) != 1 || !got[0].Ended {
			t.Errorf("after the %s, progress is %+v", name, got)
		}
	}
}
