//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/cases"
	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
)

func sharesOf(report jsonReport) map[string]float64 {
	shares := map[string]float64{}
	for _, h := range report.Hotspots {
		if h.Phase != "startup" && h.Phase != "warmup" && h.Phase != "outside" {
			shares[h.Function] += h.SharePct
		}
	}
	return shares
}

func TestSharesAgreeWithTheJobsOwnClock(t *testing.T) {
	t.Parallel()
	run := profiling(t, nil, "--phase", "step=__main__:step", "--", python(t), script(t, "shares.py"), "40")
	run.start()
	sampler := run.child("gpuprof " + protocol.StacksCommand)
	eventually(t, "the sampler to have no capabilities", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", sampler))
		return strings.Contains(string(status), "CapPrm:\t0000000000000000") && strings.Contains(string(status), "NoNewPrivs:\t1")
	})
	run.wait(0)

	var own map[string]float64
	if err := json.Unmarshal(run.stdout.Bytes(), &own); err != nil || len(own) != 3 {
		t.Fatalf("the job printed %q: %v", &run.stdout, err)
	}
	sampled := sharesOf(run.report())
	for function, share := range own {
		if math.Abs(sampled[function]-share) > 5 {
			t.Errorf("%s has %.1f%%, and the job timed it at %.1f%%", function, sampled[function], share)
		}
	}
}

func TestSamplesKnowOfTheCollectorAndOfSlowSteps(t *testing.T) {
	t.Parallel()
	liveCase(t, "garbage", cases.User).finish(0).
		wantRows("SELECT bool_or(in_gc) FROM stacks WHERE functions[-1] = 'tidy'", "true")
	liveCase(t, "occasional-summary", cases.User).finish(0).
		wantRows("SELECT bool_or(slow) FROM stacks WHERE list_contains(functions, 'write_summary')", "true")
}

func TestEveryPythonIsSampledAsNobodyOnTheThreadThatSteps(t *testing.T) {
	t.Parallel()
	installed(t, "GPUPROF_TEST_PYTHONS", "")
	for _, prefix := range filepath.SplitList(os.Getenv("GPUPROF_TEST_PYTHONS")) {
		t.Run(filepath.Base(prefix), func(t *testing.T) {
			t.Parallel()
			needRoot(t)
			run := gpuprof(t, nil, "run", "-o", "run", "--phase", "step=__main__:step", "--",
				filepath.Join(prefix, "bin/python"), script(t, "shares.py"), "10", "thread").unprivileged().finish(0)
			run.wantRows(`SELECT functions[-1], median(running::INT), median(holds_gil::INT) FROM stacks, range(count)
				WHERE step IS NOT NULL AND functions[-1] IN ('compute', 'rest') GROUP BY ALL ORDER BY ALL`, "compute,1.0,1.0", "rest,0.0,0.0")
			run.wantRows("SELECT count(*) FILTER (step IS NOT NULL AND functions[1] != '_bootstrap'), count(*) FILTER (stacks::TEXT LIKE '%hunter2%') FROM stacks", "0,0")
		})
	}
}

func TestSystemsStacksInAContainerAndWithNoSteps(t *testing.T) {
	t.Parallel()
	prefix, inner := apptainer(t)
	needRoot(t)
	contained := gpuprof(t, nil, slices.Concat([]string{"run", "-o", "run", "--"}, prefix, []string{inner, "/scripts/shares.py", "8"})...).unprivileged()
	threaded := profiling(t, nil, slices.Concat([]string{"--phase", "step=__main__:step", "--"}, bubblewrap(t),
		[]string{installed(t, "GPUPROF_TEST_OLDEST_TORCH", "bin/python"), script(t, "shares.py"), "10", "thread"})...)
	sideBySide(contained, threaded)
	contained.wantSaid("rest, shares.py:", "outside")
	threaded.wantRows("SELECT median(running::INT) FROM stacks, range(count) WHERE step IS NOT NULL AND functions[-1] = 'compute'", "1.0")
}

func TestStacksThatAreOffOrClosedSaySo(t *testing.T) {
	t.Parallel()
	const closed = `import ctypes, glob, json, os, time
ctypes.CDLL(None).prctl(4, 0)
os.fork() and os.wait()
for _ in range(300):
    reasons = [json.load(open(path))["unmeasured"] for path in glob.glob("run/manifest-*.json")]
    if "closed its memory" in str(reasons): break
    time.sleep(0.3)`
	needRoot(t)
	off := gpuprof(t, nil, "run", "-o", "run", "--stacks", "off", "--", python(t), script(t, "shares.py"), "3")
	refused := gpuprof(t, nil, "run", "-o", "run", "--", python(t), "-c", closed).unprivileged()
	sideBySide(off, refused)
	off.wantSaid("stacks = off")
	off.wantRows("SELECT count(*) FROM stacks", "0")
	gpuprof(t, nil, "export", "--format", "pprof", off.runDir()).finish(exitUsage).wantSaid("has no Python stacks")
	gpuprof(t, nil, "stacks", off.runDir()).finish(exitUsage).wantSaid("nothing is being recorded")
	refused.wantSaid("Python stacks: it is another user's, or has closed its memory to its own")
	gpuprof(t, nil, "run", "--stacks", "no", "--", "true").finish(exitNotStarted).wantSaid("give on or off")
	gpuprof(t, nil, "run", "--range", "a.py:f", "--", "true").finish(exitNotStarted).wantSaid("give MODULE:FUNCTION")
	sleeper := startJob(t, exec.Command("sleep", "3600"))
	gpuprof(t, nil, "stacks", "--pid", fmt.Sprint(sleeper)).finish(exitUsage).wantSaid("nor any below it runs Python")
}
