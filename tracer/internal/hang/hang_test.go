package hang

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const second = int64(time.Second)

func rank(n, size int32, collectives int64) trace.Progress {
	return trace.Progress{Host: fmt.Sprint("n", n), PID: 100 + n, Rank: &n, WorldSize: &size, Steps: 5, Collectives: &collectives, Phase: "forward"}
}

// watch has rank 0 fall silent at time 0, and gives the second at which it warns, and of what.
func watch(own steps.Progress, peerAt func(seconds int64) []trace.Manifest) (w *Watcher, seconds int64, warning string) {
	w = &Watcher{}
	for ; seconds < 1000; seconds++ {
		w.Observe(seconds*second, []steps.Progress{own}, nil, false)
		if warning = strings.Join(w.Judge(nil, peerAt(seconds)), "\n"); warning != "" {
			return w, seconds, warning
		}
	}
	return w, -1, ""
}

func TestWhenAStallIsAHang(t *testing.T) {
	waiting := steps.Progress{Progress: rank(0, 2, 11), UsualStepNS: second}
	slow, saving, starting := waiting, waiting, waiting
	slow.UsualStepNS, saving.Occupied, starting.UsualStepNS = 10*second, true, 0
	peer := func(busyUntil, diesAt int64) func(int64) []trace.Manifest {
		return func(now int64) []trace.Manifest {
			now = min(now, diesAt)
			// Its clock is a day behind.
			return []trace.Manifest{{Recorder: "peer", UpdatedAt: time.Unix(now-86400, 0), StalledNS: new(max(now-busyUntil, 0) * second), Ranks: []trace.Progress{rank(1, 2, 10)}}}
		}
	}
	ended := rank(1, 2, 10)
	ended.Ended = true
	for name, c := range map[string]struct {
		own     steps.Progress
		peer    func(int64) []trace.Manifest
		seconds int64
		phrase  string
	}{
		"both are stalled":             {waiting, peer(0, 1000), 30, "rank 1 (pid 101 on n1) is in forward"},
		"steps are slow":               {slow, peer(0, 1000), 200, "rank 1"},
		"this rank saves":              {saving, peer(0, 1000), -1, ""},
		"before the third step":        {starting, peer(0, 1000), 30, "no progress for 30s; rank 1"},
		"another node saves for long":  {waiting, peer(500, 1000), 515, "rank 1"},
		"another node is out of sight": {waiting, func(int64) []trace.Manifest { return nil }, 300, "pid 100 is in forward"},
		"its recorder has died":        {waiting, peer(500, 5), 300, "pid 100"},
		"the other rank has ended": {waiting, func(int64) []trace.Manifest {
			return []trace.Manifest{{Closed: true, Ranks: []trace.Progress{ended}}}
		}, 30, "rank 1 on n1 has ended"},
	} {
		if _, seconds, warning := watch(c.own, c.peer); seconds != c.seconds || !strings.Contains(warning, c.phrase) {
			t.Errorf("%s: after %d s, %q", name, seconds, warning)
		}
	}
}

func TestOnlyAStepMeansThatAHangIsOver(t *testing.T) {
	own := steps.Progress{Progress: rank(0, 1, 0), UsualStepNS: second}
	w, _, _ := watch(own, func(int64) []trace.Manifest { return nil })
	w.Observe(90*second, []steps.Progress{own}, nil, false)
	w.Observe(91*second, []steps.Progress{own}, nil, true)
	if h := w.Hang(); h.Resumed || h.StalledNS != 90*second {
		t.Errorf("after a moment's work: %+v", h)
	}
	own.Steps, own.LastActive = 6, 92*second
	if w.Observe(92*second, []steps.Progress{own}, nil, false); !w.Hang().Resumed {
		t.Error("it has not resumed")
	}
}

func TestWhoNeverArrived(t *testing.T) {
	for counts, want := range map[[4]int64]int32{{9, 9, 8, 9}: 2, {9, 9, 9, 9}: -1, {8, 8, 8, 9}: -1, {5, 9, 13, 17}: -1} {
		var ranks []trace.Progress
		for n, count := range counts {
			ranks = append(ranks, rank(int32(n), 4, count))
		}
		if got := absent(ranks); (got == nil) != (want < 0) || got != nil && *got.Rank != want {
			t.Errorf("%v: got %+v, want rank %d", counts, got, want)
		}
	}
}

func TestARankWhoseFirstCollectiveWasMissedIsNotBlamed(t *testing.T) {
	waiting, ranOut := rank(0, 4, 15), rank(1, 4, 16)
	waiting.Phase, waiting.BackwardPasses, ranOut.BackwardPasses = "comm", 10, 9
	if got := absent([]trace.Progress{waiting, ranOut}); got == nil || *got.Rank != 1 {
		t.Errorf("got %+v, want rank 1", got)
	}
}

func TestAHangInStartUp(t *testing.T) {
	own, other := rank(0, 2, 0), rank(1, 2, 0)
	own.Phase, own.Steps, other.Phase = trace.StartupPhase, 0, trace.StartupPhase
	at := func(p trace.Progress, frame trace.Frame) []trace.StackGroup {
		member := trace.StackMember{Host: p.Host, PID: p.PID, Rank: p.Rank}
		return []trace.StackGroup{{Role: trace.MainThread, Members: []trace.StackMember{member}, Frames: trace.Frames{frame}}}
	}
	barrier := at(own, trace.Frame{Function: "barrier", File: "/site-packages/torch/distributed/c10d.py", Line: 3})
	loading := at(other, trace.Frame{Function: "load", File: "train.py", Line: 9})
	w, seconds, warning := &Watcher{}, int64(0), ""
	for ; warning == "" && seconds < 1000; seconds++ {
		w.Observe(seconds*second, nil, []steps.Progress{{Progress: own}}, false)
		peer := trace.Manifest{UpdatedAt: time.Unix(seconds, 0), Starting: []trace.Progress{other}, Stacks: &trace.StackDump{Groups: loading}}
		warning = strings.Join(w.Judge(barrier, []trace.Manifest{peer}), "\n")
	}
	if seconds != 61 || !strings.Contains(warning, "rank 1 (pid 101 on n1)") || !strings.Contains(warning, "rank 1 is in `load` at train.py:9") {
		t.Errorf("after %d s: %s", seconds, warning)
	}
	own.Steps, own.Phase = 1, "forward"
	if w.Observe(70*second, []steps.Progress{{Progress: own, LastActive: 70 * second}}, nil, false); w.Hang() != nil {
		t.Errorf("a start-up that ended is still a hang: %+v", w.Hang())
	}
}
