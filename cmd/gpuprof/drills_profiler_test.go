//go:build linux && cgo

package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func (k drillKit) recorderKilled(t *testing.T) {
	d := k.prepare(t).underWay()
	recorder := d.recorder()
	d.must(syscall.Kill(recorder, syscall.SIGKILL))
	eventually(t, "the recorder to die", func() bool { return !running(recorder) })
	d.step(20)
	d.end()
	d.wantSaid("the recorder was killed", "ncomplete")
	d.wantKept(false)
}

func (k drillKit) recorderStoppedForGood(t *testing.T) {
	d := k.prepare(t).underWay()
	recorder := d.recorder()
	resume := d.suspend(recorder)
	d.step(20)
	d.end()
	d.wantSaid("the recorder did not answer", "ncomplete")
	d.wantKept(false)
	resume()
	eventually(t, "the recorder to end", func() bool { return !running(recorder) })
	d.wantNothingLost()
}

func (k drillKit) launcherStoppedAndKilled(t *testing.T) {
	d := k.prepare(t).underWay()
	recorder := d.recorder()
	d.suspend(d.Process.Pid)
	d.step(20)
	d.must(d.Process.Kill())
	eventually(t, "the recorder to end", func() bool { return !running(recorder) })
	d.wantNothingLost()
	if text, _ := os.ReadFile(filepath.Join(d.runDir(), "report.txt")); !containsWords(string(text), "what the job did afterwards") {
		t.Errorf("report.txt does not say that the job went on:\n%s", text)
	}
	d.step(20)
	_ = d.orders.Close()
	d.wantDeathBy(syscall.SIGKILL)
}

func (k drillKit) starvedRecorder(t *testing.T) {
	join := childCgroup(t, "cpu", []string{"cpu.cfs_quota_us=1000", "cpu.cfs_period_us=1000000"}, []string{"cpu.max=1000 1000000"})
	group := filepath.Dir(strings.TrimPrefix(join, "echo $$ >"))
	d := k.prepare(t).underWay()
	d.must(os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte(strconv.Itoa(d.recorder())), 0))
	for start := time.Now(); time.Since(start) < 3*time.Second; {
		d.step(20)
	}
	eventually(t, "the recorder to be throttled", func() bool {
		stat, _ := os.ReadFile(filepath.Join(group, "cpu.stat"))
		return containsWords(string(stat), "nr_throttled") && !containsWords(string(stat), "nr_throttled 0")
	})
	if exists(group, "cpu.max") {
		d.must(os.WriteFile(filepath.Join(group, "cpu.max"), []byte("max"), 0))
	} else {
		d.must(os.WriteFile(filepath.Join(group, "cpu.cfs_quota_us"), []byte("-1"), 0))
	}
	d.end()
	d.wantNothingLost()
}

func (d *drill) pinToOneCPU(pid int) {
	var allowed unix.CPUSet
	d.must(unix.SchedGetaffinity(pid, &allowed))
	for cpu := 0; allowed.Count() > 1; cpu++ {
		allowed.Clear(cpu)
	}
	d.must(unix.SchedSetaffinity(pid, &allowed))
}

// The job ends before the recorder wakes, so no later record can carry the news of the loss.
func (k drillKit) overflow(t *testing.T) {
	d := k.prepare(t).underWay()
	job := d.child(k.puppet)
	d.pinToOneCPU(job) // Each CPU has a ring of its own for forks.
	resume := d.suspend(d.recorder())
	d.do("waits 45000")
	d.do("spawn 700")
	d.step(20)
	_ = d.orders.Close()
	eventually(t, "the job to end", func() bool { return !running(job) })
	resume()
	d.end()
	d.wantSaid("Missing from these figures", "process events lost")
	if lost := d.wantKept(true).Losses; lost["events_lost"] == 0 || lost["process_events_lost"] == 0 {
		t.Errorf("losses are %v", lost)
	}
}

// The outer one has the job's calls. Its marks go to the inner one.
func (k drillKit) twoProfilers(t *testing.T) {
	d := k.prepare(t, binary, "run", "-o", "run", "--probes", "ebpf", "--budget", "100%", "--hang-after", "never", "--")
	d.Args[3] = "outer/run"
	d.underWay().step(20)
	d.end()
	d.wantNothingLost()
	d.wantProbed(d.steps-20, 20)
	outer := gpuprof(t, nil)
	outer.Dir = filepath.Join(d.Dir, "outer")
	report := outer.report()
	if n := report.call("cuLaunchKernel").Count; !report.Complete || len(report.Losses) > 0 || n < 20 || n > int64(d.steps) {
		t.Errorf("the outer run has %d launches of %d: %+v", n, d.steps, report)
	}
}
