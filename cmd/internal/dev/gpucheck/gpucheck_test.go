//go:build linux && cgo

package gpucheck

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "gpucheck-test-")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "gpuprof")
	build := exec.Command("go", "build", "-ldflags=-s", "-o", binary, "../../../gpuprof")
	if output, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, output))
	}
	openToAll(binary)
	_ = os.Unsetenv("GOGC") // The product is to use memory as it does for a user.
	code := m.Run()
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// openToAll lets the ordinary user that some checks become reach a temporary file.
func openToAll(path string) string {
	for each := path; strings.HasPrefix(each, filepath.Clean(os.TempDir())+"/"); each = filepath.Dir(each) {
		if err := os.Chmod(each, 0o755); err != nil {
			panic(err)
		}
	}
	return path
}

func tool(t *testing.T, variable string) (dir string) {
	t.Helper()
	if os.Getenv(variable) == "" {
		tracertest.Skip(t, "%s is not set; run `make test`", variable)
	}
	return os.Getenv(variable)
}

func command(program string, args ...string) *exec.Cmd {
	command := exec.Command(program, args...)
	command.Env = append(os.Environ(), "PYTHONPATH=.:../cases", "PYTHONDONTWRITEBYTECODE=1")
	return command
}

// withoutCard runs a Python whose PyTorch has no CUDA.
func withoutCard(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	return command(filepath.Join(tool(t, "GPUPROF_TEST_TORCH"), "bin/python"), args...)
}

// onCard runs Python on a simulated card of its own, whose waits "spin" or "sleep".
func onCard(t *testing.T, wait string, args ...string) *exec.Cmd {
	t.Helper()
	card, state := tool(t, "GPUPROF_TEST_CARD"), openToAll(t.TempDir())
	// The card may lie in a home that is closed to other users.
	wantExit(t, exec.Command("cp", filepath.Join(card, "libnvidia-ml.so.1"), state), 0)
	python := command(filepath.Join(card, "with-card"), append([]string{filepath.Join(card, "python")}, args...)...)
	python.Env = append(python.Env, "SIMCARD_DIR="+state, "LD_LIBRARY_PATH="+state, "SIMCARD_WAIT="+wait)
	return python
}

func wantExit(t *testing.T, command *exec.Cmd, status int, phrases ...string) string {
	t.Helper()
	output, err := command.CombinedOutput()
	t.Logf("%s", output)
	if command.ProcessState.ExitCode() != status {
		t.Errorf("%v, want exit status %d", err, status)
	}
	for _, phrase := range phrases {
		if !strings.Contains(string(output), phrase) {
			t.Errorf("the output lacks %q", phrase)
		}
	}
	return string(output)
}

func readJSON(t *testing.T, path string, into any) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}

type result struct {
	Check, What, Verdict, Detail string
	Got, Want                    any
}

// results are by "check what".
type results map[string]result

// check runs checks on the simulated card, and returns their results and the directory of their evidence.
func check(t *testing.T, wait string, checks ...string) (results, string) {
	t.Helper()
	out := openToAll(t.TempDir())
	args := append([]string{"gpucheck.py", "--gpuprof", binary, "--out", out, "--only"}, checks...)
	output, _ := onCard(t, wait, args...).CombinedOutput() // Load can fail a check of a time.
	t.Logf("%s", output)
	for line := range strings.Lines(string(output)) {
		if !strings.HasPrefix(line, "[simulated] ") && !strings.HasPrefix(line, "SIMULATED CARD") {
			t.Errorf("this line does not say that it is simulated: %s", line)
		}
	}
	var saved struct {
		Machine struct{ Simulated bool }
		Results []result
	}
	if readJSON(t, filepath.Join(out, "results.json"), &saved); !saved.Machine.Simulated {
		t.Error("results.json does not say that it is simulated")
	}
	named := results{}
	for _, result := range saved.Results {
		named[result.Check+" "+result.What] = result
	}
	return named, out
}

func (r results) wantPassed(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		if r[name].Verdict != "PASS" {
			t.Errorf("%s: %+v, want PASS", name, r[name])
		}
	}
}

// wantMeasured is for figures whose verdict load can change.
func (r results) wantMeasured(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		if figure, _ := r[name].Got.(float64); figure <= 0 {
			t.Errorf("%s: %+v, want a figure", name, r[name])
		}
	}
}

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		tracertest.Skip(t, "this test needs root")
	}
}

