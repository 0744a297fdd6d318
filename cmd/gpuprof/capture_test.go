//go:build linux && cgo

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestACaptureHasItsStepsAndChangesNothing(t *testing.T) {
	t.Parallel()
	onEachPyTorch(t, func(t *testing.T, python string) {
		bare := string(output(t, exec.Command(python, script(t, "captured.py"), "plain", "25")))
		for _, probes := range []string{"python", "ebpf"} {
			scratch := t.TempDir()
			run := profile(t, []string{"TMPDIR=" + scratch}, "--probes", probes, "--capture", "10:14", "--",
				python, script(t, "captured.py"), "plain", "25")
			run.wantCaptured(10, 4, 1)
			run.wantRows("SELECT min(step), max(step), count(*) FROM steps WHERE profiled = 'capture'", "9,14,6")
			run.wantSaid("Top operators", "Captured 4 steps from step 10: paused", "step time afterwards changed by")
			if run.stdout.String() != bare || !reportsFirst.MatchString(run.stderr.String()) {
				t.Errorf("the job printed %q and %q, and %q when bare", &run.stdout, &run.stderr, bare)
			}
			if steps := run.report().Steps; steps.Total != 25 || steps.Steady > 25-6 {
				t.Errorf("%d of %d steps are in the percentiles", steps.Steady, steps.Total)
			}
			if left, _ := filepath.Glob(filepath.Join(scratch, "gpuprof-*")); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		}
	})
}

func TestTheHookCountsStepsAsTheReportDoes(t *testing.T) {
	t.Parallel()
	// A loop with no updates is known to have steps only after some dozens.
	loops := []string{"two_optimizers 50", "accumulates 50", "no_loader 50", "workers 50", "hand_written 50"}
	each := capturingEach(t, python(t), "captured.py", "40:43", loops...)
	for _, loop := range loops {
		each[loop].wantCaptured(40, 3, "")
	}
	// One with no other mark takes over a thousand.
	const bare = "only_backward 1040"
	capturingEach(t, python(t), "captured.py", "1030:1033", bare)[bare].wantCaptured(1030, 3, "")
}

func TestACaptureThatCannotBeMadeSaysWhy(t *testing.T) {
	t.Parallel()
	const underNsight, fails, endsInIt = "CUDA_INJECTION64_PATH=/none plain 15", "broken 15", "plain 12"
	each := capturingEach(t, python(t), "captured.py", "10:14", underNsight, fails, endsInIt)
	each[underNsight].wantCaptured(10, 0, "CUPTI takes one client")
	each[fails].wantCaptured(10, 0, "profiler failed with ZeroDivisionError")
	each[endsInIt].wantCaptured(10, 2, "the job ended")

	capturing(t, python(t), "plain", 5).wantNoCapture("the job made only 5 steps")
	profile(t, nil, "--capture", "10:14", "--", withoutHook(t), python(t), script(t, "captured.py"), "plain", "20").
		wantNoCapture("no Python hook saw those steps")
}

func TestRanksCaptureTheSameStepsOnRequest(t *testing.T) {
	t.Parallel()
	torchrun := []string{"-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"}
	oldest := installed(t, "GPUPROF_TEST_OLDEST_TORCH", "bin/python")
	recorded := []string{binary, "run", "-o", "run", "--", python(t)}
	for name, command := range map[string][]string{
		"one recorder":    slices.Concat([]string{binary, "run", "-o", "run", "--", oldest}, torchrun),
		"a recorder each": slices.Concat([]string{python(t)}, torchrun, []string{"--no-python"}, recorded),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := gpuprof(t, nil, append(command[1:], script(t, "captured.py"), "ranks", "50000")...).from(command[0])
			run.start()
			run.awaitSteps(1)
			ask := gpuprof(t, nil, "capture", "--steps", "2")
			ask.Dir = run.Dir
			failure := ask.Run()
			run.touch("stop")
			run.wait(0)
			if failure != nil || !strings.Contains(ask.stdout.String(), "Top operators") {
				t.Fatalf("%v\n%s%s", failure, &ask.stdout, &ask.stderr)
			}
			run.wantCaptured(run.report().Captures[0].FirstStep, 2, 2)
		})
	}
}

func TestAutoCapturesWhenSteadyAndWhenSlower(t *testing.T) {
	t.Parallel()
	run := hooked(t, nil, "--capture", "auto", "--budget", "50%", "--", python(t), script(t, "captured.py"), "slows", "5000")
	run.start()
	run.awaitSteps(1)
	eventually(t, "a capture", func() bool { return len(run.report().Captures) == 1 })
	// A slowdown that comes right after a capture would be put down to it.
	run.awaitSteps(run.report().Captures[0].FirstStep + 200)
	run.touch("slower")
	eventually(t, "another", func() bool { return len(run.report().Captures) == 2 })
	run.touch("stop")
	run.wait(0)
	run.wantSaid("once steady", "once slower")
}

func TestAutoWaitsForItsBudget(t *testing.T) {
	t.Parallel()
	hooked(t, nil, "--capture", "auto", "--", python(t), script(t, "captured.py"), "plain", "250").finish(0).
		wantNoCapture("1m40s of running for its pause to fit in --budget")
}

func TestCaptureRefusesInOneLine(t *testing.T) {
	t.Parallel()
	ended := gpuprof(t, nil, "run", "-o", "run", "--probes", "off", "--", "true").finish(0)
	noHook := gpuprof(t, nil, "run", "-o", "run", "--probes", "off", "--", "sh", "-c", binary+" capture run; echo $?").finish(0)
	if noHook.wantSaid("the job has no Python hook"); noHook.stdout.String() != "2\n" {
		t.Errorf("it exited with %q", &noHook.stdout)
	}
	for _, test := range []struct {
		args []string
		code int
		said string
	}{
		{[]string{"capture"}, 2, "no job is being recorded in ."},
		{[]string{"capture", ended.runDir()}, 2, "nothing is being recorded"},
		{[]string{"capture", "--steps", "0"}, 2, "give 1 to 100"},
		{[]string{"run", "--capture", "5", "--", "true"}, 125, "as in 20:23"},
		{[]string{"run", "--capture", "5:500", "--", "true"}, 125, "give at most 100"},
		{[]string{"run", "--capture", "auto", "--probes", "off", "--", "true"}, 125, "leave out --probes off"},
	} {
		run := gpuprof(t, nil, test.args...).finish(test.code)
		run.wantSaid(test.said)
		if left, _ := os.ReadDir(run.Dir); len(left) > 0 || strings.Count(run.stderr.String(), "\n") != 1 {
			t.Errorf("%v left %v and said %q", test.args, left, &run.stderr)
		}
	}
}
