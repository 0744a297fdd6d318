//go:build linux && cgo

package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"github.com/prometheus/procfs"
)

// startJob starts a command that the test's end kills, with all that it started.
func startJob(t *testing.T, command *exec.Cmd) (pid int) {
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for pid := range descendants(t, command.Process.Pid) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	return command.Process.Pid
}

const plantedPhases = "data=20 forward=10 backward=30 optimizer=15 other=6"

// training starts the planted loop, through prefix, and returns once it has taken a step.
// awaitStep waits for one that ends after it was called.
func training(t *testing.T, prefix ...string) (pid int, awaitStep func()) {
	needRoot(t)
	words := append(prefix, python(t), script(t, "planted.py"), "--steps", "100000", "--progress")
	job := exec.Command(words[0], words[1:]...)
	job.Stderr = os.Stderr
	stdout, _ := job.StdoutPipe()
	pid, lines := startJob(t, job), bufio.NewReader(stdout)
	awaitStep = func() {
		for now, ended := float64(time.Now().UnixMicro())/1e6, 0.0; ended < now; {
			if _, err := fmt.Fscanln(lines, &ended); err != nil {
				t.Fatalf("the job has stopped: %v", err)
			}
		}
	}
	awaitStep()
	return pid, awaitStep
}

// awaitSteps returns once so many are on disk.
func (i *invocation) awaitSteps(n int) {
	i.t.Helper()
	eventually(i.t, fmt.Sprint(n, " steps"), func() bool { return len(stepsOnDisk(i.runDir())) >= n })
}

// detachAfterWholeSteps also checks that no part of a step passed for one.
func (i *invocation) detachAfterWholeSteps() {
	i.t.Helper()
	i.awaitSteps(8)
	_ = i.Process.Signal(os.Interrupt)
	i.wait(0)
	i.wantPlanted("train", len(stepsOnDisk(i.runDir())), plantedPhases)
	i.wantRows("SELECT min(duration_ns) > 80e6 FROM steps", "true")
}

// codeOf gives the part of a process's memory in which probes would be.
func codeOf(t *testing.T, pid int) []byte {
	process, _ := procfs.NewProc(pid)
	mappings, _ := process.ProcMaps()
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	for _, m := range mappings {
		if code := make([]byte, m.EndAddr-m.StartAddr); err == nil && m.Perms.Execute && strings.HasSuffix(m.Pathname, "libtorch_cpu.so") {
			if _, err = memory.ReadAt(code, int64(m.StartAddr)); err == nil && memory.Close() == nil {
				return code
			}
		}
	}
	t.Fatalf("cannot read libtorch in process %d: %v", pid, err)
	return nil
}

func TestAttachLeavesTheJobRunningAndUntouched(t *testing.T) {
	t.Parallel()
	pid, awaitStep := training(t)
	before := codeOf(t, pid)
	run := gpuprof(t, nil, "attach", "--pid", fmt.Sprint(pid), "-o", "run")
	run.start()
	eventually(t, "probes", func() bool { return !bytes.Equal(codeOf(t, pid), before) })
	run.detachAfterWholeSteps()
	if awaitStep(); !bytes.Equal(codeOf(t, pid), before) {
		t.Error("probes were left in the job")
	}
	// Importing PyTorch took seconds of CPU time, before the recording.
	run.wantRows("SELECT sum(cpu_ns) < 0.5 * sum(interval_ns) FROM host", "true")
	wantPhrases(t, run.stdout.String(), "Attached to the running job for")
	if report := run.report(); !report.Complete || !slices.Contains(report.Job.Command, script(t, "planted.py")) {
		t.Errorf("the run is incomplete, or %q is not the job's command", report.Job.Command)
	}
}

func TestAttachFollowsNewProcessesAndEndsWithTheJob(t *testing.T) {
	t.Parallel()
	job := exec.Command("sh", "-c", `read go; sh -c 'sleep 1; exec "$@"' sh "$@"; sleep 0.5`, "sh",
		python(t), script(t, "planted.py"), "--steps", "12", "--await-probes")
	gate, _ := job.StdinPipe()
	needRoot(t)
	run := gpuprof(t, nil, "attach", "--pid", fmt.Sprint(startJob(t, job)), "-o", "run")
	run.start()
	eventually(t, "the recorder", func() bool { _, err := os.Stat(filepath.Join(run.runDir(), "steps")); return err == nil })
	_ = gate.Close()
	run.wait(0)
	run.wantPlanted("train", 12, plantedPhases)
}

func TestAttachEndsAfterItsDuration(t *testing.T) {
	t.Parallel()
	needRoot(t)
	pid := startJob(t, exec.Command("sleep", "infinity"))
	run := gpuprof(t, nil, "attach", "--pid", fmt.Sprint(pid), "-o", "run", "--duration", "1s").finish(0)
	if !run.report().Complete || !running(pid) {
		t.Error("the run is incomplete, or the job has ended")
	}
}

// ownCgroup makes one below the test's own, and gives a prefix that runs a command below that.
func ownCgroup(t *testing.T) (dir string, prefix []string) {
	needRoot(t)
	self, _ := procfs.Self()
	groups, _ := self.Cgroups()
	for _, root := range []string{"/sys/fs/cgroup/unified", "/sys/fs/cgroup"} {
		parent := root + groups[len(groups)-1].Path
		if _, err := os.Stat(parent + "/cgroup.controllers"); err != nil {
			continue
		}
		if dir = filepath.Join(parent, fmt.Sprint("gpuprof-test-", os.Getpid())); os.MkdirAll(dir+"/step", 0o755) == nil {
			t.Cleanup(func() {
				eventually(t, "the cgroup to empty", func() bool { return os.Remove(dir+"/step") == nil && os.Remove(dir) == nil })
			})
			return dir, []string{"sh", "-ec", `echo $$ >"$0/step/cgroup.procs"; exec "$@"`, dir}
		}
	}
	tracertest.Skip(t, "this test needs to make a cgroup")
	return "", nil
}

func TestSystemsAttachToTheCgroupOfAContainer(t *testing.T) {
	t.Parallel()
	dir, enter := ownCgroup(t)
	gpuprof(t, nil, "attach", "--cgroup", dir).finish(exitUsage).wantSaid("holds no process")
	training(t, append(enter, bubblewrap(t)...)...)
	training(t) // A neighbour, with the same libraries.

	run := gpuprof(t, nil, "attach", "--cgroup", dir, "-o", "run")
	// gpuprof is in the cgroup too, as it is in a shell that a scheduler has opened in a job.
	run.Path, run.Args = "/bin/sh", append(enter[:len(enter):len(enter)], run.Args...)
	run.start()
	run.detachAfterWholeSteps()
	run.wantRows("SELECT count(DISTINCT pid), (SELECT max(processes) FROM host) FROM steps", "1,3")
}
