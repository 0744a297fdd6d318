//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/cases"
	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// These hold medians to the simulated card's own times, which the machine's load does not change.
// The findings are tested by replays of the same jobs.

// deviceStep has a step's "duration" and phases on the GPU's clock, in nanoseconds.
type deviceStep = map[string]float64

// wantWithin2Pct holds a process's training steps to the truth, by the median error of each figure.
// It allows 2% of a step, and a figure that the truth lacks must be zero.
func (i *invocation) wantWithin2Pct(job, pid string, truth []deviceStep) {
	i.t.Helper()
	rows := slices.DeleteFunc(cases.Open(i.t, i.runDir()).Rows.Steps, func(row trace.Step) bool {
		return fmt.Sprint(row.PID) != pid || row.Kind != trace.Train
	})
	if len(rows) != len(truth) {
		i.t.Fatalf("%s has %d steps, want %d", job, len(rows), len(truth))
	}
	errorsPct := map[string][]float64{}
	for _, row := range rows {
		if row.DeviceDurationNS == nil {
			i.t.Fatalf("step %d of %s has no time on the GPU's clock", row.Step, job)
		}
		want := truth[row.Step]
		for _, figure := range append(row.DevicePhases(), trace.Phase{Name: "duration", NS: row.DeviceDurationNS}) {
			// A loaded machine makes events dearer, so that not every step is sampled.
			if row.DeviceOtherNS != nil || figure.Name == "duration" {
				off := math.Abs(float64(ptr.Deref(figure.NS, 0)) - want[figure.Name])
				errorsPct[figure.Name] = append(errorsPct[figure.Name], 100*off/want["duration"])
			}
		}
	}
	if sampled := len(errorsPct["other"]); sampled < 3 {
		i.t.Fatalf("%s has %d sampled steps", job, sampled)
	}
	for figure, all := range errorsPct {
		if off := median.Of(all); off > 2 {
			i.t.Errorf("%s: %s is off by %.2f%% of a step", job, figure, off)
		} else if off > 0 {
			i.t.Logf("%s: %s is within %.2f%% of a step", job, figure, off)
		}
	}
}

// wantAsOnTheTimeline checks each process that ran under truth.py, and gives how many did.
func (i *invocation) wantAsOnTheTimeline() int {
	paths, _ := filepath.Glob(filepath.Join(i.Dir, "truth-*.json"))
	for _, path := range paths {
		var truth []deviceStep
		text, _ := os.ReadFile(path)
		if err := json.Unmarshal(text, &truth); err != nil {
			i.t.Fatal(err)
		}
		pid := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(path), "truth-"), ".json")
		i.wantWithin2Pct("pid "+pid, pid, truth)
	}
	i.wantPhasesToAddUp()
	return len(paths)
}

func (i *invocation) wantFrameworkToHaveTrained(processes int, isSharded bool) {
	i.t.Helper()
	i.wantRows("SELECT count(*), count(backward_ns) FROM steps WHERE kind = 'train' GROUP BY pid",
		slices.Repeat([]string{"15,15"}, processes)...)
	ran := fmt.Sprint(namesOfWork(i, i.query("SELECT min(pid) FROM steps")))
	if !strings.Contains(ran, "gemm") || strings.Contains(ran, "ReduceScatter") != isSharded {
		i.t.Errorf("the card ran %s", ran)
	}
}

