//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func TestPlantedDelaysComeBackAsPhases(t *testing.T) {
	t.Parallel()
	onEachPyTorch(t, func(t *testing.T, python string) {
		run := profile(t, nil, "--", python, script(t, "planted.py"), "--steps", "20", "--epochs", "2")
		report := run.report()
		if report.Steps.Count != 40 || !report.Complete {
			t.Errorf("%d steps, complete %v; want 40, true", report.Steps.Count, report.Complete)
		}
		run.wantPlanted("train", 40, "data=20 forward=10 backward=30 other=6 optimizer=15")
		run.wantRows(`SELECT kind, count(*), min(step), max(step), max(backward_calls), count(comm_ns), count(gpu_wait_ns), min(probe_cost_ns) > 0
			FROM steps GROUP BY ALL`,
			"train,40,0,39,1,0,0,true")
		for cause, lost := range report.Losses {
			if lost != 0 {
				t.Errorf("%s = %d", cause, lost)
			}
		}
		saved, err := os.ReadFile(filepath.Join(run.runDir(), "report.txt"))
		if err != nil || !strings.Contains(string(saved), "40 steps") ||
			!strings.HasPrefix(run.stderr.String(), string(saved)) {
			t.Errorf("report.txt is not the report on standard error: %v\n%s", err, saved)
		}
	})
}

func TestJobSurvivesAnErrorCaughtInBackward(t *testing.T) {
	t.Parallel()
	onEachPyTorch(t, func(t *testing.T, python string) {
		run := profile(t, nil, "--", python, script(t, "planted.py"), "--steps", "15", "--raise-every", "3")
		if got := run.stdout.String(); got != "caught 5\n" {
			t.Errorf("the job printed %q", got)
		}
		// The failed pass ends where it is caught, so the forward pass of the retry is not part of it.
		run.wantRows(`SELECT backward_calls, count(*), min(backward_ns / backward_calls) >= 30e6,
			median(forward_ns / backward_calls) >= 10e6 FROM steps GROUP BY ALL ORDER BY ALL`,
			"1,10,true,true", "2,5,true,true")
		run.wantPhasesToAddUp()
	})
}

func TestFollowsShellTorchrunRanksAndWorkers(t *testing.T) {
	t.Parallel()
	onEachPyTorch(t, func(t *testing.T, python string) {
		// A static rendezvous, since the c10d one crashes PyTorch 2.3 on Python 3.12.
		launch := fmt.Sprintf("%q -m torch.distributed.run --nproc-per-node 2 --master-port %d"+
			" %q --steps 12 --epochs 2 --workers 2 --late-rank 1; exit $?",
			python, freePort(t), script(t, "planted.py"))
		run := profile(t, []string{"GLOO_SOCKET_IFNAME=lo"}, "--", "sh", "-c", launch)
		run.wantRows(`SELECT rank, kind, count(*), count(DISTINCT pid)
			FROM steps GROUP BY ALL ORDER BY ALL`, "0,train,24,1", "1,train,24,1")
		// Rank 1 starts its backward pass 50 ms after rank 0 has finished its own.
		run.wantRows(`SELECT rank, median(backward_ns) >= 30e6
			FROM steps GROUP BY ALL ORDER BY ALL`, "0,true", "1,true")
		run.wantRows(`SELECT median(comm_ns) FILTER (rank = 0) - median(comm_ns) FILTER (rank = 1) >= 50e6
			FROM steps`, "true")
		run.wantPhasesToAddUp()
	})
}

func TestStepsBeforeAnExecAreKept(t *testing.T) {
	t.Parallel()
	const loop = `import os, sys, torch
w = torch.ones(1, requires_grad=True)
for _ in range(10):
    w.backward()
if sys.argv[1:]:
    os.execv(sys.executable, sys.orig_argv[:-1])`
	run := profile(t, nil, "--", python(t), "-c", loop, "again")
	run.wantRows("SELECT count(DISTINCT pid), count(DISTINCT step), count(*) FROM steps", "1,20,20")
	if lost := run.report().Losses; len(lost) > 0 {
		t.Errorf("losses: %v", lost)
	}
}

func TestReentrantBackwardIsOnePass(t *testing.T) {
	t.Parallel()
	const loop = `import time, torch
from torch.utils.checkpoint import checkpoint
w = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=0)
def nest(x, depth):
    y = x * 1
    if depth == 7 and y.requires_grad:
        y.register_hook(lambda _: time.sleep(0.02))
    return checkpoint(nest, y, depth - 1, use_reentrant=True) if depth else y
for _ in range(10):
    nest(w, 7).backward()
    optimizer.step()`
	// The hook runs last, after seven passes inside the outer one have ended.
	profile(t, nil, "--", python(t), "-c", loop).
		wantRows("SELECT count(*), max(backward_calls), min(backward_ns) > 20e6 FROM steps", "10,1,true")
}

func freePort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	return listener.Addr().(*net.TCPAddr).Port
}

