//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// reads gives the standard output of a command that should exit with code.
func reads(t *testing.T, code int, args ...string) string {
	t.Helper()
	return gpuprof(t, nil, args...).finish(code).stdout.String()
}

func readsJSON(t *testing.T, into any, args ...string) {
	t.Helper()
	if err := json.Unmarshal([]byte(reads(t, 0, args...)), into); err != nil {
		t.Fatal(err)
	}
}

func TestCheckAndDiffOnRealRuns(t *testing.T) {
	base := troubled(t, "none", 100).finish(0)
	same, slower := troubled(t, "none", 100, "--tokens-per-step", "4k"), troubled(t, "slower", 100)
	sideBySide(same, slower)
	base.report().wantFindings(t)
	same.wantSaid("k tokens/s")
	saved := filepath.Join(t.TempDir(), "base, saved.json")
	if err := os.WriteFile(saved, []byte(reads(t, 0, "report", base.runDir(), "--format", "json")), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, baseline := range []string{base.runDir(), saved} {
		t.Log(reads(t, 0, "check", "--baseline", baseline, same.runDir(), "--min", "tokens_per_s=50,000"))
		t.Log(reads(t, 1, "check", "--baseline", baseline, slower.runDir()))
	}
	reads(t, 0, "check", "--baseline", saved, "--baseline", same.runDir(), "--tolerance", "30%", slower.runDir())
	wantPhrases(t, reads(t, 3, "check", "--baseline", simulate(t).runDir(), same.runDir()), "simulated")
	wantPhrases(t, reads(t, 3, "check", "--min", "gpu.sm_active=40%", same.runDir()), "not measured")

	wantPhrases(t, reads(t, 0, "diff", saved, slower.runDir()), "and other by +", "command: was", "troubles.py slower")
	wantPhrases(t, reads(t, 0, "diff", saved, base.runDir()), "within the noise", "are the same")
}

func TestDiffNamesTheCallAndTheCardsFigure(t *testing.T) {
	var got struct {
		Explanation struct{ Phase, Call, GPU string }
	}
	readsJSON(t, &got, "diff", "--format", "json", simulate(t).runDir(), simulate(t, "--scenario", "throttled").runDir())
	if fmt.Sprint(got.Explanation) != "{gpu_wait cuStreamSynchronize gpu.sm_clock}" {
		t.Errorf("got %+v", got)
	}
}

func TestFleetPutsTheMostWastefulFirst(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	for dir, job := range map[string]struct{ user, busy string }{"a/one": {"u1", "healthy"}, "a/two": {"u1", "healthy"}, "b/three": {"u2", "low-work"}, "four": {"u3", "healthy"}} {
		dir = filepath.Join(root, dir)
		reads(t, 0, "demo", "-o", dir, "--scenario", job.busy, "--duration", "36s")
		output(t, shell(dir, fmt.Sprintf(`sed -i 's/"user": null/"user": "%s"/' manifest-*.json`, job.user)))
	}
	output(t, shell(root, "mkdir broken; echo { >broken/manifest-x.json"))
	var got struct {
		Groups []struct {
			Name, Finding string
			GPUHours      float64 `json:"gpu_hours"`
			WorkPct       float64 `json:"sm_active_pct"`
			Wasted        float64 `json:"wasted_gpu_hours"`
		}
		Skipped []string
	}
	readsJSON(t, &got, "report", "--by", "user", "--format", "json", root, filepath.Join(root, "four"))
	var rows []string
	for _, g := range got.Groups {
		rows = append(rows, fmt.Sprintf("%s %.3f %s", g.Name, g.GPUHours, g.Finding))
		if unused := g.GPUHours * (1 - g.WorkPct/100); g.Wasted < 0.999*unused || g.Wasted > 1.001*unused {
			t.Errorf("%+v", g)
		}
	}
	if strings.Join(rows, "; ") != "u2 0.040 low_work; u1 0.080 ; u3 0.040 " || len(got.Skipped) != 1 {
		t.Errorf("got %q, and left out %q", rows, got.Skipped)
	}
	wantPhrases(t, reads(t, 0, "report", "--by", "job", root), "SIMULATED", "three u2 0.0400", "Left out:")

	gpuprof(t, []string{"USER=u4", "SUDO_USER="}, "run", "-o", filepath.Join(root, "real"), "--probes", "off", "--", "true").finish(0)
	wantPhrases(t, reads(t, 0, "report", "--by", "user", root), "u4 1 - - - -", "four is simulated")
}

func TestExportGivesEachRankATrackWhoseSlicesNest(t *testing.T) {
	t.Parallel()
	run := simulate(t)
	var got struct {
		TraceEvents []struct {
			Ph, Name, Cat     string
			PID, TID, TS, Dur int
			Args              map[string]any
		}
	}
	readsJSON(t, &got, "export", "--steps", "95:105", run.runDir())
	counts, ends, totals := map[string]int{}, map[int]int{}, map[string]int{}
	for _, e := range got.TraceEvents {
		kind, _, _ := strings.Cut(e.Name, " ")
		if counts[e.Ph+" "+kind]++; e.Name == "process_name" {
			counts[strings.Fields(e.Args["name"].(string))[1]]++
		}
		if e.Ph == "X" {
			if e.TS < ends[e.TID] {
				t.Fatalf("%+v overlaps the slice before", e)
			}
			ends[e.TID], totals[e.Cat] = e.TS+e.Dur, totals[e.Cat]+e.Dur
		}
	}
	if counts["rank"] != 4 || counts["X step"] != 40 || counts["X eval"] != 32 || counts["X backward"] != 40 || counts["C busy"] < 8 || len(ends) != 8 {
		t.Errorf("got %v on %d threads", counts, len(ends))
	}
	if totals["phases"] < totals["steps"]*999/1000 || totals["phases"] > totals["steps"] {
		t.Errorf("the phases do not fill the steps: %v", totals)
	}
	file := filepath.Join(t.TempDir(), "trace.json")
	gpuprof(t, nil, "export", run.runDir(), "-o", file).finish(0).wantSaid("first 200 of")
	if data, _ := os.ReadFile(file); !json.Valid(data) {
		t.Error("the file is not JSON")
	}
	gpuprof(t, nil, "export", "--steps", "9000:", run.runDir()).finish(2).wantSaid("steps 0 to")
}

func TestCheckRefusesAFlagThatChecksNothing(t *testing.T) {
	t.Parallel()
	run, limits := simulate(t).runDir(), script(t, "../../../docs/examples/ci/limits.txt")
	for says, flags := range map[string][]string{
		"--limits is empty":       {"--limits", ""},
		"--baseline is empty":     {"--baseline="},
		"--tolerance is empty":    {"--tolerance", " "},
		"--min is empty":          {"--min", ""},
		"--list checks nothing":   {"--list"},
		"--limits takes one file": {"--limits", limits, "--limits=" + limits},
		"has no limit in it":      {"--limits", os.DevNull},
	} {
		args := append([]string{"check", run, "--max", "step.p50=1h"}, flags...)
		gpuprof(t, nil, args...).finish(exitUsage).wantSaid(says)
	}
	gpuprof(t, []string{"GPUPROF_LIMITS=" + limits}, "check", "--list", run).finish(0)
}

func TestAJobThatIsCancelledAndExitsZeroDoesNotPass(t *testing.T) {
	// The job's parent is gpuprof, which is whom a scheduler or a terminal would signal.
	const job = `import os, signal, subprocess, sys, time
def step():
    time.sleep(0.005)
def tell(name):
    subprocess.run(["sh", "-c", f"kill -{name} {os.getppid()}"], check=True)
for _ in range(30):
    step()
name, how = sys.argv[1:]
number = signal.Signals["SIG" + name]
signal.signal(number, signal.SIG_IGN if how == "ignored" else lambda *_: os._exit(0))
os.kill(os.getppid(), number) if how == "own" else tell(name)
time.sleep(0.3 if how == "ignored" else 60)`
	asEachUser(t, func(t *testing.T, sh func(script string, args ...string) *invocation) {
		for ending, code := range map[string]int{
			"TERM caught": 3, "INT caught": 3, "HUP caught": 3, "HUP ignored": 0, "USR1 caught": 0, "TERM own": 0,
		} {
			run := sh(`env --default-signal gpuprof run -o run --phase step=__main__:step -- "$1" -c "$2" $3`,
				python(t), job, ending).finish(0)
			verdict := reads(t, code, "check", "--max", "step.p50=1m", run.runDir())
			if name := "SIG" + strings.Fields(ending)[0]; code != 0 {
				wantPhrases(t, verdict, "stopped by "+name)
				run.wantSaid("Stopped by " + name + ", and exited 0")
			}
		}
	})
}

func TestACrashThatAScriptHidesDoesNotPass(t *testing.T) {
	asEachUser(t, func(t *testing.T, sh func(script string, args ...string) *invocation) {
		// The parent waits before it collects its child, or older kernels might not give the status.
		const hides = `import subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", sys.argv[1]], stdout=subprocess.PIPE)
child.stdout.read()
time.sleep(2)`
		const crashes = `import os, time, torch
w = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=0)
for _ in range(30):
    w.backward()
    optimizer.step()
    time.sleep(0.05)
os._exit(1)`
		run := sh(`gpuprof run -o run -- "$1" -c "$2" "$3"`, python(t), hides, crashes).finish(0)
		wantPhrases(t, reads(t, 3, "check", "--max", "step.p50=1m", run.runDir()), "exited 1")
	})
}
