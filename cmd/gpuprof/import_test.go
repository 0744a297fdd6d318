//go:build linux && cgo

package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

var copyingJob = tracertest.GPUJob{
	Steps: 12, Kernels: 20, Fetch: 10 * time.Millisecond, Launch: 200 * time.Microsecond, Kernel: time.Millisecond,
	PageableCopy: 20 * time.Millisecond,
}

func traceOf(t *testing.T, job tracertest.GPUJob, keep float64) (path string) {
	t.Helper()
	var text bytes.Buffer
	dir := t.TempDir()
	if err := job.WriteTrace(&text); err != nil {
		t.Fatal(err)
	}
	writeFiles(t, dir, map[string]string{"trace.json": text.String()[:int(keep*float64(text.Len()))]})
	return filepath.Join(dir, "trace.json")
}

func importing(t *testing.T, traces ...string) *invocation {
	return gpuprof(t, nil, append([]string{"import", "-o", "run"}, traces...)...)
}

func TestAnImportedRunWorksWithSQL(t *testing.T) {
	t.Parallel()
	run := importing(t, traceOf(t, copyingJob, 1)).finish(0)
	run.wantPhasesToAddUp()
	run.wantRows("SELECT kind, phase, count(*), sum(duration_ns) // 1000000 FROM kernels GROUP BY ALL ORDER BY ALL",
		"copy,forward,12,240", "kernel,backward,120,120", "kernel,forward,120,120")
	if !strings.Contains(run.stdout.String(), "Bottleneck: ") {
		t.Errorf("it printed %s", &run.stdout)
	}
}

func TestATruncatedTraceGivesWhatItHasAndSaysSo(t *testing.T) {
	t.Parallel()
	run := importing(t, traceOf(t, copyingJob, 0.55)).finish(0)
	run.wantSaid("is truncated")
	if r := run.report(); r.Complete || r.Steps.Total != 6 {
		t.Errorf("it has %d steps, and complete is %v", r.Steps.Total, r.Complete)
	}
}

func TestImportRefusesInOneLineAndLeavesNothing(t *testing.T) {
	t.Parallel()
	whole := traceOf(t, copyingJob, 1)
	for said, traces := range map[string][]string{
		"not a trace from torch.profiler": {whole, script(t, "loops.py")},
		"no such file":                    {"/none.json"},
		"no trace given":                  {},
	} {
		run := importing(t, traces...).finish(2)
		run.wantSaid(said)
		if left, _ := os.ReadDir(run.Dir); len(left) > 0 || strings.Count(run.stderr.String(), "\n") != 1 {
			t.Errorf("%v left %v and said %q", traces, left, &run.stderr)
		}
	}
}

func TestPyTorchsOwnTracesAreImported(t *testing.T) {
	t.Parallel()
	const job = `import torch
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with torch.profiler.profile() as profiler:
    for batch in torch.utils.data.DataLoader(torch.ones(5, 8)):
        model(batch).sum().backward()
        optimizer.step()
profiler.export_chrome_trace("trace.json.gz")`
	onEachPyTorch(t, func(t *testing.T, python string) {
		dir := t.TempDir()
		output(t, shell(dir, python+" -c '"+job+"'"))
		run := importing(t, dir).finish(0)
		run.wantRows("SELECT count(*), count(data_ns), count(backward_ns) FROM steps WHERE kind = 'train'", "5,5,5")
		run.wantRows("SELECT count FROM operators WHERE name = 'aten::addmm'", "5")
	})
}

// replay plays a trace's host side through the probes.
func replay(t *testing.T, path, stretch string) *invocation {
	return profile(t, libraryPath(tracertest.CUDA(t, false)), "--", python(t), script(t, "replay.py"), path, stretch)
}

func TestWithNoCaptureABlockingCopyIsAWait(t *testing.T) {
	t.Parallel()
	run := replay(t, traceOf(t, copyingJob, 1), "2")
	// A step takes 40 ms, of which the host fetches for 10 and launches for 4. The replay takes twice as long.
	run.wantPlanted("train", 12, "data=19 forward=3 backward=3 gpu_wait=51")
	run.wantSaid("--capture auto")
}

// TestRealTraces is for `make traces`. It shows what is said of each with a capture's knowledge, and without.
func TestRealTraces(t *testing.T) {
	t.Parallel()
	paths := []string{traceOf(t, copyingJob, 1)}
	if dir := os.Getenv("GPUPROF_TEST_TRACES"); dir != "" {
		paths, _ = filepath.Glob(filepath.Join(dir, "*.json*"))
	}
	if len(paths) == 0 {
		t.Fatal("GPUPROF_TEST_TRACES names a directory with no trace")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			run := importing(t, path).finish(0)
			t.Log(run.stdout.String())
			run.wantPhasesToAddUp()
			run.wantRows(`SELECT abs((SELECT sum(exposed_ns) FROM kernels)
				+ (SELECT coalesce(sum(duration_ns), 0) FROM idle)
				- (max(epoch_ns(start) + duration_ns) - min(epoch_ns(start)))) <= 1000 FROM kernels`, "true")
			// The probes know nothing of a profiler's schedule, so they find steps only where there are updates.
			if run.query("SELECT count(*) FROM steps WHERE optimizer_ns > 0") != "0" {
				if got, want := replay(t, path, "2").report().Steps.Total, run.report().Steps.Total; got != want {
					t.Errorf("the probes found %d steps, and import %d", got, want)
				}
			}
		})
	}
}
