package guest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

const (
	perfEvents = "ebpf (perf-event uprobes)"
	multi      = "ebpf (uprobe-multi)"

	// Emulation makes probes dear and attaching slow, so exact counts need the
	// whole budget, and jobs that sleep first. They sleep in counted time, so the host's load does not matter.
	runExactly = "gpuprof run -o run --probes ebpf --budget 100% -- "

	awaitRecorder = "while pidof gpuprof >/dev/null; do sleep 0.2; done"
)

type guest struct {
	*machine
	series, mechanism string
}

func TestSystemsKernels(t *testing.T) {
	dir := os.Getenv("GPUPROF_TEST_KERNELS")
	if dir == "" || runtime.GOARCH != "amd64" {
		tracertest.Skip(t, "this needs x86-64 and GPUPROF_TEST_KERNELS, which `make test-systems` sets")
	}
	for _, tool := range []string{"qemu-system-x86_64", "busybox", "cpio", "g++"} {
		if _, err := exec.LookPath(tool); err != nil {
			tracertest.Skip(t, "%v; `make test-systems` installs it", err)
		}
	}
	built := programs(t)
	initramfs := buildInitramfs(t, built)
	kernel := func(series string) string { return filepath.Join(dir, series, "vmlinuz") }
	// The longest comes first.
	for _, s := range []struct{ release, slurm string }{{"trixie", "24.11"}, {"forky", "26.05"}} {
		t.Run("systemd and Slurm "+s.slurm, func(t *testing.T) {
			t.Parallel()
			bootSystem(t, kernel("6.12"), s.release, built).test(t, s.slurm)
		})
	}
	for series, mechanism := range map[string]string{"5.10": perfEvents, "6.1": perfEvents, "6.12": multi} {
		t.Run(series, func(t *testing.T) {
			t.Parallel()
			guest{boot(t, kernel(series), initramfs, 768, countedTime), series, mechanism}.test(t)
			if mechanism == perfEvents {
				t.Run("exit does not wait for the detach", func(t *testing.T) {
					slowDetach(t, boot(t, kernel(series), initramfs, 768, twoCPUs))
				})
			}
		})
	}
}

func (g guest) test(t *testing.T) {
	defer g.stop()
	if release := g.run(t, "uname -r").read(t, "log"); !strings.HasPrefix(release, g.series+".") {
		t.Fatalf("booted Linux %s", release)
	}
	t.Run("threads and children are counted exactly", g.threadsAndChildren)
	t.Run("in a pid namespace", g.pidNamespace)
	t.Run("a seccomp filter does not kill the job", g.seccomp)
	t.Run("another job is left alone", g.neighbour)
	t.Run("marks make steps", g.marks)
	t.Run("a hot function is sampled", g.hot)
	if g.series == "6.1" {
		t.Run("Slurm's hooks on cgroup v2", g.slurmHooks)
	}
	if g.series == "6.12" {
		t.Run("stacks are read under Yama with no privilege", g.yama)
		t.Run("the wall clock jumps", g.clockJumps)
	}
}

// record runs a script that profiles a job into run, reports on that, and sees the recorder end.
func (g guest) record(t *testing.T, script string) (results, report) {
	t.Helper()
	files := g.run(t, script+"\ngpuprof report --format json run >report.json\n"+awaitRecorder)
	got := files.report(t)
	if got.Sources["probes"] != g.mechanism {
		t.Errorf("probes are %q, want %q", got.Sources["probes"], g.mechanism)
	}
	return files, got
}

func (g guest) threadsAndChildren(t *testing.T) {
	_, got := g.record(t, "LD_LIBRARY_PATH=/lib/whole "+runExactly+"launcher sleep=2500 paced=5 thread=10 fork=20")
	got.wantRounds(t, 35)
}

// The probes have to read the job's pid out of the kernel's own structures.
func (g guest) pidNamespace(t *testing.T) {
	_, got := g.record(t, "unshare -pf --mount-proc "+runExactly+"launcher sleep=2500 paced=5 thread=10")
	got.wantRounds(t, 15)
}