func TestStepsAgreeWithTheCardsTimeline(t *testing.T) {
	t.Parallel()
	truth, gpu := reachableJob(t, "../gpucheck/truth.py"), reachableJob(t, "gpu.py")
	healthy := []string{script(t, "each.py"), truth}
	for _, name := range []string{
		"logs-each-step", "plain-to-device", "hidden-loading", "logs-every-tenth", "never-waits", "whole-step-graph",
	} {
		healthy = append(healthy, "timeline "+gpu+" "+name+" 15")
	}
	framework := func(name string) []string {
		return []string{truth, "timeline", script(t, "card_frameworks.py"), name, "15"}
	}
	for name, test := range map[string]struct {
		cards, processes int
		job              []string
	}{
		"healthy":   {1, 6, healthy},
		"DDP":       {2, 2, []string{truth, "timeline", gpu, "ranks-healthy", "15"}},
		"slow link": {2, 2, []string{truth, "timeline", gpu, "slow-link", "15"}},
		"FSDP2":     {2, 2, framework("fsdp2")},
		"Lightning": {1, 1, framework("lightning")},
		"Trainer":   {1, 1, framework("trainer")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onCardsAsEachUser(t, test.cards, nil, test.job, func(t *testing.T, run *invocation) {
				if checked := run.wantAsOnTheTimeline(); checked != test.processes {
					t.Errorf("%d processes left their truth, want %d", checked, test.processes)
				}
				run.wantSaid("Times are on the GPU's clock")
				if slices.Contains(test.job, script(t, "card_frameworks.py")) {
					run.wantFrameworkToHaveTrained(test.processes, name == "FSDP2")
				}
			})
		})
	}
}

// planted reads "forward=10 backward=20", in milliseconds, as the steps of a loop of card_clock.py.
func planted(phases string) []deviceStep {
	step := deviceStep{}
	for word := range strings.FieldsSeq(phases) {
		name, value, _ := strings.Cut(word, "=")
		ms, _ := strconv.ParseFloat(value, 64)
		step[name], step["duration"] = ms*1e6, step["duration"]+ms*1e6
	}
	return slices.Repeat([]deviceStep{step}, 24)
}

func TestRealLoopsOnTheGPUsClock(t *testing.T) {
	t.Parallel()
	const usual = "forward=10 backward=20"
	loops := map[string]string{
		"accumulation": "forward=30 backward=60", "scaler": usual, "with_no_optimizer": usual,
		"on_a_side_stream": usual, "prefetches_on_a_side_stream": usual, "on_a_thread": usual,
		"forked_workers": usual, "on_the_second_card": usual, "on_two_cards": usual, "evaluates_and_saves": usual,
		"graph_of_the_passes": "graph=30", "graphed_callable": "graph=30", "fetches_between_the_passes": usual,
	}
	jobs := append(slices.Sorted(maps.Keys(loops)), "in_a_forked_child", "short_steps", "behind_a_backlog")
	command := []string{"run", "-o", "run", "--", cardPython(t), script(t, "each.py"), script(t, "card_clock.py")}
	inEachWay(t, []string{cases.User, cases.Root}, func(t *testing.T, way string) {
		needRoot(t)
		run := gpuprof(t, nil, slices.Concat(command, jobs)...).onCard(2)
		if way == cases.User {
			run.unprivileged()
		}
		each := run.finish(0).forks(jobs)
		for loop, phases := range loops {
			run.wantWithin2Pct(loop, each[loop].pid, planted(phases))
		}
		run.wantPhasesToAddUp()
		run.wantRows(`SELECT count(device_duration_ns), max(device_duration_ns) < 2e9 FROM steps
			WHERE step > 0 AND pid = `+each["behind_a_backlog"].pid, "23,true")
		// The child ends without running its exit handlers, so its last step is never read.
		run.wantRows(fmt.Sprintf(`SELECT count(*), count(device_duration_ns) >= 22 FROM steps
			WHERE pid NOT IN (%s)`, strings.Join(strings.Fields(run.stdout.String()), ",")), "24,true")
		run.wantRows(`SELECT count(device_duration_ns), count(device_other_ns) BETWEEN 4 AND 1000 FROM steps
			WHERE pid = `+each["short_steps"].pid, "2000,true")
	})
}

func TestNamedRangesOnTheGPUsClock(t *testing.T) {
	t.Parallel()
	flags, job := []string{"--range", "__main__:augment"}, []string{script(t, "card_clock.py"), "ranges"}
	onCardsAsEachUser(t, 1, flags, job, func(t *testing.T, run *invocation) {
		run.wantWithin2Pct("ranges", run.query("SELECT min(pid) FROM steps"), planted("forward=10 backward=20 other=10"))
		run.wantRows(`SELECT name, (median(device_duration_ns) / 1e6)::INT FROM spans WHERE kind = 'range'
			GROUP BY ALL ORDER BY 2`, "__main__:augment,2", "metrics,3", "ema,5")
	})
}

