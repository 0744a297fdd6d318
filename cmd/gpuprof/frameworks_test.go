//go:build linux && cgo

package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/cases"
)

func jaxPython(t *testing.T) string { return installed(t, "GPUPROF_TEST_JAX", "bin/python") }

func TestJAXFlaxAndKerasNeedNoFlags(t *testing.T) {
	t.Parallel()
	ways := map[string]string{"jax-starved": cases.User, "keras-starved": cases.Root, "flax-fed": cases.User}
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := liveCase(t, name, way).finish(0)
			run.recorded().Want(t, cases.Answer{"steps.total": 30.0, "steps.eval.total": 6.0})
			loadSeconds := cases.All()[name].Args[1]
			run.wantRows(`SELECT median(graph_ns + gpu_wait_ns) >= 20e6, median(data_ns) >= `+loadSeconds+`e9
				FROM steps WHERE kind = 'train'`, "true,true")
		})
	}
}

func TestJAXThatRunsAheadIsTimedByItsResults(t *testing.T) {
	t.Parallel()
	run := liveCase(t, "jax-overlapped", cases.Root).finish(0)
	run.recorded().Want(t, cases.Answer{"steps.total": 40.0, "steps.basis": "device"})
}

func TestWhatAJobLogsIsRecordedAndExported(t *testing.T) {
	t.Parallel()
	const losses = `SELECT name, list(value::INT ORDER BY step) = [8, 7, 6, 5, 4, 3, 2, 1], max(step)
		FROM metrics GROUP BY ALL ORDER BY ALL`
	logWith := func(python string, loggers ...string) *invocation {
		command := []string{"--probes", "auto", "--", python, script(t, "loggers.py")}
		return profile(t, helperPath(t), append(command, loggers...)...)
	}
	oldest := installed(t, "GPUPROF_TEST_OLDEST_TORCH", "bin/python")
	logWith(oldest, "tensorboard").wantRows(losses, "tensorboard/loss,true,7")
	run := logWith(jaxPython(t), "tensorboardx", "wandb", "mlflow")
	run.wantRows(losses, "mlflow/loss,true,7", "tensorboardx/loss,true,7", "wandb/loss,true,7")
	page := output(t, exec.Command(binary, "report", "--format", "html", run.runDir()))
	wantPhrases(t, string(page), "wandb/loss", "As the job logged it")

	logs := filepath.Join(run.Dir, "exported")
	output(t, exec.Command(binary, "export", "--format", "tensorboard", "--steps", "2:5", "-o", logs, run.runDir()))
	read := output(t, exec.Command(jaxPython(t), "-c", `import sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
for point in EventAccumulator(sys.argv[1]).Reload().Scalars("gpuprof/step_ms"):
    print(f"{point.step},{round(point.value * 10)}")`, logs))
	run.wantRows(`SELECT step, round((duration_ns / 1e6)::FLOAT::DOUBLE * 10)::INT
		FROM steps WHERE step BETWEEN 2 AND 4 ORDER BY step`, strings.Fields(string(read))...)
}
