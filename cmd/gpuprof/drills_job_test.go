//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/bpfmaps"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func (k drillKit) jobSegfaults(t *testing.T) {
	d := k.prepare(t).underWay()
	d.step(20)
	d.tell("segfault")
	d.wantDeathBy(syscall.SIGSEGV)
	d.wantSaid("Killed by SIGSEGV")
	d.wantNothingLost()
}

func (k drillKit) jobOutOfMemory(t *testing.T) {
	join := childCgroup(t, "memory", []string{"memory.limit_in_bytes=256M", "memory.memsw.limit_in_bytes=256M"}, []string{"memory.max=256M", "memory.swap.max=0"})
	d := k.prepare(t)
	d.after(join)
	d.launch().step(20)
	d.tell("hog")
	d.wantDeathBy(syscall.SIGKILL)
	d.wantSaid("Killed by SIGKILL", "Out of memory: the kernel killed 1 process in the job's cgroup, whose limit is 256 MiB.")
	d.host().wantBetween("oom_kills", 1, 1)
	d.wantNothingLost()
}

func (k drillKit) jobExecs(t *testing.T) {
	d := k.prepare(t).underWay()
	d.do("exec")
	d.stepUntilProbed()
	d.step(20)
	d.end()
	d.wantNothingLost()
	d.wantProbed(d.steps-20, 20)
}

// wantSurvivorUnharmed is for a job whose first process is about to exit.
func (d *drill) wantSurvivorUnharmed(recorder int) {
	d.wait(puppetStatus)
	d.wantSaid("what the job did afterwards", "still running")
	d.wantNothingLost()
	eventually(d.t, "the recorder to end", func() bool { return !running(recorder) })
	d.step(20)
	d.wantOwnOutput()
}

func (k drillKit) jobLeavesAnOrphan(t *testing.T) {
	d := k.prepare(t).launch()
	d.do("orphan")
	d.stepUntilProbed()
	recorder := d.recorder()
	d.do("abandon")
	d.wantSurvivorUnharmed(recorder)
}

func (k drillKit) jobDaemonizes(t *testing.T) {
	d := k.prepare(t).launch()
	recorder := d.recorder()
	d.do("daemonize")
	d.wantSurvivorUnharmed(recorder)
}

// The new file has other code at the old one's offsets, where a probe would corrupt it.
func (k drillKit) replacedLibrary(t *testing.T) {
	k.cudaDir = tracertest.CUDA(t, false)
	newer := tracertest.CUDA(t, true)
	d := k.prepare(t).underWay()
	d.must(os.Rename(filepath.Join(newer, "libcuda.so.1"), filepath.Join(k.cudaDir, "libcuda.so.1")))
	first := d.steps
	d.step(20)
	d.do("exec")
	d.stepUntilProbed()
	d.step(20)
	d.end()
	d.wantNothingLost()
	d.wantProbed(first, 20)
	d.wantProbed(d.steps-20, 20)
}

func (k drillKit) thousandsOfProcesses(t *testing.T) {
	d := k.prepare(t).underWay()
	recorder := d.recorder()
	held := func() (descriptors int, entries map[string]int) {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", recorder))
		d.must(err)
		entries, err = bpfmaps.Entries(recorder)
		d.must(err)
		return len(open), entries
	}
	descriptors, entries := held()

	// Most short ones are gone before they are probed, so some stay until they are, and die inside a call.
	const lingerers = 20
	d.do(fmt.Sprint("linger ", lingerers))
	eventually(t, "the children to be probed", func() bool {
		n, now := held()
		return n >= descriptors+lingerers && now["sites"] > lingerers/2*entries["sites"] && now["flights"] >= lingerers/2
	})
	d.do("reap")
	d.do("spawn 2000")
	eventually(t, "descriptors and map entries to come back down", func() bool {
		n, now := held()
		return n <= descriptors && now["sites"] == entries["sites"] && now["flights"]+now["threads"]+now["calls_even"]+now["calls_odd"] == 0
	})
	d.step(20)
	d.end()
	// A busy machine may keep the recorder from some of the forks.
	report := d.wantKept(true)
	if delete(report.Losses, "process_events_lost"); report.Steps.Count != d.steps || len(report.Losses) > 0 {
		t.Errorf("%d of %d steps, with losses %v", report.Steps.Count, d.steps, report.Losses)
	}
	d.wantProbed(d.steps-20, 20)
}
