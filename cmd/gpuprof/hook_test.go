//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func hooked(t *testing.T, env []string, flagsAndCommand ...string) *invocation {
	return gpuprof(t, append(env, "PYTHONDONTWRITEBYTECODE=1"), append([]string{"run", "-o", "run", "--probes", "python"}, flagsAndCommand...)...)
}

// withoutHook builds a program that runs its arguments with no hook, since its exec bypasses the C library.
func withoutHook(t *testing.T) string {
	const source = `#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv, char **env) { return syscall(SYS_execve, argv[1], argv + 1, env); }`
	program := filepath.Join(openDir(t), "without-hook")
	gcc := exec.Command("gcc", "-x", "c", "-o", program, "-")
	gcc.Stdin = strings.NewReader(source)
	output(t, gcc)
	return program
}

func TestHookLeavesAPythonWithoutTorchAsItWas(t *testing.T) {
	t.Parallel()
	const look = `import os, sys
print(sys.path, getattr(sys.modules.get("sitecustomize"), "__file__", None), os.listdir("/proc/self/fd"))
print(sorted(m for m in sys.modules if m not in ("_gpuprof", "_gpuprof.settings")))`
	onEachPyTorch(t, func(t *testing.T, python string) {
		theirs, scratch := t.TempDir(), t.TempDir()
		writeFiles(t, theirs, map[string]string{"sitecustomize.py": "print('theirs ran')"})
		for _, env := range [][]string{{"PYTHONPATH=" + theirs}, {"PYTHONPATH="}} {
			bare := exec.Command(python, "-c", look)
			bare.Env = append(os.Environ(), env...)
			run := hooked(t, append(env, "TMPDIR="+scratch), "--", python, "-c", look).finish(0)
			if got, want := run.stdout.String(), string(output(t, bare)); got != want || !reportsFirst.MatchString(run.stderr.String()) {
				t.Errorf("with the hook:\n%s\nwithout:\n%s", got, want)
			}
		}
		if left, _ := os.ReadDir(scratch); len(left) > 0 {
			t.Errorf("it left %v", left)
		}
	})
}

func TestOnlyARecordedJobHasAPipe(t *testing.T) {
	t.Parallel()
	for probes, want := range map[string]string{"ebpf": "pipe\n", "off": "\n"} {
		run := profile(t, nil, "--probes", probes, "--", "sh", "-c", `echo $([ -p "$GPUPROF_MARKS" ] && echo pipe)`)
		if got := run.stdout.String(); got != want {
			t.Errorf("with --probes %s the job saw %q", probes, got)
		}
	}
}

func TestMarkedFunctionsBehaveAsWrittenThroughForkAndSpawn(t *testing.T) {
	t.Parallel()
	onEachPyTorch(t, func(t *testing.T, python string) {
		const phases = "GPUPROF_PHASE=step=__main__:Trainer.step, data=__main__:Trainer.batches,checkpoint=__main__:Trainer.save,eval=__main__:eval"
		run := hooked(t, []string{phases}, "--", python, script(t, "own_plumbing.py")).finish(0)
		run.wantRows("SELECT DISTINCT count(*), count(*) FILTER (kind = 'eval'), count(*) OVER () FROM steps GROUP BY pid", "13,1,3")
		run.wantPlanted("train", 36, "data=12")
		run.wantPlanted("eval", 3, "forward=8 checkpoint=20")
		if strings.Contains(run.stderr.String(), "no call to that function") {
			t.Error("a function was not found")
		}
	})
}

func TestMarkingChangesNothingThatAJobCanRelyOn(t *testing.T) {
	t.Parallel()
	phases := "data=__main__:shipped,data=__main__:cached,data=__main__:scripted,data=__main__:timed,data=__main__:Owner.bound,eval=__main__:handle,forward=__main__:model"
	run := hooked(t, nil, "--phase", phases, "--", installed(t, "GPUPROF_TEST_OLDEST_TORCH", "bin/python"), script(t, "relied_on.py"), withoutHook(t)).finish(0)
	run.wantSaid("eval=__main__:handle: it is asynchronous", "forward=__main__:model: it is a class or an object")
	if strings.Contains(run.stderr.String(), "no call to that function") {
		t.Error("a function was not marked")
	}
}

func TestHookSaysWhenItWasKeptOut(t *testing.T) {
	t.Parallel()
	hooked(t, nil, "--", withoutHook(t), python(t), script(t, "planted.py"), "--steps", "1").finish(0).
		wantSaid("loaded PyTorch without the Python hook")
}

// The job sends several times what the pipe holds, after closing and reopening its descriptors.
func TestHookNeitherBlocksNorRaisesWhenTheRecorderIsStoppedOrGone(t *testing.T) {
	t.Parallel()
	const job = `import os, signal, sys
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
def step(): pass
step()
open("ready", "w").close()
sys.stdin.read()
for _ in range(50_000): step()
os.closerange(3, 4096)
files = [open(f"file{n}", "w") for n in range(50)]
for _ in range(100): step()
assert not any(os.path.getsize(file.name) for file in files)
open("done", "w").close()`
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		run := hooked(t, []string{"TMPDIR=" + t.TempDir()}, "--phase", "step=__main__:step", "--", python(t), "-c", job)
		run.finishWithRecorderSent(signal)
		if signal == syscall.SIGSTOP && run.report().Losses["marks_overflows"]+run.report().Losses["marks_overwritten"] == 0 {
			t.Error("the overflow was not counted")
		}
	}
}

// finishWithRecorderSent signals the recorder once the job has made a file named ready, and then ends the
// job's input. The recorder is continued once the job has made a file named done.
func (i *invocation) finishWithRecorderSent(signal syscall.Signal) {
	gate, _ := i.StdinPipe()
	i.start()
	await := func(name string) {
		eventually(i.t, name, func() bool { _, err := os.Stat(filepath.Join(i.Dir, name)); return err == nil })
	}
	await("ready")
	recorder := i.child("gpuprof recorder")
	_ = syscall.Kill(recorder, signal)
	_ = gate.Close()
	await("done")
	_ = syscall.Kill(recorder, syscall.SIGCONT)
	i.wait(0)
}

// child gives the pid of the process below gpuprof whose command line starts so.
func (i *invocation) child(command string) (found int) {
	eventually(i.t, fmt.Sprint("a process ", command), func() bool {
		for pid, line := range descendants(i.t, i.Process.Pid) {
			if strings.HasPrefix(line, command) {
				found = pid
			}
		}
		return found != 0
	})
	return found
}
