//go:build linux && cgo

package main

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestACaptureRecompilesNothingAndGivesWayToTheJobsProfiler(t *testing.T) {
	t.Parallel()
	onEachPyTorch(t, func(t *testing.T, python string) {
		jobs := map[string]struct {
			printed string
			steps   int
			why     string
		}{
			"compiled 20":   {"graphs 1 ", 4, ""},
			"own_before 20": {fmt.Sprintln("own", 3+4), 4, ""},
			"own_during 20": {fmt.Sprintln("own", 12+13), 2, "the job started its own profiler"},
			"own_after 20":  {fmt.Sprintln("own", 16+17), 4, ""},
			"own_around 20": {fmt.Sprintln("own", (7+15)*9/2), 0, "the job's own profiler was running"},
		}
		each := capturingEach(t, python, "captured.py", "10:14", slices.Sorted(maps.Keys(jobs))...)
		for job, want := range jobs {
			each[job].wantCaptured(10, want.steps, want.why)
			each[job].wantPrinted(want.printed)
		}
	})
}

func TestACaptureLeavesSignalsAndStandardErrorAlone(t *testing.T) {
	t.Parallel()
	each := capturingEach(t, python(t), "captured.py", "10:14",
		"signal 20", "signal_in_stop 20", "chatty 20", "children 15", "warns_in_c 15")
	for _, job := range []string{"signal 20", "signal_in_stop 20"} {
		each[job].wantPrinted("stopped by its handler, profiling False")
	}
	for job, want := range map[string]string{
		"chatty 20":     "the job's own line\n",
		"children 15":   strings.Repeat("a child\n", 4),
		"warns_in_c 15": "",
	} {
		each[job].wantCaptured(10, 4, "")
		each[job].wantStderr(want)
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
		tests := map[string]struct {
			mostMiB, steps int
			// counted is the operators in the steps that are kept.
			counted string
		}{
			"plain 200000 0 0":        {110, 0, ""},
			"in_one_call 200000 0 0":  {110, 0, ""},
			"plain 55000 55000 55000": {192, 1, "55000"},
			"plain 10 10 200000":      {256, 2, "20"},
		}
		for job, got := range capturingEach(t, python, "crowded.py", "3:6", slices.Sorted(maps.Keys(tests))...) {
			want := tests[job]
			got.wantSteps(want.steps, "its events would take over 192 MiB of the job's memory")
			got.run.wantSaid("of the job's memory. Remedy: run torch.profiler on")
			got.run.wantRows("SELECT count FROM operators WHERE name = 'aten::neg' AND pid = "+got.pid, want.counted)
			// A sum calls another, and PyTorch's own tables would merge the two.
			sums := "SELECT coalesce(sum(count), 0) FROM operators WHERE name = 'aten::sum' AND pid = " + got.pid
			got.run.wantRows(sums, fmt.Sprint(2*want.steps))
			var peak, after int
			if _, err := fmt.Sscan(got.stdout, &peak, &after); err != nil || peak > want.mostMiB || after > 40 {
				t.Errorf("%s: the job grew by %d MiB, and kept %d: %v", job, peak, after, err)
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