func (g guest) seccomp(t *testing.T) {
	files, got := g.record(t, runExactly+"launcher seccomp load sleep=2500 paced=10 >launches")
	if launches := files.read(t, "launches"); launches != "10" {
		t.Errorf("the job made %q launches, want 10", launches)
	}
	refused := slices.ContainsFunc(got.Unmeasured, func(u trace.Unmeasured) bool { return strings.Contains(u.Why, "seccomp") })
	// Only kernels that are new enough for uprobe-multi can have the hazard.
	if !refused || g.mechanism == perfEvents {
		got.wantRounds(t, 10)
	} else if len(got.Calls) > 0 {
		t.Errorf("calls are listed as unmeasured, and also as %+v", got.Calls)
	}
}

// A single-stepped probe leaves a page named [uprobes] in any process that hits it.
func (g guest) neighbour(t *testing.T) {
	files, got := g.record(t, `
		export LD_LIBRARY_PATH=/lib/stepped
		launcher paced=1000000 &
		trap "kill $!" EXIT
		`+runExactly+`launcher sleep=2500 paced=20
		cat /proc/$!/maps >maps`)
	got.wantRounds(t, 20)
	if maps := files.read(t, "maps"); !strings.Contains(maps, "/lib/stepped/libcuda.so.1") || strings.Contains(maps, "[uprobes]") {
		t.Errorf("the other job should have the same library and have hit no probe; it maps:\n%s", maps)
	}
}

func (g guest) marks(t *testing.T) {
	_, got := g.record(t, runExactly+"trainer 2500 20")
	if got.Steps.Count != 20 {
		t.Errorf("%d steps, want 20", got.Steps.Count)
	}
	// The trainer sleeps in each phase, and a slow host only makes that longer.
	for name, sleep := range map[string]time.Duration{"data": 3000, "forward": 4000, "backward": 1000, "optimizer": 2000} {
		if phase, least := got.Steps.Phases[name], sleep*time.Microsecond*98/100; phase == nil || phase.P50NS < int64(least) {
			t.Errorf("%s is %+v, want at least %v", name, phase, least)
		}
	}
}

// The job outlasts the ten seconds for which the burst before a demotion can hold windows back.
func (g guest) hot(t *testing.T) {
	const seconds = 14
	files, got := g.record(t, "gpuprof run -o run --probes ebpf -- launcher steady="+strconv.Itoa(seconds*1000))
	windows := files.windows(t)
	if launches := got.tallies()["cuLaunchKernel"]; !launches.Estimated || len(windows) == 0 {
		t.Fatalf("launches are %+v with %d windows, want an estimate", launches, len(windows))
	}
	if g.mechanism != perfEvents {
		return
	}
	// The job's end cuts the last one short.
	for _, w := range windows[:max(len(windows)-1, 1)] {
		if period := time.Duration(w.PeriodNS); period < time.Second {
			t.Errorf("a window stands for %v, want a second or more", period)
		}
	}
}

// A detach is slow only where it must wait for another CPU. The whole stand-in needs about a hundred.
func slowDetach(t *testing.T, m *machine) {
	files := m.run(t, `
		attached() { for pid in $(pidof gpuprof); do ls -l /proc/$pid/fd; done 2>/dev/null | grep -c perf_event; }
		# This guest keeps the host's time, and a job waits only so long for its recorder. On a busy host, or while QEMU
		# translates code on first use, the job may be left to run alone. That says nothing about a detach.
		start() {
			rm -rf run
			LD_LIBRARY_PATH=/lib/whole `+runExactly+`launcher paced=1000000 2>said &
			until [ "$(attached)" -ge 80 ]; do
				kill -0 $! || { cat said; exit 1; }
				if grep 'did not answer' said && kill $(pidof launcher); then wait $! || return; fi
				sleep 0.5
			done
		}
		start || start || start
		kill $(pidof launcher)
		wait $! || true
		attached >attached || true
		gpuprof report --format json run >report.json`)
	if launches := files.report(t).tallies()["cuLaunchKernel"]; launches.Count == 0 {
		t.Error("no launch was counted")
	}
	if attached, _ := strconv.Atoi(files.read(t, "attached")); attached < 20 {
		t.Errorf("the recorder had %d perf events left when `gpuprof run` returned, so that waited for it", attached)
	}
}
