//go:build linux && cgo

package main

import (
	"bytes"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/cases"
)

func fullCardJob(name string) cases.Case {
	return cases.Case{Job: "../../../gpuprof/testdata/out_of_memory.py", Python: "CARD", Args: []string{name}}
}

func (i *invocation) wantReport(answer cases.Answer) {
	i.t.Helper()
	answer["unmeasured.id=hook_failed"], answer["unmeasured.id=malformed_marks"] = nil, nil
	cases.Open(i.t, i.runDir()).Want(i.t, answer)
}

// wantFailureAsBare runs a job without gpuprof too, and compares its status and all that it prints.
func (i *invocation) wantFailureAsBare() *invocation {
	i.t.Helper()
	bare := exec.Command(i.Path, i.Args[slices.Index(i.Args, "--")+1:]...)
	var stdout, stderr bytes.Buffer
	bare.Dir, bare.Stdout, bare.Stderr = i.t.TempDir(), &stdout, &stderr
	bare.Env = append(slices.Clone(i.Env), "SIMCARD_DIR=.")
	if bare.Run() == nil {
		i.t.Fatal("the bare job did not fail")
	}
	i.finish(bare.ProcessState.ExitCode())
	if i.stdout.String() != stdout.String() || !strings.HasPrefix(i.stderr.String(), stderr.String()+"gpuprof: ") {
		i.t.Errorf("it printed\n%s%s\nand bare\n%s%s", &i.stdout, &i.stderr, &stdout, &stderr)
	}
	return i
}

func TestAnOutOfMemoryErrorIsExplainedAndLeftAsItIs(t *testing.T) {
	t.Parallel()
	const first = "out_of_memory.errors.0."
	for name, answer := range map[string]cases.Answer{
		"in_backward": {
			first + "cause": "never_fitted", first + "phase": "backward", first + "step": 0.0,
			"findings.0.where.function": "in_backward", first + "requested_bytes": 48.0 * gibibyte,
		},
		"in_compiled_code": {
			first + "cause": "large_batch", first + "phase": "forward", first + "step": 12.0,
			"findings.0.where.function": "forward",
		},
		"in_evaluation": {
			first + "cause": "leak", first + "phase": "eval", first + "step": 19.0, first + "rise.unit": "batch",
			"findings.0.where.function": "in_evaluation",
		},
		"gives_up_after_thousands": {
			"bottleneck.id": "out_of_memory", "out_of_memory.caught": 2000.0, first + "phase": "outside",
			first + "requested_bytes": 200.0 * gibibyte, first + "cause": nil,
		},
		"dies_of_something_else": {
			"findings.*.id": map[string]any{"lacks": []any{"out_of_memory"}}, "out_of_memory.caught": 1.0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			prepareCase(t, fullCardJob(name), cases.Root).wantFailureAsBare().wantReport(answer)
		})
	}
}

func TestAnOutOfMemoryErrorThatNoObserverSeesIsFoundAtExit(t *testing.T) {
	t.Parallel()
	t.Run("cudaMallocAsync", func(t *testing.T) {
		t.Parallel()
		job := fullCardJob("leaks")
		job.Env = map[string]string{"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
		prepareCase(t, job, cases.Root).wantFailureAsBare().wantReport(cases.Answer{
			"bottleneck.id": "out_of_memory", "findings.0.where.function": "gibibytes", "out_of_memory.errors.0.step": 9.0,
			"out_of_memory.errors.0.requested_bytes": 8.0 * gibibyte,
		})
	})
	t.Run("JAX", func(t *testing.T) {
		t.Parallel()
		const job = "import jax.numpy\ndef huge(): jax.numpy.zeros(1 << 50, 'uint8').block_until_ready()\nhuge()"
		run := gpuprof(t, nil, "run", "-o", "run", "--", installed(t, "GPUPROF_TEST_JAX", "bin/python"), "-c", job).finish(1)
		run.wantReport(cases.Answer{
			"bottleneck.id": "out_of_memory", "findings.0.where.function": "huge",
			"out_of_memory.errors.0.requested_bytes": float64(1 << 50),
		})
	})
}

func TestAForkedChildsOutOfMemoryErrorIsNotItsParents(t *testing.T) {
	t.Parallel()
	prepareCase(t, fullCardJob("in_a_forked_child"), cases.User).finish(1).wantReport(cases.Answer{
		"bottleneck.id": "out_of_memory", "out_of_memory.errors.*.cause": []any{"leak"},
	})
}

func TestEachRestartThatRunsOutOfMemoryIsInOneFinding(t *testing.T) {
	t.Parallel()
	job := fullCardJob("leaks")
	job.Ranks, job.Torchrun = 1, []string{"--max-restarts=1"}
	run := prepareCase(t, job, cases.User).finish(1)
	run.wantReport(cases.Answer{
		"findings.0.evidence": map[string]any{"has": []any{"again after 1 restart"}},
		"findings.*.id":       map[string]any{"lacks": []any{"process_died"}},
	})
}

func TestACardThatARankOnlyLoadedOntoIsStray(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]cases.Answer{
		"loads_rank_0s_checkpoint": {
			"stray_contexts.*.rank": []any{1.0}, "findings.id=stray_context.where.function": "loads_rank_0s_checkpoint",
			"findings.id=stray_context.advice": map[string]any{"has": []any{"map_location"}},
		},
		"trains_on_both_cards": {"stray_contexts.#": 0.0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := fullCardJob(name)
			job.Ranks, job.Env = 2, map[string]string{"SIMCARD_COUNT": "2"}
			prepareCase(t, job, cases.User).finish(0).wantReport(answer)
		})
	}
}
