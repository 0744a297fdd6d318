//go:build linux && cgo

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 || testing.Short() {
		tracertest.Skip(t, "this test needs root")
	}
}

// installed is a file in one of the environments that `make test` sets up.
func installed(t *testing.T, variable, path string) string {
	t.Helper()
	if os.Getenv(variable) == "" {
		tracertest.Skip(t, "%s is not set; run `make test`", variable)
	}
	return filepath.Join(os.Getenv(variable), path)
}

func python(t *testing.T) string { return installed(t, "GPUPROF_TEST_TORCH", "bin/python") }

func onEachPyTorch(t *testing.T, test func(t *testing.T, python string)) {
	for name, variable := range map[string]string{"oldest": "GPUPROF_TEST_OLDEST_TORCH", "newest": "GPUPROF_TEST_TORCH"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, installed(t, variable, "bin/python"))
		})
	}
}

func script(t *testing.T, name string) string {
	path, err := filepath.Abs(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func libraryPath(dirs ...string) []string {
	return []string{"LD_LIBRARY_PATH=" + strings.Join(dirs, ":")}
}

// invocation is one use of gpuprof, in a directory of its own.
type invocation struct {
	t *testing.T
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

func gpuprof(t *testing.T, env []string, args ...string) *invocation {
	i := &invocation{t: t, Cmd: exec.Command(binary, args...)}
	i.Dir, i.Env, i.Stdout, i.Stderr = t.TempDir(), append(os.Environ(), env...), &i.stdout, &i.stderr
	return i
}

// profile runs a job to a clean end, into the directory "run".
func profile(t *testing.T, env []string, flagsAndCommand ...string) *invocation {
	t.Helper()
	i := profiling(t, env, flagsAndCommand...)
	i.start()
	i.wait(0)
	return i
}

func profiling(t *testing.T, env []string, flagsAndCommand ...string) *invocation {
	t.Helper()
	needRoot(t)
	return gpuprof(t, env, append([]string{"run", "-o", "run", "--probes", "ebpf"}, flagsAndCommand...)...)
}

func (i *invocation) start() {
	i.t.Helper()
	if err := i.Start(); err != nil {
		i.t.Fatal(err)
	}
}

func (i *invocation) wait(code int) {
	i.t.Helper()
	if err := i.Wait(); i.ProcessState.ExitCode() != code {
		i.t.Fatalf("%v: %v, want exit status %d\n%s%s", i.Args, err, code, &i.stdout, &i.stderr)
	}
	i.t.Log(i.stderr.String())
}

func (i *invocation) runDir() string { return filepath.Join(i.Dir, "run") }

type distribution struct {
	MeanNS float64 `json:"mean_ns"`
	P50NS  float64 `json:"p50_ns"`
	P99NS  float64 `json:"p99_ns"`
}

type reportedCall struct {
	API             string
	Count, Failures int64
	Captured        int64
	Estimated       bool
	Bytes           *int64
	Direction       *string
	CountLow        int64   `json:"count_low"`
	CountHigh       int64   `json:"count_high"`
	P50NS           float64 `json:"p50_ns"`
}

type jsonReport struct {
	Complete bool
	Findings []finding
	Hotspots []hotspot
	Captures []reportedCapture
	Job      struct {
		Command    []string
		Scheduled  map[string]any
		TotalSteps int `json:"total_steps"`
	}
	Steps struct {
		Count, Total, Slowed, Steady int
		Basis                        string
		Duration                     distribution
		HostDuration                 distribution `json:"host_duration"`
		Phases                       map[string]*distribution
	}
	Attempts []struct {
		Steps     int
		Recorders []string
	}
	Ranks []struct {
		Rank  *int
		Steps int
	}
	Recorders    []struct{ Hardware map[string]any }
	Calls        []reportedCall
	GPUs         []map[string]any
	DeviceMemory []map[string]any `json:"device_memory"`
	Unmeasured   []struct{ ID, What, Why, Remedy string }
	Losses       map[string]int64
	Overhead     map[string]any
}

func (i *invocation) report() (report jsonReport) {
	i.t.Helper()
	decode(i.t, exec.Command(binary, "report", "--format", "json", i.runDir()), &report)
	for _, gap := range report.Unmeasured {
		if gap.ID == "" {
			i.t.Errorf("%+v has no id", gap)
		}
	}
	return report
}

func (r jsonReport) call(api string) reportedCall {
	for _, call := range r.Calls {
		if call.API == api {
			return call
		}
	}
	return reportedCall{}
}

// query runs SQL in DuckDB, where each table of the run is a view, and gives the rows as CSV.
func (i *invocation) query(sql string) string {
	i.t.Helper()
	return i.queryIn(i.Dir, sql)
}

// queryLive is for a run that is being written. DuckDB opens a file twice, and the recorder may replace it meanwhile.
func (i *invocation) queryLive(sql string) string {
	i.t.Helper()
	still := i.t.TempDir()
	files, _ := filepath.Glob(filepath.Join(i.runDir(), "*", "*.parquet"))
	for _, file := range files {
		table := filepath.Join(still, "run", filepath.Base(filepath.Dir(file)))
		rows, err := os.ReadFile(file)
		succeed(i.t, errors.Join(err, os.MkdirAll(table, 0o755)))
		succeed(i.t, os.WriteFile(filepath.Join(table, filepath.Base(file)), rows, 0o644))
	}
	return i.queryIn(still, sql)
}

func (i *invocation) queryIn(dir, sql string) string {
	i.t.Helper()
	views := ""
	for _, table := range []string{"steps", "spans", "calls", "windows", "gpu", "host", "ports", "metrics", "kernels", "idle", "operators", "stacks"} {
		if strings.Contains(sql, table) {
			views += fmt.Sprintf("CREATE VIEW %s AS FROM 'run/%s/*.parquet';", table, table)
		}
	}
	duckdb := exec.Command(installed(i.t, "GPUPROF_TEST_TOOLS", "bin/duckdb"), "-csv", "-noheader", "-c", views+sql)
	duckdb.Dir = dir
	return strings.TrimSpace(string(output(i.t, duckdb)))
}

func (i *invocation) wantRows(sql string, rows ...string) {
	i.t.Helper()
	if got, want := i.query(sql), strings.Join(rows, "\n"); got != want {
		i.t.Errorf("%s\ngot:\n%s\nwant:\n%s", sql, got, want)
	}
}

func (i *invocation) wantPhasesToAddUp() {
	i.t.Helper()
	i.wantRows(`SELECT count(*) > 0, count(*) FILTER (duration_ns != list_sum(
		[data_ns, forward_ns, backward_ns, optimizer_ns, comm_ns, gpu_wait_ns, graph_ns, checkpoint_ns, other_ns])) FROM steps`, "true,0")
	i.wantRows(`SELECT count(*) FROM steps WHERE device_duration_ns != list_sum([device_data_ns, device_forward_ns,
		device_backward_ns, device_optimizer_ns, device_comm_ns, device_gpu_wait_ns, device_graph_ns,
		device_checkpoint_ns, device_other_ns])`, "0")
}

func (i *invocation) wantSaid(phrases ...string) {
	i.t.Helper()
	said := strings.Join(strings.Fields(i.stderr.String()), " ")
	for _, phrase := range phrases {
		if !strings.Contains(said, phrase) {
			i.t.Errorf("standard error lacks %q", phrase)
		}
	}
}

func output(t *testing.T, command *exec.Cmd) []byte {
	t.Helper()
	var stderr bytes.Buffer
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", command.Args, err, &stderr)
	}
	return stdout
}

func decode(t *testing.T, command *exec.Cmd, into any) {
	t.Helper()
	if err := json.Unmarshal(output(t, command), into); err != nil {
		t.Fatal(err)
	}
}

// eventually asks less often as it waits, since asking may start a process.
func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	const patience, shortestPause, longestPause = 3 * time.Minute, 10 * time.Millisecond, 500 * time.Millisecond
	for began := time.Now(); !happened(); {
		waited := time.Since(began)
		if waited > patience {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(min(shortestPause+waited/5, longestPause))
	}
}

// descendants maps the pid of each process below pid to its command line.
func descendants(t *testing.T, pid int) map[int]string {
	all, err := procfs.AllProcs()
	if err != nil {
		t.Fatal(err)
	}
	found := map[int]string{}
	for grew := true; grew; {
		grew = false
		for _, process := range all {
			stat, err := process.Stat()
			_, known := found[process.PID]
			if _, below := found[stat.PPID]; err == nil && !known && (below || stat.PPID == pid) {
				args, _ := process.CmdLine()
				found[process.PID], grew = strings.Join(args, " "), true
			}
		}
	}
	return found
}

func running(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := process.Stat()
	return err == nil && stat.State != "Z"
}

func shell(dir, script string) *exec.Cmd {
	command := exec.Command("sh", "-ec", script)
	command.Dir = dir
	return command
}

// sideBySide runs jobs that mostly sleep.
func sideBySide(runs ...*invocation) {
	for _, run := range runs {
		run.start()
	}
	for _, run := range runs {
		run.wait(0)
	}
}
