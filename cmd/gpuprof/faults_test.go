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

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

func TestSchedulersSignalToEveryProcessStillLeavesAReport(t *testing.T) {
	t.Parallel()
	run := profiling(t, nil, "--", "sh", "-c", "cat; exit 7")
	// The job lasts until its input is closed.
	if _, err := run.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	run.start()
	eventually(t, "the manifest", func() bool {
		manifests, _ := filepath.Glob(filepath.Join(run.runDir(), "manifest-*"))
		return len(manifests) > 0
	})
	run.child("cat")
	run.child("gpuprof recorder")
	helpers := map[string]int{}
	for pid, command := range descendants(t, run.Process.Pid) {
		helpers[command] = pid
	}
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
