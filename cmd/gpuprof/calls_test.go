//go:build linux && cgo

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"github.com/prometheus/procfs"
)

// wantCallsAsMade compares the report with every_call.py's own account.
func wantCallsAsMade(t *testing.T, run *invocation, functions int) (lookedUp int) {
	t.Helper()
	var made struct {
		Calls    map[string]struct{ Count, Bytes, Failures int64 }
		LookedUp int `json:"looked_up"`
	}
	if err := json.Unmarshal(run.stdout.Bytes(), &made); err != nil {
		t.Fatal(err)
	}
	report := run.report()
	if len(made.Calls) != functions || len(report.Calls) != functions {
		t.Errorf("%d functions were called and %d reported, want %d", len(made.Calls), len(report.Calls), functions)
	}
	for api, want := range made.Calls {
		got := report.call(api)
		sameBytes := (got.Bytes == nil) == (want.Bytes == 0) && (got.Bytes == nil || *got.Bytes == want.Bytes)
		if got.Count != want.Count || got.Failures != want.Failures || got.Estimated || !sameBytes {
			t.Errorf("%s: got %+v, want exactly %+v", api, got, want)
		}
	}
	return made.LookedUp
}

// probeAnnouncer reads gpuprof's log. When a library in a process has its probes, or will get none, it makes the
// file probed-PID-LIBRARY, which the job is waiting for.
type probeAnnouncer struct {
	dir     string
	pending []byte
}

var probesSettled = regexp.MustCompile(`msg="(?:probes are on|not probed)" pid=(\d+) library=(\S+)`)

func (a *probeAnnouncer) Write(text []byte) (int, error) {
	a.pending = append(a.pending, text...)
	whole := bytes.LastIndexByte(a.pending, '\n') + 1
	for _, match := range probesSettled.FindAllSubmatch(a.pending[:whole], -1) {
		name := fmt.Sprintf("probed-%s-%s", match[1], match[2])
		if err := os.WriteFile(filepath.Join(a.dir, name), nil, 0o644); err != nil {
			return 0, err
		}
	}
	a.pending = a.pending[whole:]
	return len(text), nil
}

// startAnnouncingProbes starts a job that waits to hear of its probes.
func startAnnouncingProbes(t *testing.T, env []string, flagsAndCommand ...string) *invocation {
	t.Helper()
	run := profiling(t, env, append([]string{"--verbose"}, flagsAndCommand...)...)
	run.Stderr = io.MultiWriter(run.Stderr, &probeAnnouncer{dir: run.Dir})
	run.start()
	t.Cleanup(func() { _, _ = run.Process.Signal(syscall.SIGTERM), run.Wait() })
	return run
}

func everyCall(t *testing.T, libraries ...string) *invocation {
	t.Helper()
	job := append([]string{"--budget", "100%", "--", python(t), script(t, "every_call.py")}, libraries...)
	run := startAnnouncingProbes(t, nil, job...)
	run.wait(0)
	return run
}

func TestEveryVariantOnTheStandIn(t *testing.T) {
	t.Parallel()
	for _, stepped := range []bool{false, true} {
		run := everyCall(t, filepath.Join(tracertest.CUDA(t, stepped), "libcuda.so.1"))
		wantCallsAsMade(t, run, 33)
		run.wantRows("SELECT DISTINCT direction, api FROM calls WHERE direction IS NOT NULL ORDER BY ALL",
			"dtod,cuMemcpyDtoD", "dtod,cuMemcpyDtoDAsync", "dtoh,cuMemcpyDtoH", "dtoh,cuMemcpyDtoHAsync",
			"htod,cuMemcpyHtoD", "htod,cuMemcpyHtoDAsync", "peer,cuMemcpyPeerAsync")
		run.wantRows("SELECT bool_and(list_sum(latency_count) = count) FROM calls", "true")
	}
}

func TestEveryVariantOnNVIDIAsOwnLibraries(t *testing.T) {
	t.Parallel()
	cuda := installed(t, "GPUPROF_TEST_NVIDIA", "cuda-compat/libcuda.so.1")
	nccl := installed(t, "GPUPROF_TEST_NVIDIA", "lib/libnccl.so.2")
	if wantCallsAsMade(t, everyCall(t, cuda, nccl), 44) == 0 {
		t.Error("no function was found through cuGetProcAddress")
	}
}

