package tree

import (
	"bufio"
	"errors"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"golang.org/x/sys/unix"
)

// following is a shell script, and each of its processes' history so far.
type following struct {
	*Follower
	t         *testing.T
	input     io.Closer
	output    *bufio.Reader
	histories map[int32][]Change
}

// follow starts a script. Its input stays open until finish, so `cat` lasts as long as a test needs.
func follow(t *testing.T, script string) *following {
	t.Helper()
	t.Parallel()
	shell := exec.Command("sh", "-c", "read go; "+script)
	input, noInput := shell.StdinPipe()
	output, noOutput := shell.StdoutPipe()
	if err := errors.Join(noInput, noOutput, shell.Start()); err != nil {
		t.Fatal(err)
	}
	f := Follow(shell.Process.Pid, nil)
	t.Cleanup(func() {
		f.Close()
		_, _ = input.Close(), shell.Wait()
	})
	if f.Refusal != nil {
		tracertest.Skip(t, "%v", f.Refusal)
	}
	_, _ = io.WriteString(input, "go\n")
	return &following{f, t, input, bufio.NewReader(output), map[int32][]Change{}}
}

func (f *following) until(holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
		f.Changes(now.Nano(), func(c Change) { f.histories[c.PID] = append(f.histories[c.PID], c) })
		if time.Now().After(deadline) {
			f.t.Fatalf("still following %v", f.members)
		}
	}
}

func (f *following) finish() {
	f.t.Helper()
	_ = f.input.Close()
	f.until(func() bool { return len(f.histories) > 0 && len(f.members) == 0 })
	for pid, history := range f.histories {
		firstExit := slices.IndexFunc(history, func(c Change) bool { return c.Kind == Exited })
		if history[0].Kind != Forked || firstExit != len(history)-1 {
			f.t.Errorf("process %d does not run from a fork to one exit: %+v", pid, history)
		}
	}
}

// ran counts the processes that have been seen to run a program.
func (f *following) ran(program string) (n int) {
	isProgram := func(c Change) bool { return c.Kind == Mapped && strings.HasSuffix(c.Path, "/"+program) }
	for _, history := range f.histories {
		if slices.ContainsFunc(history, isProgram) {
			n++
		}
	}
	return n
}

func TestSeesEveryShortProcessAtAnyDepth(t *testing.T) {
	f := follow(t, `for i in $(seq 50); do sh -c 'sh -c "/bin/true; :"; :'; done`)
	f.finish()
	if n := f.ran("true"); n != 50 || len(f.histories) != 1+1+3*50 || f.Lost != 0 {
		t.Errorf("%d of %d processes ran true, and %d reports were lost", n, len(f.histories), f.Lost)
	}
}

func TestOverflowIsCountedAndMadeUpFor(t *testing.T) {
	// Each CPU has a ring of its own, so the flood stays on the one that it starts on.
	const pin = `taskset -cp $(cut -d ' ' -f 39 /proc/$$/stat) $$ >/dev/null; `
	f := follow(t, pin+`for i in $(seq 1500); do /bin/true; done; (echo flooded; cat); :`)
	_, _ = f.output.ReadString('\n')
	f.until(func() bool { return f.ran("cat") == 1 })
	if f.finish(); f.Lost == 0 {
		t.Error("no report was counted as lost")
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
	f := follow(t, `sh -c 'cat; :'; :`)
	f.Close()
	f.pollEvery = pollEvery
	f.until(func() bool { return f.ran("cat") == 1 })
	if f.finish(); len(f.histories) != 3 {
		t.Errorf("saw %d processes, want two shells and a cat", len(f.histories))
	}
}
