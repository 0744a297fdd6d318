//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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

// timedJob records 100 steps of so many microseconds. Its marks say when each step ended, so no load can stretch one.
func timedJob(t *testing.T, stepUS int, flags ...string) *invocation {
	const job = `start=$(date +%s%N)
		for n in $(seq 0 100); do echo "$((start + n * $0 * 1000)) $$ step"; done >"$GPUPROF_MARKS"
		sleep 1.2`
	args := slices.Concat([]string{"run", "-o", "run", "--probes", "python"}, flags)
	return gpuprof(t, nil, append(args, "--", "sh", "-c", job, fmt.Sprint(stepUS))...).finish(0)
}

func TestCheckAndDiffOnRecordedRuns(t *testing.T) {
	t.Parallel()
	base, slower := timedJob(t, 10_000), timedJob(t, 11_500)
	same := timedJob(t, 10_000, "--tokens-per-step", "4k")
	same.wantSaid("400k tokens/s")
	saved := filepath.Join(t.TempDir(), "base, saved.json")
	if err := os.WriteFile(saved, []byte(reads(t, 0, "report", base.runDir(), "--format", "json")), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, baseline := range []string{base.runDir(), saved} {
		t.Log(reads(t, 0, "check", "--baseline", baseline, same.runDir(), "--min", "tokens_per_s=50,000"))
		t.Log(reads(t, 1, "check", "--baseline", baseline, slower.runDir()))
	}
	reads(t, 0, "check", "--baseline", saved, "--baseline", same.runDir(), "--tolerance", "30%", slower.runDir())
	wantPhrases(t, reads(t, 3, "check", "--baseline", simulate(t, "--duration", "20s").runDir(), same.runDir()), "simulated")
	wantPhrases(t, reads(t, 3, "check", "--min", "gpu.sm_active=40%", same.runDir()), "not measured")

	wantPhrases(t, reads(t, 0, "diff", saved, slower.runDir()), "and other by +", "command: was", "11500")
	wantPhrases(t, reads(t, 0, "diff", saved, base.runDir()), "within the noise", "are the same")
}

func TestCheckRefusesAFlagThatChecksNothing(t *testing.T) {
	t.Parallel()
	run, limits := simulate(t, "--duration", "5s").runDir(), script(t, "../../../docs/examples/ci/limits.txt")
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
	t.Parallel()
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
	t.Parallel()
	asEachUser(t, func(t *testing.T, sh func(script string, args ...string) *invocation) {
		// The parent collects its child only once the death is on record, or older kernels might not give the status.
		const hides = `import glob, json, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", sys.argv[1]], stdout=subprocess.PIPE)
child.stdout.read()
for _ in range(600):
    if any(json.load(open(path)).get("deaths") for path in glob.glob("run/manifest-*.json")):
        break
    time.sleep(0.1)`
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

func TestARecordedRunIsAddedUpUnderItsUserAndApartFromSimulatedOnes(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	reads(t, 0, "demo", "-o", filepath.Join(root, "made up"), "--duration", "5s")
	gpuprof(t, []string{"USER=ada", "SUDO_USER="}, "run", "-o", filepath.Join(root, "real"), "--probes", "off", "--", "true").finish(0)
	wantPhrases(t, reads(t, 0, "report", "--by", "user", root), "ada 1 - - - -", "made up is simulated")
}

func TestExportWritesAFileAndSaysWhatItLeftOut(t *testing.T) {
	t.Parallel()
	run := simulate(t, "--duration", "36s")
	file := filepath.Join(t.TempDir(), "trace.json")
	gpuprof(t, nil, "export", run.runDir(), "-o", file).finish(0).wantSaid("first 200 of")
	if data, _ := os.ReadFile(file); !json.Valid(data) {
		t.Error("the file is not JSON")
	}
	gpuprof(t, nil, "export", "--steps", "9000:", run.runDir()).finish(2).wantSaid("steps 0 to")
}
