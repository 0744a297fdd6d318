//go:build linux && cgo

package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func jaxPython(t *testing.T) string { return installed(t, "GPUPROF_TEST_JAX", "bin/python") }

func TestJAXFlaxAndKerasNeedNoFlags(t *testing.T) {
	train := func(framework, loadSeconds string) *invocation {
		needRoot(t)
		return gpuprof(t, nil, "run", "-o", "run", "--", jaxPython(t), script(t, "jax_trainers.py"), framework, loadSeconds)
	}
	starved, keras := train("plain", "0.04").unprivileged(), train("keras", "0.04")
	fed, flax := train("plain", "0"), train("flax", "0").unprivileged()
	sideBySide(starved, keras)
	sideBySide(fed, flax)
	for _, run := range []*invocation{starved, keras, fed, flax} {
		run.wantRows("SELECT kind, count(*) FROM steps GROUP BY ALL ORDER BY ALL", "eval,6", "train,30")
		run.wantRows("SELECT median(graph_ns + gpu_wait_ns) >= 20e6, median(other_ns) < 2e6 FROM steps WHERE kind = 'train'", "true,true")
	}
	for _, run := range []*invocation{starved, keras} {
		// The framework's own work between two calls is in data too.
		run.wantRows(fmt.Sprintf("SELECT median(data_ns) BETWEEN 40e6 AND %d FROM steps WHERE kind = 'train'",
			run.timed("load")+10*ms), "true")
		run.report().wantFindings(t, "input_bound data")
		run.report().wantWhere(t, "input_bound", "load", "sleep")
	}
	fed.report().wantFindings(t)
	flax.report().wantFindings(t)
}

func TestABatchThatIsMadeWhileTheDeviceWorksCostsNothing(t *testing.T) {
	run := profile(t, nil, "--probes", "auto", "--", jaxPython(t), script(t, "jax_trainers.py"), "overlapped", "0.004")
	run.report().wantFindings(t)
	run.wantSaid("40 steps", "between synchronizes", "the jitted computation itself sets the pace")
}

func TestWhatAJobLogsIsRecordedAndExported(t *testing.T) {
	t.Parallel()
	const losses = "SELECT name, list(value::INT ORDER BY step) = [8, 7, 6, 5, 4, 3, 2, 1], max(step) FROM metrics GROUP BY ALL ORDER BY ALL"
	oldest := installed(t, "GPUPROF_TEST_OLDEST_TORCH", "bin/python")
	profile(t, helperPath(t), "--probes", "auto", "--", oldest, script(t, "loggers.py"), "tensorboard").wantRows(losses, "tensorboard/loss,true,7")
	run := profile(t, helperPath(t), "--probes", "auto", "--", jaxPython(t), script(t, "loggers.py"), "tensorboardx", "wandb", "mlflow")
	run.wantRows(losses, "mlflow/loss,true,7", "tensorboardx/loss,true,7", "wandb/loss,true,7")
	wantPhrases(t, string(output(t, exec.Command(binary, "report", "--format", "html", run.runDir()))), "wandb/loss", "As the job logged it")

	logs := filepath.Join(run.Dir, "exported")
	output(t, exec.Command(binary, "export", "--format", "tensorboard", "--steps", "2:5", "-o", logs, run.runDir()))
	read := output(t, exec.Command(jaxPython(t), "-c", `import sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
for point in EventAccumulator(sys.argv[1]).Reload().Scalars("gpuprof/step_ms"): print(f"{point.step},{round(point.value * 10)}")`, logs))
	run.wantRows("SELECT step, round((duration_ns / 1e6)::FLOAT::DOUBLE * 10)::INT FROM steps WHERE step BETWEEN 2 AND 4 ORDER BY step", strings.Fields(string(read))...)
}