func TestDeviceMemoryAndCommunicators(t *testing.T) {
	t.Parallel()
	env := libraryPath(tracertest.CUDA(t, false), tracertest.Library(t, "libnccl.so.2"))
	run := startAnnouncingProbes(t, env, "--", python(t), script(t, "books.py"))
	run.wait(0)
	report := run.report()
	m := report.DeviceMemory
	if len(m) != 1 || m[0]["live_bytes"] != float64(3<<30) || m[0]["peak_bytes"] != float64(7<<30) {
		t.Errorf("device memory is %v, want 3 GiB live and 7 GiB at the peak", m)
	}
	if alloc := report.call("cuMemAlloc"); alloc.Count != 2 || alloc.Failures != 1 {
		t.Errorf("cuMemAlloc is %+v, want two calls and a failure", alloc)
	}
	run.wantRows(`SELECT api, bytes, communicator, comm_rank, comm_size
		FROM calls WHERE kind = 'collective' ORDER BY bytes`,
		"ncclAllReduce,40,0,5,6", "ncclReduce,80,0,5,6",
		"ncclAllReduce,120,1,NULL,NULL", "ncclAllReduce,160,2,NULL,NULL")
}

// startLauncher runs a program of tracertest's launcher.c.
func startLauncher(t *testing.T, budget string, program ...string) *invocation {
	t.Helper()
	job := append([]string{"--budget", budget, "--", tracertest.Launcher(t)}, program...)
	return startAnnouncingProbes(t, libraryPath(tracertest.CUDA(t, false)), job...)
}

// launches waits for the launcher to end, and gives its own count.
func (i *invocation) launches() int64 {
	i.t.Helper()
	i.wait(0)
	launches, err := strconv.ParseInt(strings.TrimSpace(i.stdout.String()), 10, 64)
	if err != nil {
		i.t.Fatal(err)
	}
	return launches
}

// stopWhen ends one of the launcher's stages once a query of the running job is true.
func (i *invocation) stopWhen(stage, sql string) {
	i.t.Helper()
	eventually(i.t, sql, func() bool {
		time.Sleep(2 * time.Second) // Rows are written less often than this.
		written, _ := filepath.Glob(filepath.Join(i.runDir(), "calls", "*.parquet"))
		return len(written) > 0 && i.queryLive(sql) == "true"
	})
	i.touch(stage + ".stop")
}

const launchesWereSampled = "SELECT count(*) > 1 FROM windows WHERE api = 'cuLaunchKernel' AND count > 0"

func TestThreadsAndForkedChildrenAreCounted(t *testing.T) {
	t.Parallel()
	run := startLauncher(t, "1%", "probed", "paced=20", "thread=30", "fork=40")
	run.wait(0)
	run.wantRows(`SELECT sum(count)
		FROM calls WHERE api = 'cuLaunchKernel' AND coverage = 1 GROUP BY pid ORDER BY ALL`, "40", "50")
}

func TestFullBudgetTracesEverything(t *testing.T) {
	t.Parallel()
	run := startLauncher(t, "100%", "probed", "launches=100000")
	run.wait(0)
	if got := run.report().call("cuLaunchKernel"); got.Count != 100_000 || got.Estimated {
		t.Errorf("got %+v, want exactly 100,000", got)
	}
}

// How close the estimate comes is for `make bench` to say, since that needs a core to itself.
func TestHotFunctionIsSampledAndRareOnesStayExact(t *testing.T) {
	t.Parallel()
	run := startLauncher(t, "0.5%", "probed", "paced=20", "pulsing", "paced=20")
	run.stopWhen("pulsing", launchesWereSampled)
	launches, report := run.launches(), run.report()
	if got := report.call("cuLaunchKernel"); !got.Estimated || got.CountLow >= got.Count || got.CountHigh <= got.Count {
		t.Errorf("got %+v, want an estimate inside an interval", got)
	} else if got.Count < launches/10 || got.Count > launches*10 {
		t.Errorf("%d launches were estimated at %d", launches, got.Count)
	}
	for _, api := range []string{"cuMemcpyHtoDAsync", "cuStreamSynchronize"} {
		if got := report.call(api); got.Count != 40 || got.Estimated {
			t.Errorf("%s is %+v, want exactly 40", api, got)
		}
	}
	if peak := report.Overhead["peak_probe_pct"].(float64); peak <= 0 || peak > 0.5 {
		t.Errorf("probes took %v%% of the worst ten seconds", peak)
	}
	run.wantRows(fmt.Sprintf("SELECT sum(count) < %d FROM calls WHERE api = 'cuLaunchKernel'", launches), "true")
	run.wantRows(`SELECT abs((SELECT sum(count / coverage) FROM calls WHERE coverage < 1) - sum(estimated_count)) < 1
		FROM windows`, "true")
}

func TestSampledCallsThatOutlastTheirWindowAreKept(t *testing.T) {
	t.Parallel()
	// A window is 3 ms, so no stall fits in one. One starts in about every third.
	run := startLauncher(t, "1%", "probed", "launches=20000", "stalling")
	run.stopWhen("stalling", "SELECT max(list_max(latency_ns)) > 8e6 FROM calls WHERE coverage < 1")
	run.wait(0)
}