func TestTheSimulatedCardKeepsItsRules(t *testing.T) {
	t.Parallel()
	rules, _ := check(t, "spin", "rules")
	rules.wantPassed(t, "rules queue depth", "rules a free blocks", "rules a global capture forbids another thread")
	for name, rule := range rules {
		if strings.HasSuffix(name, ", ns") { // A slow host adds to these, and can do nothing else.
			if got, _ := rule.Got.(float64); got < rule.Want.(float64)/2 {
				t.Errorf("%s: %s", name, rule.Detail)
			}
		} else {
			rules.wantPassed(t, name)
		}
	}
}

func TestCallsAreCountedExactly(t *testing.T) {
	t.Parallel()
	needRoot(t)
	got, out := check(t, "sleep", "cublas", "graph", "copies", "nccl")
	got.wantPassed(t, "cublas launches", "graph replays", "graph captured", "graph launches")
	got.wantPassed(t, "copies calls", "copies bytes", "nccl calls", "nccl bytes")
	wantExit(t, exec.Command("tar", "tf", filepath.Join(out, "runs.tar.gz")), 0,
		"-doctor/out.txt", "cublas/trace.json", "nccl-profiled/report.json", "nccl-profiled/run/calls/")
}

func TestStepsCapturesCardsAndACase(t *testing.T) {
	t.Parallel()
	needRoot(t)
	checks := strings.Fields("card steps capture capture-graph matmul privilege logs-each-step.user")
	got, out := check(t, "sleep", checks...)
	got.wantPassed(t, "card uuid", "card ranks", "card shared", "steps count")
	got.wantPassed(t, "capture the job's profiler sees kernels", "capture-graph kernels", "matmul tensor share")
	got.wantMeasured(t, "steps step p50_ns", "steps gpu_wait p50_ns", "capture compute_ns")
	got.wantMeasured(t, "matmul busy_pct", "matmul sm_active_pct", "privilege sm_active_pct as uid 65534")

	if answer := got["logs-each-step.user answer"]; !slices.Contains([]string{"PASS", "FAIL"}, answer.Verdict) {
		t.Errorf("the case was not judged: %+v", answer)
	}
	wantExit(t, exec.Command("tar", "tf", filepath.Join(out, "fixtures.tar.gz")), 0,
		"fixtures/simulated-card/logs-each-step.user.jsonl.bz2")
	run := filepath.Join(out, "runs/logs-each-step.user/00-user/job/run")
	text, err := exec.Command(binary, "report", "--format", "json", run).Output()
	var report struct {
		Steps struct {
			Duration struct {
				P50 float64 `json:"p50_ns"`
			}
		}
	}
	if err != nil || json.Unmarshal(text, &report) != nil || report.Steps.Duration.P50 < 60e6 {
		t.Errorf("the products planted steps of %.0f ns, want 90 ms (%v)", report.Steps.Duration.P50, err)
	}
}

func TestTheGPUsClockIsHeldToTheProfiler(t *testing.T) {
	t.Parallel()
	got, _ := check(t, "sleep", "clock-never-waits")
	for _, what := range []string{"basis", "duration p50_ns", "forward p50_ns", "backward p50_ns", "data p50_ns"} {
		got.wantPassed(t, "clock-never-waits "+what)
	}
}

// These are the workloads of the checks that no test above runs.
func TestOtherWorkloadsGiveTheCardWork(t *testing.T) {
	t.Parallel()
	names := strings.Fields("elementwise cudnn upload launches launch_training transformer")
	output := wantExit(t, onCard(t, "sleep", append([]string{"testdata/other_workloads.py"}, names...)...), 0,
		"upload 1\n", "launches 2000\n", "\ntransformer ")
	if strings.Contains(output, " 0\n") {
		t.Error("a workload gave the card nothing")
	}
}

func TestChecksFailOnMachinesThatDisagree(t *testing.T) {
	t.Parallel()
	tests := withoutCard(t, "-Wignore", "-m", "unittest", "discover", "--verbose", "testdata")
	wantExit(t, tests, 0, "test_verdicts", "test_parts")
}

func TestPartsAreListedWithNoCard(t *testing.T) {
	t.Parallel()
	list := wantExit(t, withoutCard(t, "gpucheck.py", "--list"), 0, "Part 1, ", " rules ", "Part 4, ", "fragments.user")
	if strings.Contains(list, "rank") {
		t.Error("a case of two ranks is listed")
	}
}

func TestRefusalsTakeOneLine(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	for _, refusal := range []struct {
		gpuprof string
		status  int
		phrase  string
	}{
		{binary + "-missing", 2, "make build"},
		{binary, 3, "has no CUDA"},
		{binary, 2, "give a new --out"},
	} {
		script := withoutCard(t, "gpucheck.py", "--gpuprof", refusal.gpuprof, "--out", out, "--part", "2")
		if said := wantExit(t, script, refusal.status, refusal.phrase); strings.Count(said, "\n") != 1 {
			t.Error("want one line")
		}
	}
}
