//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

type reportedCapture struct {
	Trigger          string
	FirstStep        int `json:"first_step"`
	Steps, Processes int
	PauseNS          int64    `json:"pause_ns"`
	SlowdownPct      *float64 `json:"slowdown_pct"`
}

// wantCaptured checks, by the job's own doing, which steps each process's one capture has.
func (i *invocation) wantCaptured(first, steps, processes int) {
	i.t.Helper()
	calls := 0
	for step := first; step < first+steps; step++ {
		calls += step % 100
	}
	i.wantRows("SELECT count FROM operators WHERE name = 'aten::erfinv'", slices.Repeat([]string{fmt.Sprint(calls)}, processes)...)
	got := i.report().Captures
	if len(got) != 1 || got[0].FirstStep != first || got[0].Steps != steps || got[0].Processes != processes || got[0].PauseNS <= 0 {
		i.t.Errorf("captures are %+v, want %d steps from %d on %d processes", got, steps, first, processes)
	}
}

func (i *invocation) wantNoCapture(why string) {
	i.t.Helper()
	i.wantSaid(why)
	if got := i.report().Captures; len(got) > 0 {
		i.t.Errorf("captures are %+v", got)
	}
}

func capturing(t *testing.T, python, scenario string, steps int, env ...string) *invocation {
	return hooked(t, env, "--capture", "10:14", "--", python, script(t, "captured.py"), scenario, fmt.Sprint(steps)).finish(0)
}

// reportsFirst matches output with nothing before the report's title.
var reportsFirst = regexp.MustCompile(`^gpuprof: \S*python `)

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
	for _, scenario := range []string{"two_optimizers", "accumulates", "no_loader", "workers"} {
		t.Run(scenario, func(t *testing.T) {
			t.Parallel()
			capturing(t, python(t), scenario, 20).wantCaptured(10, 4, 1)
		})
	}
}

func TestALoopWithNoUpdatesIsCapturedOnceItsStepsAreKnown(t *testing.T) {
	t.Parallel()
	hooked(t, nil, "--capture", "40:43", "--", python(t), script(t, "captured.py"), "hand_written", "50").finish(0).wantCaptured(40, 3, 1)
}

func TestACaptureRecompilesNothing(t *testing.T) {
	t.Parallel()
	onEachPyTorch(t, func(t *testing.T, python string) {
		run := capturing(t, python, "compiled", 20)
		run.wantCaptured(10, 4, 1)
		if !strings.HasPrefix(run.stdout.String(), "graphs 1 ") {
			t.Errorf("the job printed %q", &run.stdout)
		}
	})
}

func TestACaptureGivesWayToTheJobsProfiler(t *testing.T) {
	t.Parallel()
	onEachPyTorch(t, func(t *testing.T, python string) {
		for scenario, want := range map[string]struct {
			ownCalls, steps int
			said            string
		}{
			"own_before": {3 + 4, 4, ""},
			"own_during": {12 + 13, 2, "the job started its own profiler"},
			"own_after":  {16 + 17, 4, ""},
			"own_around": {(7 + 15) * 9 / 2, 0, "the job's own profiler was running"},
		} {
			run := capturing(t, python, scenario, 20)
			if want.steps == 0 {
				run.wantNoCapture(want.said)
			} else {
				run.wantCaptured(10, want.steps, 1)
				run.wantSaid(want.said)
			}
			if !strings.HasPrefix(run.stdout.String(), fmt.Sprintln("own", want.ownCalls)) {
				t.Errorf("%s: the job printed %q, want %d calls", scenario, &run.stdout, want.ownCalls)
			}
		}
	})
}

