//go:build linux && cgo

package main

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/cases"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// The verdicts on these cases are tested by replays, in cmd/internal/dev/cases. A replay runs neither the hook nor
// the probes, so some cases also run live here, and are held only to what load cannot change.

const casesDir = "../internal/dev/cases"

// liveCase prepares one of the cases, with more of gpuprof's flags.
func liveCase(t *testing.T, name, way string, flags ...string) *invocation {
	t.Helper()
	return prepareCase(t, cases.All()[name], way, flags...)
}

func prepareCase(t *testing.T, c cases.Case, way string, flags ...string) *invocation {
	t.Helper()
	needRoot(t)
	env := []string{journalVariable + "=1", "GLOO_SOCKET_IFNAME=lo", "HF_HUB_OFFLINE=1"}
	for name, value := range c.Env {
		env = append(env, name+"="+value)
	}
	if way == cases.EBPF {
		env = append(env, "GPUPROF_PROBES=ebpf")
	}
	command := []string{installed(t, "GPUPROF_TEST_"+c.Python, "bin/python")}
	if c.Python == "CARD" {
		command = []string{installed(t, "GPUPROF_TEST_CARD", "python")}
	}
	if c.Ranks > 0 {
		command = append(command, "-m", "torch.distributed.run", fmt.Sprint("--nproc-per-node=", c.Ranks),
			"--master-addr=127.0.0.1", fmt.Sprint("--master-port=", freePort(t)))
	}
	command = slices.Concat(command, c.Torchrun, []string{reachableJob(t, c.Job)}, c.Args)
	run := gpuprof(t, env, slices.Concat([]string{"run", "-o", "run"}, c.Flags, flags, []string{"--"}, command)...)
	if c.Python == "CARD" {
		run.Path = installed(t, "GPUPROF_TEST_CARD", "with-card")
		run.Args = append([]string{run.Path}, run.Args...)
		run.Env = append(run.Env, "SIMCARD_DIR="+openDir(t), "SIMCARD_WAIT=sleep")
	}
	if way == cases.User {
		return run.unprivileged()
	}
	return run
}

// reachableJob copies a job that is not in testdata, since an ordinary user is let in only there.
func reachableJob(t *testing.T, job string) string {
	path, _ := filepath.Abs(filepath.Join(casesDir, job))
	if filepath.Dir(path) == script(t, "") {
		return path
	}
	// A job may import its neighbours.
	neighbours, _ := filepath.Glob(filepath.Join(filepath.Dir(path), "*.py"))
	dir := openDir(t)
	output(t, exec.Command("install", append([]string{"-m", "644", "-t", dir}, neighbours...)...))
	return filepath.Join(dir, filepath.Base(path))
}

// inEachWay runs a test side by side in some of the ways that cases are recorded.
func inEachWay(t *testing.T, ways []string, test func(t *testing.T, way string)) {
	for _, way := range ways {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			test(t, way)
		})
	}
}

// recorded reads a case's finished run, and checks that the replay of its journal gives the same rows and report.
func (i *invocation) recorded() *cases.Run {
	i.t.Helper()
	live := cases.Open(i.t, i.runDir())
	clock, _ := os.ReadFile(filepath.Join(i.Dir, "clock.csv"))
	live.Output, live.Clock = i.stdout.String(), string(clock)

	journals, _ := filepath.Glob(filepath.Join(i.runDir(), ".journal-*"))
	if len(journals) != 1 {
		i.t.Fatalf("the journals are %v", journals)
	}
	file, err := os.Open(journals[0])
	if err != nil {
		i.t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	journal, err := gzip.NewReader(file)
	if err != nil {
		i.t.Fatal(err)
	}
	replay := cases.ReplayJournal(i.t, journal)
	wantSameRows(i.t, replay.Rows, live.Rows)
	for _, key := range []string{"findings", "bottleneck", "steps", "ranks", "calls", "hang", "deaths", "losses"} {
		if got, want := replay.Report[key], live.Report[key]; !reflect.DeepEqual(got, want) {
			i.t.Errorf("the replay's %s: %v\nand the run's: %v", key, got, want)
		}
	}
	got, want := sortedJSON(i.t, replay.Report["unmeasured"]), sortedJSON(i.t, live.Report["unmeasured"])
	if !slices.Equal(got, want) {
		i.t.Errorf("the replay did not measure %v\nand the run %v", got, want)
	}
	return live
}

// wantSameRows allows any order, since rows that several processes finish in one tick have none.
func wantSameRows(t *testing.T, replay, live trace.Rows) {
	t.Helper()
	for field, rows := range reflect.ValueOf(live).Fields() {
		got := sortedJSON(t, reflect.ValueOf(replay).FieldByIndex(field.Index).Interface())
		if want := sortedJSON(t, rows.Interface()); !slices.Equal(got, want) {
			t.Errorf("the replay's %d rows of %s differ from the run's %d", len(got), field.Name, len(want))
		}
	}
}

func sortedJSON(t *testing.T, list any) (items []string) {
	t.Helper()
	for _, item := range reflect.ValueOf(list).Seq2() {
		text, err := json.Marshal(item.Interface())
		if err != nil {
			t.Fatal(err)
		}
		items = append(items, string(text))
	}
	slices.Sort(items)
	return items
}
