//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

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
		if got.Count != want.Count || got.Failures != want.Failures || got.Estimated || (got.Bytes == nil) != (want.Bytes == 0) || got.Bytes != nil && *got.Bytes != want.Bytes {
			t.Errorf("%s: got %+v, want exactly %+v", api, got, want)
		}
	}
	return made.LookedUp
}

func TestEveryVariantOnTheStandIn(t *testing.T) {
	for _, stepped := range []bool{false, true} {
		run := profile(t, libraryPath(tracertest.CUDA(t, stepped)), "--", python(t), script(t, "every_call.py"), "libcuda.so.1")
		wantCallsAsMade(t, run, 33)
		run.wantRows("SELECT DISTINCT direction, api FROM calls WHERE direction IS NOT NULL ORDER BY ALL",
			"dtod,cuMemcpyDtoD", "dtod,cuMemcpyDtoDAsync", "dtoh,cuMemcpyDtoH", "dtoh,cuMemcpyDtoHAsync", "htod,cuMemcpyHtoD", "htod,cuMemcpyHtoDAsync", "peer,cuMemcpyPeerAsync")
		run.wantRows("SELECT bool_and(list_sum(latency_count) = count) FROM calls", "true")
	}
}

func TestEveryVariantOnNVIDIAsOwnLibraries(t *testing.T) {
	cuda, nccl := installed(t, "GPUPROF_TEST_NVIDIA", "cuda-compat/libcuda.so.1"), installed(t, "GPUPROF_TEST_NVIDIA", "lib/libnccl.so.2")
	run := profile(t, nil, "--", python(t), script(t, "every_call.py"), cuda, nccl)
	if wantCallsAsMade(t, run, 44) == 0 {
		t.Error("no function was found through cuGetProcAddress")
	}
}

func TestDeviceMemoryAndCommunicators(t *testing.T) {
	env := libraryPath(tracertest.CUDA(t, false), tracertest.NCCL(t))
	run := profile(t, env, "--", python(t), script(t, "books.py"))
	report := run.report()
	if m := report.DeviceMemory; len(m) != 1 || m[0]["live_bytes"] != float64(3<<30) || m[0]["peak_bytes"] != float64(7<<30) {
		t.Errorf("device memory is %v, want 3 GiB live and 7 GiB at the peak", m)
	}
	if alloc := report.call("cuMemAlloc"); alloc.Count != 2 || alloc.Failures != 1 {
		t.Errorf("cuMemAlloc is %+v, want two calls and a failure", alloc)
	}
	run.wantRows("SELECT api, bytes, communicator, comm_rank, comm_size FROM calls WHERE kind = 'collective' ORDER BY bytes",
		"ncclAllReduce,40,0,5,6", "ncclReduce,80,0,5,6", "ncclAllReduce,120,1,NULL,NULL", "ncclAllReduce,160,2,NULL,NULL")
}