func TestACaptureThatCannotBeMadeSaysWhy(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(t *testing.T){
		"under Nsight": func(t *testing.T) {
			capturing(t, python(t), "plain", 15, "CUDA_INJECTION64_PATH=/none").wantNoCapture("CUPTI takes one client")
		},
		"too few steps": func(t *testing.T) { capturing(t, python(t), "plain", 5).wantNoCapture("the job made only 5 steps") },
		"the profiler fails": func(t *testing.T) {
			capturing(t, python(t), "broken", 15).wantNoCapture("profiler failed with ZeroDivisionError")
		},
		"the job ends in it": func(t *testing.T) {
			run := capturing(t, python(t), "plain", 12)
			run.wantCaptured(10, 2, 1)
			run.wantSaid("the job ended")
		},
		"the hook is kept out": func(t *testing.T) {
			profile(t, nil, "--capture", "10:14", "--", withoutHook(t), python(t), script(t, "captured.py"), "plain", "20").
				wantNoCapture("no Python hook saw those steps")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func TestWhatTheJobDoesDuringAPauseStillHappens(t *testing.T) {
	t.Parallel()
	for _, scenario := range []string{"signal", "signal_in_stop"} {
		if run := capturing(t, python(t), scenario, 20); !strings.HasPrefix(run.stdout.String(), "stopped by its handler, profiling False") {
			t.Errorf("%s: the job printed %q", scenario, &run.stdout)
		}
	}
	run := capturing(t, python(t), "chatty", 20)
	if rest, isFirst := strings.CutPrefix(run.stderr.String(), "the job's own line\n"); !isFirst || !reportsFirst.MatchString(rest) {
		t.Errorf("the job printed %q", &run.stderr)
	}
}

// jobsStderr is what came before the report.
func (i *invocation) jobsStderr() string {
	own, _, _ := strings.Cut(i.stderr.String(), "gpuprof: ")
	return own
}

func TestACaptureLeavesStandardErrorAlone(t *testing.T) {
	t.Parallel()
	for scenario, want := range map[string]string{"children": strings.Repeat("a child\n", 4), "warns_in_c": ""} {
		run := capturing(t, python(t), scenario, 15)
		run.wantCaptured(10, 4, 1)
		if run.jobsStderr() != want {
			t.Errorf("%s: the job printed %q", scenario, run.jobsStderr())
		}
	}
	killed := hooked(t, nil, "--capture", "10:14", "--", python(t), script(t, "captured.py"), "killed", "15").finish(-1)
	if killed.jobsStderr() != "last words\n" {
		t.Errorf("a job that was killed printed %q", killed.jobsStderr())
	}
}

func TestTheJobsProfilerPrintsWhatItDoesBare(t *testing.T) {
	t.Parallel()
	numbers := regexp.MustCompile(`\d+`)
	for _, level := range []string{"", "3", "6"} {
		env := []string{"KINETO_LOG_LEVEL=" + level}
		var stderr strings.Builder
		bare := exec.Command(python(t), script(t, "captured.py"), "own_after", "20")
		bare.Env, bare.Stderr = append(os.Environ(), env...), &stderr
		if err := bare.Run(); err != nil {
			t.Fatal(err)
		}
		run := capturing(t, python(t), "own_after", 20, env...)
		run.wantCaptured(10, 4, 1)
		got, want := run.jobsStderr(), stderr.String()
		if numbers.ReplaceAllString(got, "") != numbers.ReplaceAllString(want, "") {
			t.Errorf("at level %q the job printed %q, and %q when bare", level, got, want)
		}
	}
}

func TestACaptureTakesLittleMemory(t *testing.T) {
	t.Parallel()
	onEachPyTorch(t, func(t *testing.T, python string) {
		for _, test := range []struct {
			job     string
			mostMiB int
			// counted is the operators in the steps that are kept.
			counted string
		}{
			{"plain 200000 0 0", 110, ""},
			{"in_one_call 200000 0 0", 110, ""},
			{"plain 55000 55000 55000", 192, "55000"},
			{"plain 10 10 200000", 256, "20"},
		} {
			flags := []string{"--capture", "3:6", "--", python, script(t, "crowded.py")}
			run := hooked(t, nil, append(flags, strings.Fields(test.job)...)...)
			run.finish(0).wantSaid("its events would take over 192 MiB of the job's memory. Remedy: run torch.profiler on")
			run.wantRows("SELECT count FROM operators WHERE name = 'aten::neg'", test.counted)
			var peak, after int
			if _, err := fmt.Sscan(run.stdout.String(), &peak, &after); err != nil || peak > test.mostMiB || after > 40 {
				t.Errorf("%s: the job grew by %d MiB, and kept %d: %v", test.job, peak, after, err)
			}
		}
	})
}

func TestAJobNearItsMemoryLimitIsNotCaptured(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		const job = `gpuprof run -o run --capture 3:6 -- "$1" "$2" "$3" 30000 30000 30000`
		sh(job, python(t), script(t, "crowded.py"), "rlimit").finish(0).
			wantNoCapture("the job is too near its memory limit. Remedy: give it more memory")

		join := childCgroup(t, "memory", []string{"memory.limit_in_bytes=800M"}, []string{"memory.max=800M"})
		// Anyone can read a scheduler's cgroups.
		open := "chmod 755 " + filepath.Dir(strings.TrimPrefix(join, "echo $$ >"))
		run := sh(job, python(t), script(t, "crowded.py"), "cgroup")
		afterMounting(t, run.Cmd, join+"; "+open)
		// What the recorder leaves free decides whether it is skipped, or ends in its first step.
		run.finish(0).wantNoCapture("memory")
		run.wantSaid("the capture at step 3")
	})
}

func TestACaptureSharesCUPTI(t *testing.T) {
	t.Parallel()
	cupti := filepath.Join(tracertest.Library(t, "libcupti.so.12", "cupti.c"), "libcupti.so.12")
	client := filepath.Join(tracertest.Library(t, "libtool.so", "cupti.c", "-Wl,--no-as-needed", cupti), "libtool.so")
	const untouched, handedBack = "subscribed True\nteardowns 0 unset\n", "subscribed True\nteardowns 1 unset\n"
	for name, test := range map[string]struct {
		args, env     []string
		printed, said string
	}{
		"a client after it": {[]string{"subscribed_after", cupti}, nil, handedBack, "the trace has no record of CUDA"},
		"the job asks for teardown": {
			[]string{"subscribed_after", cupti}, []string{"TEARDOWN_CUPTI=1"},
			"subscribed True\nteardowns 1 1\n", "Captured 3 steps",
		},
		"the job forbids teardown": {
			[]string{"alone", cupti}, []string{"TEARDOWN_CUPTI=0"}, "teardowns 0 0\n", "Captured 3 steps",
		},
		"a subscriber before it":  {[]string{"subscribed_first", cupti}, nil, untouched, "another tool is tracing the job"},
		"a module before it":      {[]string{"imported_first", cupti}, nil, untouched, "has loaded nvidia-resiliency-ext"},
		"a module during it":      {[]string{"imported_during", cupti}, nil, handedBack, "turned to nvidia-resiliency-ext"},
		"JAX during it":           {[]string{"jax_during", cupti}, nil, handedBack, "turned to JAX's profiler"},
		"JAX on an old CUDA":      {[]string{"old_cuda", cupti}, nil, untouched, "could not be handed back to JAX's"},
		"a library that links it": {[]string{"alone", cupti, client}, nil, "teardowns 0 unset\n", "has loaded libtool.so"},
		"it fails": {
			[]string{"alone", cupti}, []string{"CUPTI_STATUS=35"}, "teardowns 0 unset\n", "failed with error 35. Remedy: check",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flags := []string{"--capture", "5:8", "--", python(t), script(t, "cupti_clients.py")}
			run := hooked(t, test.env, append(flags, test.args...)...)
			run.finish(0).wantSaid(test.said)
			if run.stdout.String() != test.printed || run.jobsStderr() != "" {
				t.Errorf("the job printed %q and %q, want %q", &run.stdout, run.jobsStderr(), test.printed)
			}
		})
	}
}

func (i *invocation) touch(name string) {
	i.t.Helper()
	if err := os.WriteFile(filepath.Join(i.Dir, name), nil, 0o644); err != nil {
		i.t.Fatal(err)
	}
}

func TestRanksCaptureTheSameStepsOnRequest(t *testing.T) {
	t.Parallel()
	onEachPyTorch(t, func(t *testing.T, python string) {
		torchrun := []string{python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"}
		job := []string{script(t, "captured.py"), "ranks", "5000"}
		for name, command := range map[string][]string{
			"one recorder":    slices.Concat([]string{binary, "run", "-o", "run", "--"}, torchrun, job),
			"a recorder each": slices.Concat(torchrun, []string{"--no-python", binary, "run", "-o", "run", "--", python}, job),
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				run := gpuprof(t, nil)
				run.Path, run.Args = command[0], command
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
	})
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
