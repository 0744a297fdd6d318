//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// helperPath lets a job import the manual's own helper.
func helperPath(t *testing.T) []string {
	return []string{"PYTHONPATH=" + script(t, "../../../docs/examples"), "PYTHONDONTWRITEBYTECODE=1"}
}

func TestJAXSendsItsOwnMarks(t *testing.T) {
	t.Parallel()
	jax := installed(t, "GPUPROF_TEST_JAX", "bin/python")
	for _, probes := range []string{"ebpf", "python"} {
		run := profile(t, helperPath(t), "--probes", probes, "--", jax, script(t, "jax_loop.py"), "marks")
		run.wantPlanted("train", 12, "data=12 gpu_wait=20")
		run.wantRows("SELECT name, count(*), min(step), max(step), max(value), arg_max(value, time) < 0.01, max(probe_cost_ns) IS NULL FROM metrics JOIN steps USING (step) GROUP BY ALL",
			fmt.Sprint("loss,12,0,11,31.5,true,", probes == "ebpf")) // Only the hook's marks have a known cost.
		run.wantSaid("12 steps of 20", "The job reported: loss 31.5, last", "compute 12", "marks = the job")
	}
	unprofiled := exec.Command(jax, script(t, "jax_loop.py"), "marks")
	if unprofiled.Env = helperPath(t); string(output(t, unprofiled)) != "3.0\n" {
		t.Error("without gpuprof, the job went wrong")
	}
}

func TestTheManualShowsTheHelperThatIsTested(t *testing.T) {
	t.Parallel()
	helper, _ := os.ReadFile("../../docs/examples/marks.py")
	manual, _ := os.ReadFile("../../docs/marks.md")
	if _, body, found := strings.Cut(string(helper), "def mark"); !found || !strings.Contains(string(manual), body) {
		t.Error("docs/marks.md does not show docs/examples/marks.py")
	}
}

func TestPhaseFlagMarksUnmodifiedJAX(t *testing.T) {
	t.Parallel()
	run := profile(t, nil, "--phase", "data=__main__:get_batch,step=__main__:train_step", "--", installed(t, "GPUPROF_TEST_JAX", "bin/python"), script(t, "jax_loop.py"), "unmodified")
	run.wantPlanted("train", 12, "data=12 other=20")
}

// shellMarks starts a script that can send marks.
const shellMarks = `mark() { echo "$(date +%s%N) $$ $*" 1<>"$GPUPROF_MARKS"; }; `

func TestBadMarksAreCountedAndDropped(t *testing.T) {
	t.Parallel()
	run := profile(t, nil, "--", "sh", "-c", shellMarks+`mark step; mark dance; mark value loss; mark value loss high; mark begin; mark total -3
		printf 'junk\n\n5 %s step\n%s 1 step\n%0600d\n' $$ $(date +%s%N) 0 >"$GPUPROF_MARKS"
		mark 'value the loss nan'; mark "$(printf 'step\r')"`)
	if report := run.report(); report.Steps.Count != 1 || fmt.Sprint(report.Losses) != "map[marks_malformed:9]" {
		t.Errorf("%d steps and losses %v", report.Steps.Count, report.Losses)
	}
	run.wantRows("SELECT name, isnan(value) FROM metrics", "the loss,true")
	run.wantSaid(`dance" is none of step, begin NAME`, "the loss not finite")
}

func TestAFloodOfMarksCostsTheJobNothingAndIsCounted(t *testing.T) {
	t.Parallel()
	const flood = `import fcntl, os, termios, time
from marks import mark
pipe = os.open(os.environ["GPUPROF_MARKS"], os.O_RDWR | os.O_NONBLOCK)
for _ in range(4000):
    try: os.write(pipe, f"{time.monotonic_ns()} {os.getpid()} value x 1\n".encode() * 100)
    except BlockingIOError: pass
while any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))): time.sleep(0.05)
time.sleep(1)
for _ in range(4): mark("step")`
	run := profile(t, helperPath(t), "--", python(t), "-c", flood)
	if report := run.report(); report.Steps.Count != 3 || report.Losses["marks_flooding"] < 10_000 || report.Losses["marks_overflows"] == 0 {
		t.Errorf("%d steps and losses %v", report.Steps.Count, report.Losses)
	}
	// A burst is kept, and then a thousand a second.
	run.wantRows("SELECT count(*) BETWEEN 4096 AND 5096 + 1000 * (epoch(max(time)) - epoch(min(time))) FROM metrics", "true")
}

func TestStepSymbol(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	output(t, exec.Command("gcc", "-O2", "-o", filepath.Join(dir, "solver"), script(t, "native.c")))
	solve := func(symbol string, arguments ...string) *invocation {
		return profile(t, nil, append([]string{"--step-symbol", symbol, "--", filepath.Join(dir, "solver")}, arguments...)...)
	}
	solve("solver:advance", "13", "20000", "advance").wantPlanted("train", 12, "other=20")
	solve("libc.so:usleep", "13", "20000", "usleep").wantPlanted("train", 12, "other=20")
	graph := profile(t, libraryPath(tracertest.CUDA(t, false)), "--step-symbol", "libcuda.so:cuGraphLaunch", "--", python(t), script(t, "device_loop.py"), "graph", "12")
	graph.wantRows("SELECT count(*), (SELECT sum(count) FROM calls WHERE api = 'cuGraphLaunch') FROM steps", "12,12")
	solve("solver:retreat", "1", "1").wantSaid("cannot probe solver: it has no function retreat")
	solve("libabsent:advance", "1", "1").wantSaid("no process of the job mapped libabsent")
	// At a microsecond or more a call, this would take minutes if the probe stayed.
	hot := solve("solver:advance", "200000000", "0", "advance")
	if hot.wantSaid("advance ran over 5000 times a second"); hot.report().Steps.Count > 5000 || strings.Contains(hot.stderr.String(), "finished no step") {
		t.Error("the probe stayed on")
	}
}