func TestTheGPUsClockLeavesAJobAsItIsBare(t *testing.T) {
	t.Parallel()
	printed := map[string]string{
		"captures_on_another_thread": "captures {0}",
		"captures_between_steps":     "captured",
		"compiled":                   "'unique_graphs': 2",
		"fails":                      "10 CUDA error: device-side assert triggered",
		"hangs":                      "still busy: True",
	}
	jobs := slices.Sorted(maps.Keys(printed))
	command := append([]string{cardPython(t), script(t, "each.py"), script(t, "card_clock.py")}, jobs...)
	wrapped := hooked(t, nil, append([]string{"--"}, command...)...).onCard(1)
	bare := gpuprof(t, nil)
	bare.Args = command
	sideBySide(wrapped, bare.onCard(1))
	each, barePIDs := wrapped.forks(jobs), strings.Fields(bare.stdout.String())
	for n, job := range jobs {
		stdout, _ := os.ReadFile(filepath.Join(bare.Dir, barePIDs[n]+".stdout"))
		stderr, _ := os.ReadFile(filepath.Join(bare.Dir, barePIDs[n]+".stderr"))
		got := each[job]
		if got.stdout != string(stdout) || !strings.Contains(got.stdout, printed[job]) {
			t.Errorf("%s printed %q, and bare %q; want %q", job, got.stdout, stdout, printed[job])
		}
		// A warning has its time in it.
		if strings.Count(got.stderr, "\n") != strings.Count(string(stderr), "\n") {
			t.Errorf("%s wrote %q to standard error, and bare %q", job, got.stderr, stderr)
		}
		wrapped.wantRows("SELECT count(device_duration_ns) > 0 FROM steps WHERE pid = "+got.pid, "true")
		if got, want := namesOfWork(wrapped, got.pid), namesOfWork(bare, barePIDs[n]); !slices.Equal(got, want) {
			t.Errorf("%s gave the card %d pieces of work, which are not the %d of a bare run", job, len(got), len(want))
		}
	}
}

func namesOfWork(run *invocation, pid string) (names []string) {
	number, _ := strconv.Atoi(pid)
	for _, work := range run.timeline(number) {
		names = append(names, work.name)
	}
	return names
}

func TestWithNoEventsTheReportSaysThatItIsOnTheHostsClock(t *testing.T) {
	t.Parallel()
	for flag, why := range map[string]string{"--device-timing=off": "--device-timing is off", "--probes=ebpf": "hook"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			needRoot(t)
			run := gpuprof(t, nil, "run", "-o", "run", flag, "--", cardPython(t), script(t, "card_clock.py"), "plain")
			run.onCard(1).finish(0)
			run.wantRows("SELECT count(*), count(device_duration_ns), count(gpu_lag_ns) FROM steps", "24,0,0")
			text := string(output(t, exec.Command(binary, "report", run.runDir())))
			first := strings.Join(strings.Fields(strings.Join(strings.Split(text, "\n")[:5], " ")), " ")
			if !strings.Contains(first, "Times are on the host's clock") || !strings.Contains(first, why) {
				t.Errorf("the report begins %q", first)
			}
		})
	}
}

func TestAJAXLoopThatNeverReadsAResultHasItsTrueStepTimes(t *testing.T) {
	t.Parallel()
	jax := installed(t, "GPUPROF_TEST_JAX", "bin/python")
	run := hooked(t, nil, "--", jax, script(t, "jax_ahead.py"), "768", "30").finish(0)
	var stepNS, dispatchNS float64
	if _, err := fmt.Sscan(run.stdout.String(), &stepNS, &dispatchNS); err != nil || dispatchNS > stepNS/2 {
		t.Fatalf("the loop did not run ahead: it printed %q", &run.stdout)
	}
	// The job's own figure is a mean over steps whose length the machine's load changes.
	got, _ := strconv.ParseFloat(run.query("SELECT sum(device_duration_ns) FROM steps"), 64)
	if whole := 30 * stepNS; got < 0.5*whole || got > 1.1*whole || run.report().Steps.Basis != "device" {
		t.Errorf("the steps took %.0f ms on the device, and the job says %.0f", got/1e6, whole/1e6)
	}
}
