package exits

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func TestTheStatusOfAProcessThatNobodyHasWaitedFor(t *testing.T) {
	for script, want := range map[string]syscall.WaitStatus{"exit 3": 3 << 8, "kill -KILL $$": 9, "exit 0": 0} {
		job := exec.Command("sh", "-c", `printf 'a) Z (b' >/proc/$$/comm; read go; `+script)
		gate, _ := job.StdinPipe()
		if err := job.Start(); err != nil {
			t.Fatal(err)
		}
		w := newWatcher()
		if parent, watched := w.watch(int32(job.Process.Pid)); !watched || int(parent) != syscall.Getpid() {
			t.Fatalf("watched: %v, with parent %d", watched, parent)
		}
		_ = gate.Close()
		w.waiting.Wait()
		close(w.ended)
		ended := lo.ChannelToSlice(w.ended)
		_ = job.Wait()
		if len(ended) != 1 || ended[0].status == nil || *ended[0].status != want || ended[0].name != "a) Z (b" {
			t.Errorf("%s: %+v", script, ended)
		}
	}
}

func TestAProcessThatGoesOnHasNoExit(t *testing.T) {
	w := newWatcher()
	if _, watched := w.watch(int32(syscall.Getpid())); !watched {
		t.Fatal("it is not watched")
	}
	if w.close(); len(w.ended) > 0 {
		t.Error("it is said to have ended")
	}
}

func FuzzStat(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		if name, status := parseZombie(text); status != nil && !strings.Contains(text, "("+name+")") {
			t.Errorf("got %q", name)
		}
	}, "7 (a) b) Z"+strings.Repeat(" 1", 48)+" 139\n")
}
