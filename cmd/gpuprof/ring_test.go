//go:build linux && cgo

package main

import (
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// withBoth runs a job with no flags, which as root gives it the hook and the probes.
func withBoth(t *testing.T, env []string, flagsAndCommand ...string) *invocation {
	needRoot(t)
	return gpuprof(t, append(env, "PYTHONDONTWRITEBYTECODE=1"), append([]string{"run", "-o", "run"}, flagsAndCommand...)...)
}

func TestEachProcessIsMarkedOnceByTheHookOrElseByTheProbes(t *testing.T) {
	t.Parallel()
	onEachPyTorch(t, func(t *testing.T, python string) {
		run := withBoth(t, nil, "--verbose", "--", python, script(t, "ringed.py"), "family", withoutHook(t)).finish(0)
		run.wantRows("SELECT count(*), max(backward_calls) FROM steps GROUP BY pid ORDER BY 1", "15,1", "20,1", "30,1")
		run.wantRows("SELECT DISTINCT count(*), count(*) OVER () FROM spans WHERE name LIKE 'thread%' GROUP BY name", "20,4")
		pid := strings.TrimSpace(run.query("SELECT pid FROM steps WHERE step = 29"))
		sites := regexp.MustCompile(`pid=`+pid+` library=libtorch_cpu.so sites=(\d+)`).FindAllStringSubmatch(run.stderr.String(), -1)
		if len(sites) < 2 || sites[0][1] == sites[len(sites)-1][1] {
			t.Errorf("the hooked process had its probes set so: %v", sites)
		}
	})
}

func TestCallsLandInTheirStepAndPhaseBesideTheHook(t *testing.T) {
	t.Parallel()
	cuda := libraryPath(tracertest.CUDA(t, false))
	run := withBoth(t, cuda, "--", python(t), script(t, "device_loop.py"), "threads", "30").finish(0)
	run.wantRows("SELECT api, phase, count(DISTINCT step), min(count), max(count) FROM calls WHERE coverage = 1 GROUP BY ALL ORDER BY ALL",
		"cuEventSynchronize,backward,30,1,1", "cuLaunchKernel,backward,30,5,5", "cuLaunchKernel,forward,30,3,3", "cuMemcpyHtoDAsync,forward,30,1,1")
	run.wantPhasesToAddUp()
	run.wantSaid("ranges = python hook")

	// The first launch comes before the child's first mark, and so before its first step.
	forked := startAnnouncingProbes(t, cuda, "--probes", "auto", "--", python(t), script(t, "ringed.py"), "launching")
	forked.wait(0)
	forked.wantRows("SELECT phase, count(DISTINCT step), max(count) FROM calls WHERE api = 'cuLaunchKernel' AND step > 0 GROUP BY ALL", "forward,19,1")
}

func TestABackwardPassBehindTheHooksBackIsStillProbed(t *testing.T) {
	t.Parallel()
	run := withBoth(t, nil, "--", python(t), script(t, "ringed.py"), "engine").finish(0)
	run.wantRows("SELECT count(*), min(backward_calls), max(backward_calls) FROM steps", "30,1,1")
}

func TestTheRingWorksFromAnotherPIDNamespace(t *testing.T) {
	t.Parallel()
	needRoot(t)
	run := hooked(t, nil, "--", "unshare", "--pid", "--fork", "--mount-proc", "--ipc", python(t), script(t, "ringed.py"), "sampled").finish(0)
	run.wantRows("SELECT count(*) FROM steps", "50")
}

func TestAFrameworksRangesAreSampledAndTheUsersExactWhileTheyFit(t *testing.T) {
	t.Parallel()
	run := hooked(t, nil, "--", python(t), script(t, "ringed.py"), "sampled").finish(0)
	run.wantRows("SELECT step, count FROM spans WHERE kind = 'framework' AND step > 7 ORDER BY step", "8,3", "16,3", "32,3", "48,3")
	run.wantRows("SELECT count(*) FROM spans WHERE name = 'mine'", "100")
	run.wantSaid("1 step of 16")

	dear := hooked(t, nil, "--budget", "0.1%", "--", python(t), script(t, "ringed.py"), "dear").finish(0)
	dear.wantRows("SELECT count(*) FROM steps", "400")
	dear.wantRows("SELECT DISTINCT count(*), count(*) OVER () < 300 FROM spans WHERE name = 'mine' AND step > 0 GROUP BY step", "100,true")
	dear.wantSaid("would have cost more than the budget")
}

func TestAFullRingCountsWhatItLost(t *testing.T) {
	t.Parallel()
	run := hooked(t, nil, "--", python(t), script(t, "ringed.py"), "flood")
	run.finishWithRecorderSent(syscall.SIGSTOP)
	// A step has four marks. The last range or two before them may not have been read yet.
	const lost = 4*10_000 - 1<<15
	if got := run.report().Losses["marks_overwritten"]; got < lost || got > lost+4 {
		t.Errorf("it counted %d marks lost, of %d", got, lost)
	}
	run.wantRows("SELECT count(*) BETWEEN 8190 AND 8192 FROM steps", "true")
}

func TestCompileWorkersAreNotProbed(t *testing.T) {
	t.Parallel()
	run := profile(t, nil, "--probes", "ebpf", "--verbose", "--", python(t), script(t, "ringed.py"), "compiling")
	probed := map[string]bool{}
	for _, found := range regexp.MustCompile(`attaching probes" pid=(\d+)`).FindAllStringSubmatch(run.stderr.String(), -1) {
		probed[found[1]] = true
	}
	if worker := strings.TrimSpace(run.stdout.String()); worker == "" || probed[worker] || len(probed) == 0 {
		t.Errorf("worker %q, and probes on %v", worker, probed)
	}
	run.wantRows("SELECT count(*) FROM steps", "3")
}

func TestATrainersChildThatTrainsIsFoundAndItsLostStartIsSaid(t *testing.T) {
	t.Parallel()
	run := profiling(t, nil, "--", python(t), script(t, "ringed.py"), "forking")
	startJob(t, run.Cmd)
	eventually(t, "the parent's steps", func() bool { return len(stepsOnDisk(run.runDir())) >= 4 })
	writeFiles(t, run.Dir, map[string]string{"fork": ""})
	eventually(t, "the child's steps", func() bool { return len(stepsOnDisk(run.runDir())) >= 20 })
	writeFiles(t, run.Dir, map[string]string{"stop": ""})
	run.wait(0)
	run.wantRows("SELECT least(count(*), 15) FROM steps GROUP BY pid ORDER BY 1", "5", "15")
	run.wantSaid("taken for its workers")
}
