//go:build linux && cgo

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

type demoReport struct {
	Complete, Simulated bool
	Steps               struct {
		Count, Warmup int
		Duration      distribution
		Phases        map[string]*distribution
	}
	GPUs []struct {
		BusyPct     float64 `json:"busy_pct"`
		SMActivePct float64 `json:"sm_active_pct"`
		PowerW      float64 `json:"power_w"`
	}
	Unmeasured []any
}

func simulate(t *testing.T, flags ...string) *invocation {
	t.Helper()
	i := gpuprof(t, nil, append([]string{"demo", "-o", "run"}, flags...)...)
	i.start()
	i.wait(0)
	return i
}

func (i *invocation) demoReport() (report demoReport) {
	i.t.Helper()
	decode(i.t, exec.Command(binary, "report", "--format", "json", i.runDir()), &report)
	return report
}

// symptoms names what is amiss in a report.
func (r demoReport) symptoms() (found []string) {
	var idle, hollow, cool, full int
	for _, card := range r.GPUs {
		switch {
		case card.BusyPct < 60:
			idle++
		case card.BusyPct > 92 && card.SMActivePct < 60:
			hollow++
		case card.BusyPct > 92 && card.SMActivePct > 65 && card.PowerW < 400:
			cool++
		case card.BusyPct > 92 && card.BusyPct < 98 && card.SMActivePct > 65 && card.SMActivePct < 75:
			full++
		}
	}
	for name, shows := range map[string]bool{
		"waits for data":                    r.Steps.Phases["data"].MeanNS > 0.05*r.Steps.Duration.MeanNS,
		"slow steps":                        r.Steps.Duration.P50NS > 150e6,
		"all cards work":                    full == 4,
		"all cards idle":                    idle == 4,
		"all cards busy with little work":   hollow == 4,
		"three cards wait for an idle one":  hollow == 3 && idle == 1,
		"three cards wait for a slowed one": hollow == 3 && cool == 1,
	} {
		if shows {
			found = append(found, name)
		}
	}
	slices.Sort(found)
	return found
}

func TestDemoScenariosShowTheirSymptomsAndNoOthers(t *testing.T) {
	t.Parallel()
	for scenario, want := range map[string][]string{
		"healthy":     {"all cards work"},
		"input-bound": {"all cards idle", "slow steps", "waits for data"},
		"straggler":   {"slow steps", "three cards wait for an idle one"},
		"throttled":   {"slow steps", "three cards wait for a slowed one"},
		"low-work":    {"all cards busy with little work"},
	} {
		for _, seed := range []string{"1", "2", "3"} {
			r := simulate(t, "--scenario", scenario, "--seed", seed).demoReport()
			if got := r.symptoms(); !slices.Equal(got, want) || !r.Complete || !r.Simulated || r.Steps.Warmup != 2 || len(r.Unmeasured) > 0 {
				t.Errorf("%s with seed %s shows %q, want %q: %+v", scenario, seed, got, want, r)
			}
		}
	}
}

func TestDemoScenariosGetTheirFindingsAndNoOthers(t *testing.T) {
	t.Parallel()
	for scenario, want := range map[string][]string{
		"healthy": nil, "input-bound": {"input_bound data"}, "low-work": {"low_work"},
		"straggler": {"straggler 2 backward"}, "throttled": {"throttled 2", "straggler 2 gpu_wait"},
	} {
		simulate(t, "--scenario", scenario).report().wantFindings(t, want...)
	}
}

func TestDemoStragglerIsTheRankThatDoesNotWait(t *testing.T) {
	t.Parallel()
	run := simulate(t, "--scenario", "straggler")
	run.wantPhasesToAddUp()
	run.wantRows(`SELECT rank, round(median(gpu_wait_ns / duration_ns)) FROM steps WHERE kind = 'train' GROUP BY rank ORDER BY rank`, "0,1.0", "1,1.0", "2,0.0", "3,1.0")
}

