//go:build linux && cgo

package cases

import (
	"fmt"
	"testing"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func checkLoops(t *testing.T, r replayed) { r.wantExactly(t, r.WantLoops(t, r.way, r.Args)) }

func checkOwnPlumbing(t *testing.T, r replayed) {
	r.wantExactly(t, r.WantLoops(t, r.way, []string{"nano"}))
}

// With that phase marked, the probes see as much as the hook does.
func checkMarkedAsyncSave(t *testing.T, r replayed) { r.wantExactly(t, r.WantLoops(t, Root, r.Args)) }

// wantExactly adds to WantLoops what load can change: the number of evaluations, and the most that a phase takes.
func (r replayed) wantExactly(t *testing.T, loops []Loop) {
	if lost := r.Report["losses"].(map[string]any); len(lost) > 0 {
		t.Errorf("losses: %v", lost)
	}
	expected := 0
	for _, loop := range loops {
		if expected += loop.Count; len(loop.Steps) != loop.Count {
			t.Errorf("%s has %d %s rows, want %d", loop.Name, len(loop.Steps), loop.Kind, loop.Count)
			continue
		}
		// The job printed how much of the whole loop was not planted.
		late := median.Of(numbers(fmt.Sprintf(`unplanted %d (\S+)`, loop.PID), r.Output)) / float64(loop.Count)
		for phase, ms := range loop.PlantedMS {
			if own := r.timedMS(loop.PID, phase); own != nil && loop.Kind == trace.Train {
				wantAsTimed(t, loop, phase, own)
			} else {
				wantMedian(t, loop.Name+"'s "+phase, loop.PhaseMS(phase), 0, max(1.3*ms, ms+5, ms+late))
			}
		}
	}
	if len(r.Rows.Steps) != expected {
		t.Errorf("there are %d rows in all, want %d", len(r.Rows.Steps), expected)
	}
}

// wantAsTimed compares step by step. The job cannot see its waits for other ranks, which may have moved to comm.
func wantAsTimed(t *testing.T, loop Loop, phase string, own []float64) {
	got := loop.PhaseMS(phase)
	if len(got) != len(own) {
		t.Errorf("%s has %s in %d steps, and the job timed it in %d", loop.Name, phase, len(got), len(own))
		return
	}
	var over, short []float64
	for n, step := range loop.Steps {
		comm := float64(ptr.Deref(step.CommNS, 0)) / 1e6
		over, short = append(over, got[n]-own[n]), append(short, own[n]-got[n]-comm)
	}
	// The job reads its clock a few calls away from each mark.
	const leastMS = 1.5
	if max(median.Of(over), median.Of(short)) > max(leastMS, 0.05*median.Of(own)) {
		t.Errorf("%s has %s of %.2f ms, and the job timed %.2f", loop.Name, phase, got, own)
	}
}
