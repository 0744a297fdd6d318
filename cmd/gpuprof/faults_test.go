//go:build linux && cgo

package main

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// How much it may lose is for make bench to measure.
func TestSIGKILLToEverythingLeavesEveryStepOnDiskReadable(t *testing.T) {
	t.Parallel()
	run := profiling(t, nil, "--", python(t), script(t, "planted.py"), "--steps", "100000")
	startJob(t, run.Cmd)
	// So many take several publications. The kill then comes at any point between two.
	eventually(t, "steps on disk", func() bool { return len(stepsOnDisk(run.runDir())) >= 60 })
	time.Sleep(rand.N(3 * time.Second))
	victims := descendants(t, run.Process.Pid)
	victims[run.Process.Pid] = "launcher"
	// Stopped first, so that none sees another die and tidies up.
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		for pid := range victims {
			_ = syscall.Kill(pid, signal)
		}
	}
	run.wait(-1)

	run.wantRows("SELECT count(*) >= 60, count(DISTINCT step) = count(*), max(step) + 1 = count(*) FROM steps",
		"true,true,true")
	report := run.report()
	if report.Complete || strconv.Itoa(report.Steps.Count) != run.query("SELECT count(*) FROM steps") {
		t.Errorf("%+v, want an incomplete report of every step on disk", report)
	}
	text := output(t, exec.Command(binary, "report", run.runDir()))
	if !strings.Contains(strings.ToLower(string(text)), "incomplete") {
		t.Errorf("the text does not say so:\n%s", text)
	}
}

// waitingJob starts a job that ends, with status 7, when its standard input is closed.
func waitingJob(t *testing.T) (run *invocation, finish func(), helpers map[string]int) {
	run = profiling(t, nil, "--", "sh", "-c", "touch started; cat; touch finished; exit 7")
	stdin, job, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	run.Stdin = stdin
	run.start()
	_ = stdin.Close()
	eventually(t, "the job and its manifest", func() bool {
		manifests, _ := filepath.Glob(filepath.Join(run.runDir(), "manifest-*"))
		return exists(run.Dir, "started") && len(manifests) > 0
	})
	run.child("cat")
	helpers = map[string]int{}
	for pid, command := range descendants(t, run.Process.Pid) {
		helpers[command] = pid
	}
	if helpers["gpuprof recorder"] == 0 {
		t.Fatalf("no recorder among %v", helpers)
	}
	return run, func() { _ = job.Close() }, helpers
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

func TestJobOutlivesItsLauncher(t *testing.T) {
	t.Parallel()
	run, finish, helpers := waitingJob(t)
	_ = run.Process.Kill()
	eventually(t, "the recorder to end", func() bool { return !running(helpers["gpuprof recorder"]) })
	if !exists(run.runDir(), "report.txt") || exists(run.Dir, "finished") {
		t.Error("want a report, and the job still waiting")
	}
	finish()
	run.wait(-1)
	if !exists(run.Dir, "finished") {
		t.Error("the job did not finish")
	}
}

func TestJobOutlivesItsRecorder(t *testing.T) {
	t.Parallel()
	run, finish, helpers := waitingJob(t)
	_ = syscall.Kill(helpers["gpuprof recorder"], syscall.SIGKILL)
	finish()
	run.wait(7)
	run.wantSaid("the recorder was killed", "ncomplete")
}

func TestSchedulersSignalToEveryProcessStillLeavesAReport(t *testing.T) {
	t.Parallel()
	run, finish, helpers := waitingJob(t)
	defer finish()
	for command, pid := range helpers {
		if command != "cat" {
			_ = syscall.Kill(pid, syscall.SIGTERM)
		}
	}
	// Not before its shell, which would go on to exit by itself.
	_ = syscall.Kill(helpers["cat"], syscall.SIGTERM)
	_ = run.Process.Signal(syscall.SIGTERM)
	run.wait(-1)
	status := run.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signal() != syscall.SIGTERM || !run.report().Complete {
		t.Errorf("ended with %v, want SIGTERM and a complete run", run.ProcessState)
	}
	run.wantSaid("SIGTERM")
	for command, pid := range helpers {
		eventually(t, command+" to end", func() bool { return !running(pid) })
	}
}

func TestFullDiskOnlyWarns(t *testing.T) {
	t.Parallel()
	run := profiling(t, nil, "--", "echo", "done")
	if err := syscall.Mount("tmpfs", run.Dir, "tmpfs", 0, "size=4k"); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Unmount(run.Dir, syscall.MNT_DETACH) }()
	if err := os.WriteFile(filepath.Join(run.Dir, "filler"), make([]byte, 4096), 0o644); err != nil {
		t.Fatal(err)
	}
	run.start()
	run.wait(0)
	run.wantSaid("no space left on device", "largest process")
	if run.stdout.String() != "done\n" {
		t.Errorf("the job printed %q", &run.stdout)
	}
}