func deviceLoop(t *testing.T, mode string, steps int, flags ...string) *invocation {
	t.Helper()
	job := append(flags, "--", python(t), script(t, "device_loop.py"), mode, fmt.Sprint(steps))
	return profile(t, libraryPath(tracertest.CUDA(t, false)), job...)
}

// wantAmongTheJobsOwn checks that a time lies between the least and the most that the job noted for a step.
// The two end their steps a few calls apart.
func (i *invocation) wantAmongTheJobsOwn(what string, ns float64) {
	i.t.Helper()
	own := i.timedMS("", "step")
	if got := ns / 1e6; got < 0.9*slices.Min(own) || got > 1.5*slices.Max(own) {
		i.t.Errorf("%s is %.1f ms, and the job timed %.1f", what, got, own)
	}
}

func TestCallsLandInTheirStepAndPhase(t *testing.T) {
	t.Parallel()
	run := deviceLoop(t, "threads", 30)
	run.wantRows(`SELECT api, phase, count(DISTINCT step), min(count), max(count), max(bytes)
		FROM calls WHERE coverage = 1 GROUP BY ALL ORDER BY ALL`,
		"cuEventSynchronize,backward,30,1,1,NULL", "cuLaunchKernel,backward,30,5,5,NULL",
		"cuLaunchKernel,forward,30,3,3,NULL", "cuMemcpyHtoDAsync,forward,30,1,1,4096")
	// In some steps the job's clock also counts a wait for a core, or gpuprof takes a delayed launch for a wait.
	timed, _ := json.Marshal(run.timedMS("", "wait"))
	differenceMS := fmt.Sprintf("abs(%s[step + 1] - gpu_wait_ns / 1e6)", timed)
	run.wantRows("SELECT quantile("+differenceMS+", 0.25) < 1 FROM steps", "true")
	run.wantPhasesToAddUp()
	run.wantSaid("cuLaunchKernel", "host latencies")
}

func TestGraphReplayIsATrainingStep(t *testing.T) {
	t.Parallel()
	run := deviceLoop(t, "graph", 30)
	run.wantRows(`SELECT kind, count(*), count(graph_ns), count(forward_ns), count(backward_ns), bool_and(synchronized)
		FROM steps GROUP BY ALL`, "train,30,30,0,0,true")
	report := run.report()
	run.wantAmongTheJobsOwn("the median step", report.Steps.Duration.P50NS)
	launches := report.call("cuLaunchKernel")
	if report.call("cuGraphLaunch").Count != 30 || launches.Count != 0 || launches.Captured != 7 {
		t.Errorf("calls are %+v, want 30 replays and 7 launches that were only captured", report.Calls)
	}
	run.wantPhasesToAddUp()
}

func TestSynchronizingEveryTenthStepGivesTheTrueStepTime(t *testing.T) {
	t.Parallel()
	run := deviceLoop(t, "tenth", 100)
	run.wantRows(`SELECT count(*), count(*) FILTER (synchronized), bool_and(step % 10 = 9) FILTER (synchronized)
		FROM steps`, "100,10,true")
	steps := run.report().Steps
	run.wantAmongTheJobsOwn("the median step", steps.Duration.P50NS)
	run.wantAmongTheJobsOwn("the slowest step", steps.Duration.P99NS)
	if steps.Basis != "between_synchronizes" || steps.HostDuration.P50NS > steps.Duration.P50NS/2 {
		t.Errorf("steps are %+v, want short ones on the host", steps)
	}
}

func TestStepsSlowedByAWindowAreSetAside(t *testing.T) {
	t.Parallel()
	run := deviceLoop(t, "hot", 400, "--budget", "0.5%")
	report := run.report()
	if report.Steps.Count != 400 || !report.call("cuLaunchKernel").Estimated {
		t.Errorf("%+v, want 400 steps and sampled launches", report)
	}
	// They are the steps, after any warm-up, of which a window took over 2%.
	run.wantRows(fmt.Sprintf(`SELECT %d BETWEEN count(*) FILTER (step >= %d) AND count(*)
		FROM steps WHERE sampling_cost_ns > duration_ns // 50`, report.Steps.Slowed, 400-report.Steps.Steady), "true")
	run.wantRows(`SELECT count(*) > 0, bool_and(sampling_cost_ns > 0 AND probe_cost_ns >= sampling_cost_ns)
		FROM steps JOIN calls USING (step) WHERE coverage < 1`, "true,true")
	run.wantRows("SELECT median(sampling_cost_ns) FROM steps", "0.0")
}

func TestSaysWhenMarksAloneOverrunTheBudget(t *testing.T) {
	t.Parallel()
	run := deviceLoop(t, "ranges", 100, "--budget", "0.05%")
	if report := run.report(); report.Steps.Count != 100 || report.Overhead["unsampled_over_budget"] != true {
		t.Errorf("%d steps and overhead %v, want 100 and an overrun", report.Steps.Count, report.Overhead)
	}
	run.wantSaid("alone overran the budget")
}
