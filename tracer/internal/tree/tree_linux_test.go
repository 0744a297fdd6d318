package tree

import (
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"golang.org/x/sys/unix"
)

// follow runs a shell script to its end, and returns each process's history.
// arrange may change the follower first, and stall keeps it from reading for a while.
func follow(t *testing.T, script string, stall time.Duration, arrange func(*Follower)) (*Follower, map[int32][]Change) {
	t.Helper()
	shell := exec.Command("sh", "-c", "read go; "+script)
	gate, err := shell.StdinPipe()
	if err = errors.Join(err, shell.Start()); err != nil {
		t.Fatal(err)
	}
	f := Follow(shell.Process.Pid, nil)
	t.Cleanup(func() {
		f.Close()
		_ = shell.Wait()
	})
	_ = gate.Close()
	if f.Refusal != nil {
		tracertest.Skip(t, "%v", f.Refusal)
	}
	arrange(f)
	time.Sleep(stall)
	histories := map[int32][]Change{}
	for deadline := time.Now().Add(time.Minute); len(histories) == 0 || len(f.members) > 0; time.Sleep(5 * time.Millisecond) {
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
		f.Changes(now.Nano(), func(c Change) { histories[c.PID] = append(histories[c.PID], c) })
		if time.Now().After(deadline) {
			t.Fatalf("still following %v", f.members)
		}
	}
	for pid, history := range histories {
		if history[0].Kind != Forked || slices.IndexFunc(history, func(c Change) bool { return c.Kind == Exited }) != len(history)-1 {
			t.Errorf("process %d does not run from a fork to one exit: %+v", pid, history)
		}
	}
	return f, histories
}

func running(histories map[int32][]Change, program string) (n int) {
	for _, history := range histories {
		if slices.ContainsFunc(history, func(c Change) bool { return c.Kind == Mapped && strings.HasSuffix(c.Path, "/"+program) }) {
			n++
		}
	}
	return n
}

func TestSeesEveryShortProcessAtAnyDepth(t *testing.T) {
	f, histories := follow(t, `for i in $(seq 50); do sh -c 'sh -c "/bin/true; :"; :'; done`, 0, func(*Follower) {})
	if n := running(histories, "true"); n != 50 || len(histories) != 1+1+3*50 || f.Lost != 0 {
		t.Errorf("%d of %d processes ran true, and %d reports were lost", n, len(histories), f.Lost)
	}
}

func TestOverflowIsCountedAndMadeUpFor(t *testing.T) {
	f, histories := follow(t, `for i in $(seq 1500); do /bin/true; done; sleep 8 & for i in $(seq 70); do sleep 0.1; done; wait`, 4*time.Second, func(*Follower) {})
	if f.Lost == 0 || running(histories, "sleep") == 0 {
		t.Errorf("%d reports were lost, and %d sleeps seen", f.Lost, running(histories, "sleep"))
	}
}

func TestLateReportsDoNotReviveAProcessThatAScanFoundGone(t *testing.T) {
	const gone = 1 << 30
	f, seen := &Follower{members: map[int32]*threads{gone: {}}}, []Kind{}
	admit := func(c Change) { f.admit(c, func(c Change) { seen = append(seen, c.Kind) }) }
	f.scan(1, admit)
	for _, kind := range []Kind{Mapped, Exited, Forked} {
		admit(Change{Kind: kind, Time: 2, PID: gone})
	}
	if want := []Kind{Exited, Forked}; !slices.Equal(seen, want) {
		t.Errorf("saw %v, want its exit and then its pid used again", seen)
	}
}

func TestPollsWhereTheKernelRefuses(t *testing.T) {
	_, histories := follow(t, `sh -c 'sleep 2.5; :'; :`, 0, func(f *Follower) {
		f.Close()
		f.pollEvery = pollEvery
	})
	if len(histories) != 3 || running(histories, "sleep") != 1 {
		t.Errorf("saw %d processes, want two shells and a sleep", len(histories))
	}
}
