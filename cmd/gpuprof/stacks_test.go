//go:build linux && cgo

package main

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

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

// below waits for a process under gpuprof whose command line starts so.
func (i *invocation) below(start string) (found int) {
	eventually(i.t, start, func() bool {
		for pid, command := range descendants(i.t, i.Process.Pid) {
			if strings.HasPrefix(command, start) {
				found = pid
			}
		}
		return found != 0
	})
	return found
}

func TestSharesAgreeWithPySpy(t *testing.T) {
	run := profiling(t, nil, "--phase", "step=__main__:step", "--", python(t), script(t, "shares.py"), "14")
	run.start()
	job, sampler := run.below(python(t)), run.below("gpuprof "+protocol.StacksCommand)
	eventually(t, "the sampler to have no capabilities", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", sampler))
		return strings.Contains(string(status), "CapPrm:\t0000000000000000") && strings.Contains(string(status), "NoNewPrivs:\t1")
	})
	raw := filepath.Join(run.Dir, "py-spy.txt")
	output(t, exec.Command(installed(t, "GPUPROF_TEST_RIVALS", "bin/py-spy"),
		"record", "--pid", fmt.Sprint(job), "--idle", "--rate", "200", "--duration", "11", "--format", "raw", "--output", raw))
	run.wait(0)

	ours, theirs, total := sharesOf(run.report()), map[string]float64{}, 0.0
	text, _ := os.ReadFile(raw)
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		count, _ := strconv.ParseFloat(words[len(words)-1], 64)
		total += count
		for _, function := range []string{"compute", "encode", "rest"} {
			if strings.Contains(line, ";"+function+" (shares.py") {
				theirs[function] += count
			}
		}
	}
	for _, function := range []string{"compute", "encode", "rest"} {
		share := 100 * theirs[function] / total
		t.Logf("%s: %.1f%%, and %.1f%% by py-spy", function, ours[function], share)
		if !(math.Abs(ours[function]-share) <= 5) {
			t.Fail()
		}
	}
}

func TestEveryPythonIsSampledAsNobodyOnTheThreadThatSteps(t *testing.T) {
	installed(t, "GPUPROF_TEST_PYTHONS", "")
	for _, prefix := range filepath.SplitList(os.Getenv("GPUPROF_TEST_PYTHONS")) {
		t.Run(filepath.Base(prefix), func(t *testing.T) {
			t.Parallel()
			needRoot(t)
			run := gpuprof(t, nil, "run", "-o", "run", "--phase", "step=__main__:step", "--",
				filepath.Join(prefix, "bin/python"), script(t, "shares.py"), "3", "thread").unprivileged().finish(0)
			run.wantRows(`SELECT functions[-1], median(running::INT), median(holds_gil::INT) FROM stacks, range(count)
				WHERE step IS NOT NULL AND functions[-1] IN ('compute', 'rest') GROUP BY ALL ORDER BY ALL`, "compute,1.0,1.0", "rest,0.0,0.0")
			run.wantRows("SELECT count(*) FILTER (step IS NOT NULL AND functions[1] != '_bootstrap'), count(*) FILTER (stacks::TEXT LIKE '%hunter2%') FROM stacks", "0,0")
		})
	}
}

func TestSystemsStacksInAContainerAndWithNoSteps(t *testing.T) {
	prefix, inner := apptainer(t)
	needRoot(t)
	contained := gpuprof(t, nil, slices.Concat([]string{"run", "-o", "run", "--"}, prefix, []string{inner, "/scripts/shares.py", "2"})...).unprivileged()
	threaded := profiling(t, nil, slices.Concat([]string{"--phase", "step=__main__:step", "--"}, bubblewrap(t),
		[]string{installed(t, "GPUPROF_TEST_OLDEST_TORCH", "bin/python"), script(t, "shares.py"), "3", "thread"})...)
	sideBySide(contained, threaded)
	contained.wantSaid("rest, shares.py:", "outside")
	threaded.wantRows("SELECT median(running::INT) FROM stacks, range(count) WHERE step IS NOT NULL AND functions[-1] = 'compute'", "1.0")
}

func TestStacksThatAreOffOrClosedSaySo(t *testing.T) {
	t.Parallel()
	const closed = "import ctypes, os, time; ctypes.CDLL(None).prctl(4, 0); os.fork() and os.wait(); time.sleep(2.5)"
	needRoot(t)
	off := gpuprof(t, nil, "run", "-o", "run", "--stacks", "off", "--", python(t), script(t, "shares.py"), "1")
	refused := gpuprof(t, nil, "run", "-o", "run", "--", python(t), "-c", closed).unprivileged()
	sideBySide(off, refused)
	off.wantSaid("stacks = off")
	off.wantRows("SELECT count(*) FROM stacks", "0")
	gpuprof(t, nil, "export", "--format", "pprof", off.runDir()).finish(exitUsage).wantSaid("has no Python stacks")
	gpuprof(t, nil, "stacks", off.runDir()).finish(exitUsage).wantSaid("nothing is being recorded")
	refused.wantSaid("Python stacks: it is another user's, or has closed its memory to its own")
	gpuprof(t, nil, "run", "--stacks", "no", "--", "true").finish(exitNotStarted).wantSaid("give on or off")
	gpuprof(t, nil, "run", "--range", "a.py:f", "--", "true").finish(exitNotStarted).wantSaid("give MODULE:FUNCTION")
	sleeper := startJob(t, exec.Command("sleep", "60"))
	gpuprof(t, nil, "stacks", "--pid", fmt.Sprint(sleeper)).finish(exitUsage).wantSaid("nor any below it runs Python")
}