func TestDemoRunsWithoutCgoOrPrivilege(t *testing.T) {
	t.Parallel()
	portable := filepath.Join(filepath.Dir(binary), "portable")
	build := exec.Command("go", "build", "-o", portable, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output(t, build)
	run := gpuprof(t, []string{"GPUPROF_SCENARIO=low-work", "GPUPROF_DURATION=10s", "GPUPROF_SEED=5"}, "demo")
	if run.Path = portable; os.Geteuid() == 0 {
		run.asNobody()
	}
	run.start()
	run.wait(0)

	dirs, _ := filepath.Glob(filepath.Join(run.Dir, "gpuprof-simulated-low-work-*"))
	if len(dirs) != 1 {
		t.Fatalf("it wrote %q", dirs)
	}
	run.wantSaid(filepath.Base(dirs[0]))
	printed := run.stdout.String()
	saved, _ := os.ReadFile(filepath.Join(dirs[0], "report.txt"))
	if read := output(t, exec.Command(portable, "report", dirs[0])); printed != string(saved) || printed != string(read) {
		t.Errorf("it printed\n%s\nsaved\n%s\nand then reported\n%s", printed, saved, read)
	}
	if again := simulate(t, "--scenario", "low-work", "--duration", "10s", "--seed", "5"); again.stdout.String() != printed || !strings.Contains(printed, "SIMULATED") {
		t.Errorf("it printed\n%s\nand with the same seed\n%s", printed, &again.stdout)
	}
}

func TestLiveDemoIsReadableMeanwhileAndEndsOnCtrlC(t *testing.T) {
	t.Parallel()
	run := gpuprof(t, nil, "demo", "-o", "run", "--live", "--duration", "1h")
	run.start()
	t.Cleanup(func() { _ = run.Process.Kill() })
	var during demoReport
	eventually(t, "steps", func() bool {
		text, _ := exec.Command(binary, "report", "--format", "json", run.runDir()).Output()
		return json.Unmarshal(text, &during) == nil && during.Steps.Count > 0
	})
	if during.Complete || !during.Simulated {
		t.Errorf("while it ran, the report was %+v", during)
	}
	if err := run.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	run.wait(0)
	if after := run.demoReport(); !after.Complete || after.Steps.Count < during.Steps.Count || !strings.Contains(run.stdout.String(), "Exited 0") {
		t.Errorf("it printed\n%s\nand left %+v", &run.stdout, after)
	}
}

func TestDemoRefusesBadInputAndKeepsApartFromRealRuns(t *testing.T) {
	t.Parallel()
	used := simulate(t, "--duration", "5s")
	measured := gpuprof(t, nil, "run", "-o", "real", "--probes", "off", "--", "true")
	measured.Dir = used.Dir
	measured.start()
	measured.wait(0)
	id, _ := os.ReadFile(filepath.Join(used.runDir(), "run-id"))
	before := snapshot(t, used.Dir)

	for _, c := range []struct {
		args  string
		code  int
		cause string
	}{
		{"demo -o real", 2, "another run"},
		{"demo -o run --live", 2, "a simulated run"},
		{"run -o run --run-id " + string(id) + " -- true", 125, "a simulated run"},
		{"report real run", 2, "one run at a time"},
		{"demo -o real/run-id/below", 2, "not a directory"},
		{"demo --scenario slow", 2, "input-bound"},
		{"demo straggler", 2, "--scenario"},
		{"demo --duration 30", 2, "unit"},
		{"demo --duration 1s", 2, "from 5s"},
		{"demo --duration 25h", 2, "to 24h"},
		{"demo --seed -1", 2, "whole number"},
		{"demo --colour", 2, "colour"},
	} {
		bad := gpuprof(t, nil, strings.Fields(c.args)...)
		bad.Dir = used.Dir
		bad.start()
		bad.wait(c.code)
		if line := bad.stderr.String(); strings.Count(line, "\n") != 1 || !strings.Contains(line, c.cause) || !strings.Contains(line, "; ") || bad.stdout.Len() > 0 {
			t.Errorf("%s printed %q and %q, want one line with %q and a remedy", c.args, &bad.stdout, line, c.cause)
		}
		if snapshot(t, used.Dir) != before {
			t.Fatalf("%s changed the directory", c.args)
		}
	}
}

func TestDemoStopsOnAFullDisk(t *testing.T) {
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=128k"); err != nil {
		tracertest.Skip(t, "cannot mount a tmpfs: %v", err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	run := gpuprof(t, nil, "demo", "-o", disk)
	run.start()
	run.wait(2)
	run.wantSaid("no space left on device")
	if printed := run.stdout.String(); !strings.Contains(printed, "incomplete") || strings.Contains(run.stderr.String(), "saved") {
		t.Errorf("it printed\n%s%s", printed, &run.stderr)
	}
}
