package exits

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func TestTheStatusOfAProcessThatNobodyHasWaitedFor(t *testing.T) {
	for script, want := range map[string]syscall.WaitStatus{"exit 3": 3 << 8, "kill -KILL $$": 9, "exit 0": 0} {
		job := exec.Command("sh", "-c", `printf 'a) Z (b' >/proc/$$/comm; read go; `+script)
		gate, _ := job.StdinPipe()
		if err := job.Start(); err != nil {
			t.Fatal(err)
		}
		w := New(func() int64 { return time.Now().UnixNano() })
		if parent, watched := w.Watch(int32(job.Process.Pid)); !watched || int(parent) != syscall.Getpid() {
			t.Fatalf("watched: %v, with parent %d", watched, parent)
		}
		_ = gate.Close()
		w.waiting.Wait()
		ended := w.Take()
		_ = job.Wait()
		if len(ended) != 1 || ended[0].Status == nil || *ended[0].Status != want || ended[0].Name != "a) Z (b" {
			t.Errorf("%s: %+v", script, ended)
		}
	}
}

func TestAProcessThatGoesOnHasNoExit(t *testing.T) {
	w := New(func() int64 { return 0 })
	if _, watched := w.Watch(int32(syscall.Getpid())); !watched {
		t.Fatal("it is not watched")
	}
	if w.Close(); len(w.Take()) > 0 {
		t.Error("it is said to have ended")
	}
}

func FuzzStat(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		if parsed, found := parseStat(text); found && !strings.Contains(text, "("+parsed.name+")") {
			t.Errorf("got %+v", parsed)
		}
	}, "7 (a) b) Z"+strings.Repeat(" 1", 48)+" 139\n")
}