func launcher(t *testing.T, budget string, program ...string) (run *invocation, launches int64) {
	t.Helper()
	run = profile(t, libraryPath(tracertest.CUDA(t, false)), append([]string{"--budget", budget, "--", tracertest.Launcher(t), "sleep=500"}, program...)...)
	launches, err := strconv.ParseInt(strings.TrimSpace(run.stdout.String()), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	return run, launches
}

func TestThreadsAndForkedChildrenAreCounted(t *testing.T) {
	run, _ := launcher(t, "1%", "paced=20", "thread=30", "fork=40")
	run.wantRows("SELECT sum(count) FROM calls WHERE api = 'cuLaunchKernel' AND coverage = 1 GROUP BY pid ORDER BY ALL", "40", "50")
}

func TestFullBudgetTracesEverything(t *testing.T) {
	run, launches := launcher(t, "100%", "steady=1500")
	if got := run.report().call("cuLaunchKernel"); got.Count != launches || got.Estimated {
		t.Errorf("got %+v, want exactly %d", got, launches)
	}
}

// How close the estimate comes is for `make bench` to say.
func TestHotFunctionIsSampledAndRareOnesStayExact(t *testing.T) {
	run, launches := launcher(t, "1%", "paced=20", "steady=9000", "paced=20")
	report := run.report()
	if got := report.call("cuLaunchKernel"); !got.Estimated || got.Count < launches*2/3 || got.Count > launches*3/2 || got.CountLow >= got.Count || got.CountHigh <= got.Count {
		t.Errorf("got %+v, want an estimate near %d inside an interval", got, launches)
	}
	for _, api := range []string{"cuMemcpyHtoDAsync", "cuStreamSynchronize"} {
		if got := report.call(api); got.Count != 40 || got.Estimated {
			t.Errorf("%s is %+v, want exactly 40", api, got)
		}
	}
	if peak := report.Overhead["peak_probe_pct"].(float64); peak <= 0 || peak > 1 {
		t.Errorf("probes took %v%% of the worst ten seconds", peak)
	}
	run.wantRows("SELECT abs((SELECT sum(count / coverage) FROM calls WHERE coverage < 1) - sum(estimated_count)) < 1 FROM windows", "true")
}

func TestSampledCallsThatOutlastTheirWindowAreKept(t *testing.T) {
	// A window is 3 ms, so no stall fits in one. One starts in about every third.
	run, _ := launcher(t, "1%", "steady=100", "stalling=12000")
	run.wantRows("SELECT max(list_max(latency_ns)) > 8e6 FROM calls WHERE coverage < 1", "true")
}

func TestProcessLivesAsLongAsAnyThread(t *testing.T) {
	run := profile(t, libraryPath(tracertest.CUDA(t, false)), "--", tracertest.Launcher(t), "sleep=500", "heir=80")
	run.wantRows("SELECT sum(count) FROM calls WHERE api = 'cuLaunchKernel'", "80")
}

func TestSaysWhenCallsCameBeforeTheProbes(t *testing.T) {
	env, job := libraryPath(tracertest.CUDA(t, false)), tracertest.Launcher(t)
	profile(t, env, "--", job, "steady=500").wantSaid("the first calls to libcuda.so.1")
	if patient := profile(t, env, "--", job, "sleep=1000", "paced=5"); strings.Contains(patient.stderr.String(), "first calls") {
		t.Error("it says so of a job that waited")
	}
}

func TestCooledFunctionGoesBackToExactCounts(t *testing.T) {
	t.Parallel()
	// Under 1%, the paced calls alone would cost about as much as a cool function may.
	// The first trial of 10 s has the hot spell in it, so the job must outlast a second one.
	run, _ := launcher(t, "4%", "steady=1500", "paced=2700")
	run.wantRows(`SELECT count(*) FILTER (coverage < 1), sum(count) FILTER (api = 'cuLaunchKernel') = sum(count) FILTER (api = 'cuStreamSynchronize')
		FROM calls WHERE start >= (SELECT max(start) - INTERVAL 1 SECOND FROM calls)`, "0,true")
	run.wantRows("SELECT count(*) > 10 FROM windows", "true")
}

func TestJobWithASeccompFilterSurvives(t *testing.T) {
	run, launches := launcher(t, "1%", "seccomp", "load", "sleep=500", "paced=20")
	if got := run.report().call("cuLaunchKernel"); got.Count != launches {
		run.wantSaid("seccomp filter")
	}
}

func TestAnotherJobOnTheSameLibraryIsLeftAlone(t *testing.T) {
	env, job := libraryPath(tracertest.CUDA(t, false)), tracertest.Launcher(t)
	neighbour := exec.Command(job, "paced=6000")
	neighbour.Env = env
	if err := neighbour.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = neighbour.Process.Kill(), neighbour.Wait() }()

	run := profiling(t, env, "--", job, "sleep=500", "paced=200")
	run.start()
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
	run.wait(0)
	run.wantRows("SELECT count(DISTINCT pid), sum(count) FROM calls WHERE api = 'cuLaunchKernel'", "1,200")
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
