//go:build linux && cgo

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func simulate(t *testing.T, flags ...string) *invocation {
	t.Helper()
	return gpuprof(t, nil, append([]string{"demo", "-o", "run"}, flags...)...).finish(0)
}

func TestDemoStragglerIsTheRankThatDoesNotWait(t *testing.T) {
	t.Parallel()
	run := simulate(t, "--scenario", "straggler", "--duration", "20s")
	run.wantPhasesToAddUp()
	run.wantRows(`SELECT rank, round(median(gpu_wait_ns / duration_ns)) FROM steps WHERE kind = 'train' GROUP BY rank ORDER BY rank`, "0,1.0", "1,1.0", "2,0.0", "3,1.0")
	// The others' cards wait for half of each step, and rank 2's never does.
	run.wantRows(`SELECT rank, round(median(device_comm_ns / device_duration_ns), 1) FROM steps
		WHERE kind = 'train' GROUP BY rank ORDER BY rank`, "0,0.5", "1,0.5", "2,0.0", "3,0.5")
	printed := run.stdout.String()
	wantPhrases(t, printed, "Times are on the GPU's clock.", "host mean")
	if strings.Contains(printed, "host's clock") {
		t.Errorf("it printed\n%s", printed)
	}
}

func TestDemoRunsWithoutPrivilege(t *testing.T) {
	t.Parallel()
	wantDemoToRepeat(t, binary)
}

func TestSystemsDemoRunsWithoutCgo(t *testing.T) {
	t.Parallel()
	portable := filepath.Join(filepath.Dir(binary), "portable")
	build := exec.Command("go", "build", "-o", portable, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output(t, build)
	wantDemoToRepeat(t, portable)
}

// wantDemoToRepeat wants one seed to give one report: printed, saved, read back, and from the usual build.
func wantDemoToRepeat(t *testing.T, program string) {
	run := gpuprof(t, []string{"GPUPROF_SCENARIO=low-work", "GPUPROF_DURATION=10s", "GPUPROF_SEED=5"}, "demo")
	if run.Path = program; os.Geteuid() == 0 {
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
	if read := output(t, exec.Command(program, "report", dirs[0])); printed != string(saved) || printed != string(read) {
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
	var during struct {
		Complete, Simulated bool
		Steps               struct{ Count int }
	}
	eventually(t, "steps", func() bool {
		time.Sleep(viewEvery)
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
	if after := run.report(); !after.Complete || after.Steps.Count < during.Steps.Count || !strings.Contains(run.stdout.String(), "Exited 0") {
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
	t.Parallel()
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