func TestProcessLivesAsLongAsAnyThread(t *testing.T) {
	t.Parallel()
	run := startLauncher(t, "1%", "probed", "heir=80")
	run.wait(0)
	run.wantRows("SELECT sum(count) FROM calls WHERE api = 'cuLaunchKernel'", "80")
}

func TestSaysWhenCallsCameBeforeTheProbes(t *testing.T) {
	t.Parallel()
	// The sign is a call within moments of the probes, and a busy machine may not run the job in those.
	eventually(t, "word of the first calls", func() bool {
		hasty := startLauncher(t, "1%", "steady=500")
		hasty.wait(0)
		return strings.Contains(hasty.stderr.String(), "the first calls to libcuda.so.1")
	})
	patient := startLauncher(t, "1%", "probed", "sleep=1000", "paced=5")
	if patient.wait(0); strings.Contains(patient.stderr.String(), "first calls") {
		t.Error("it says so of a job that waited")
	}
}

func TestCooledFunctionGoesBackToExactCounts(t *testing.T) {
	t.Parallel()
	const sinceTheLastWindow = " FROM calls WHERE start > (SELECT max(start) + INTERVAL 1 SECOND FROM windows)"
	run := startLauncher(t, "0.5%", "probed", "pulsing", "slow")
	run.stopWhen("pulsing", launchesWereSampled)
	run.stopWhen("slow", "SELECT sum(count) FILTER (api = 'cuLaunchKernel' AND coverage = 1) > 20"+sinceTheLastWindow)
	run.wait(0)
	// The first round may be cut in two.
	run.wantRows(`SELECT sum(count) FILTER (api = 'cuStreamSynchronize')
		- sum(count) FILTER (api = 'cuLaunchKernel') IN (0, 1)
		FROM calls WHERE start > (SELECT min(start) FILTER (api = 'cuLaunchKernel')`+sinceTheLastWindow+")", "true")
	run.wantRows("SELECT count(*) > 10 FROM windows", "true")
}

func TestJobWithASeccompFilterSurvives(t *testing.T) {
	t.Parallel()
	run := startLauncher(t, "1%", "seccomp", "load", "probed", "paced=20")
	if launches := run.launches(); run.report().call("cuLaunchKernel").Count != launches {
		run.wantSaid("seccomp filter")
	}
}

func TestAnotherJobOnTheSameLibraryIsLeftAlone(t *testing.T) {
	t.Parallel()
	env, job := libraryPath(tracertest.CUDA(t, false)), tracertest.Launcher(t)
	neighbour := exec.Command(job, "slow")
	neighbour.Env = env
	if err := neighbour.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = neighbour.Process.Kill(), neighbour.Wait() }()

	run := startAnnouncingProbes(t, env, "--", job, "probed", "paced=5", "slow")
	eventually(t, "the job's breakpoints", func() bool {
		for pid, command := range descendants(t, run.Process.Pid) {
			if strings.HasPrefix(command, job) && breakpoints(t, pid) > 0 {
				return true
			}
		}
		return false
	})
	// What has no breakpoint cannot be slowed by one.
	if n := breakpoints(t, neighbour.Process.Pid); n != 0 {
		t.Errorf("the neighbour's libcuda has %d breakpoints", n)
	}
	run.touch("slow.stop")
	want := fmt.Sprint("1,", run.launches())
	run.wantRows("SELECT count(DISTINCT pid), sum(count) FROM calls WHERE api = 'cuLaunchKernel'", want)
}

// breakpoints counts the bytes by which a process's libcuda differs from the file.
func breakpoints(t *testing.T, pid int) (n int) {
	process, _ := procfs.NewProc(pid)
	mappings, _ := process.ProcMaps()
	for _, m := range mappings {
		if !m.Perms.Execute || !strings.Contains(m.Pathname, "libcuda") {
			continue
		}
		code := [2][]byte{}
		for i, place := range []struct {
			path   string
			offset int64
		}{{m.Pathname, m.Offset}, {fmt.Sprintf("/proc/%d/mem", pid), int64(m.StartAddr)}} {
			file, err := os.Open(place.path)
			if err != nil {
				t.Fatal(err)
			}
			code[i] = make([]byte, m.EndAddr-m.StartAddr)
			_, err = file.ReadAt(code[i], place.offset)
			if _ = file.Close(); err != nil {
				t.Fatal(err)
			}
		}
		for at := range code[0] {
			if code[0][at] != code[1][at] {
				n++
			}
		}
	}
	return n
}
