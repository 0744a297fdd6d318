//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

type reportedCapture struct {
	Trigger          string
	FirstStep        int `json:"first_step"`
	Steps, Processes int
	PauseNS          int64    `json:"pause_ns"`
	SlowdownPct      *float64 `json:"slowdown_pct"`
}

// erfinvCalls is how often testdata/captured.py calls that operator in these steps.
func erfinvCalls(first, steps int) string {
	calls := 0
	for step := first; step < first+steps; step++ {
		calls += step % 100
	}
	return fmt.Sprint(calls)
}

// wantCaptured checks, by the job's own doing, which steps each process's one capture has.
func (i *invocation) wantCaptured(first, steps, processes int) {
	i.t.Helper()
	i.wantRows("SELECT count FROM operators WHERE name = 'aten::erfinv'", slices.Repeat([]string{erfinvCalls(first, steps)}, processes)...)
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

// jobsStderr is what came before the report.
func (i *invocation) jobsStderr() string {
	own, _, _ := strings.Cut(i.stderr.String(), "gpuprof: ")
	return own
}

func (i *invocation) touch(name string) {
	i.t.Helper()
	if err := os.WriteFile(filepath.Join(i.Dir, name), nil, 0o644); err != nil {
		i.t.Fatal(err)
	}
}

// forked is one of the jobs of testdata/each.py.
type forked struct {
	run                      *invocation
	job, pid, stdout, stderr string
	capture                  trace.Capture
}

// capturingEach runs a script once for each job, in one run that captures the same steps of all.
func capturingEach(t *testing.T, python, name, steps string, jobs ...string) map[string]forked {
	return forking(t, python, name, steps, jobs).finish(0).forks(jobs)
}

func forking(t *testing.T, python, name, steps string, jobs []string) *invocation {
	command := []string{"--capture", steps, "--", python, script(t, "each.py"), script(t, name)}
	return hooked(t, nil, append(command, jobs...)...)
}

func (i *invocation) forks(jobs []string) map[string]forked {
	files, err := trace.Open(i.runDir())
	if err != nil {
		i.t.Fatal(err)
	}
	pids := strings.Fields(i.stdout.String())
	if len(pids) != len(jobs) {
		i.t.Fatalf("%d jobs ran, of %d", len(pids), len(jobs))
	}
	each := map[string]forked{}
	for n, pid := range pids {
		stdout, _ := os.ReadFile(filepath.Join(i.Dir, pid+".stdout"))
		stderr, _ := os.ReadFile(filepath.Join(i.Dir, pid+".stderr"))
		one := forked{run: i, job: jobs[n], pid: pid, stdout: string(stdout), stderr: string(stderr)}
		for _, capture := range files.Manifests[0].Captures {
			if fmt.Sprint(capture.PID) == pid {
				one.capture = capture
			}
		}
		each[one.job] = one
	}
	return each
}

// wantSteps checks how many steps were captured, and why no more were, which the report must say too.
func (f forked) wantSteps(steps int, why string) {
	f.run.t.Helper()
	f.wantStepsInJSON(steps, why)
	f.run.wantSaid(why)
}

// wantStepsInJSON is wantSteps for a run with more reasons than the text report has room for.
func (f forked) wantStepsInJSON(steps int, why string) {
	f.run.t.Helper()
	problem := ptr.Deref(f.capture.Problem, "")
	if f.capture.Steps != int64(steps) || !strings.Contains(problem, why) || (why == "") != (problem == "") {
		f.run.t.Errorf("%s: %d steps were captured (%s), want %d (%s)", f.job, f.capture.Steps, problem, steps, why)
	}
	if reasons := fmt.Sprint(f.run.report().Unmeasured); !strings.Contains(reasons, why) {
		f.run.t.Errorf("%s: the report's reasons lack %q: %s", f.job, why, reasons)
	}
}

// wantCaptured is wantSteps for testdata/captured.py, whose own doing shows which steps they were.
func (f forked) wantCaptured(first, steps int, why string) {
	f.run.t.Helper()
	f.wantSteps(steps, why)
	f.run.wantRows("SELECT coalesce(sum(count), 0) FROM operators WHERE name = 'aten::erfinv' AND pid = "+f.pid,
		erfinvCalls(first, steps))
	if f.capture.FirstStep != int64(first) {
		f.run.t.Errorf("%s: the capture is from step %d, want %d", f.job, f.capture.FirstStep, first)
	}
}

func (f forked) wantPrinted(start string) {
	f.run.t.Helper()
	if !strings.HasPrefix(f.stdout, start) {
		f.run.t.Errorf("%s printed %q, want it to start with %q", f.job, f.stdout, start)
	}
}

func (f forked) wantStderr(want string) {
	f.run.t.Helper()
	if f.stderr != want {
		f.run.t.Errorf("%s wrote %q to standard error, want %q", f.job, f.stderr, want)
	}
}
