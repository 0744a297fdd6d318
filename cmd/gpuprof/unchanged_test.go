//go:build linux && cgo

package main

import (
	"strconv"
	"strings"
	"testing"
)

func TestJAXsFunctionsAndMarkedOnesCopyInspectAndSaveAsBare(t *testing.T) {
	t.Parallel()
	const load = `import dill, glob, sys
for path in sorted(glob.glob(sys.argv[1] + "/*")):
    try: print(path.partition("/")[2], dill.load(open(path, "rb"))(4.0))
    except Exception as error: print(path.partition("/")[2], type(error))`
	const ranges = "__main__:marked_jit,__main__:marked_cache,__main__:marked_partial,__main__:marked_plain"
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		run := sh(`mkdir a b; $1 $2 a >bare; gpuprof run -o run --range $4 -- $1 $2 b >hooked
			$1 -c "$3" a >>bare; $1 -c "$3" b >>hooked; diff bare hooked; cat hooked`,
			jaxPython(t), script(t, "jax_functions.py"), load, ranges).finish(0)
		wantPhrases(t, run.stdout.String(), "jit 13 Array(8.", "jit 1 Array(32.", "grad.dill 8.0", "cache, in a wrapper.dill 16.0")
		run.wantNotSaid("no call to that function")
		run.wantNotSaid("the hook failed")
	})
}

// This is the longest test. As a subtest it would start only after every other test had.
func TestAnExceptionAnywhereInTheHookNeverReachesAPyTorchJob(t *testing.T) {
	t.Parallel()
	injectExceptions(t, python(t), "torch")
}

func TestAnExceptionAnywhereInTheHookNeverReachesAJAXJob(t *testing.T) {
	t.Parallel()
	injectExceptions(t, jaxPython(t), "jax")
}

func injectExceptions(t *testing.T, python, framework string) {
	run := hooked(t, nil, "--stacks", "off", "--capture", "2:3", "--phase", "eval=__main__:batches",
		"--range", "awaited:double", "--", python, script(t, "injected.py"), framework).finish(0)
	if tried, _ := strconv.Atoi(strings.TrimSpace(run.stdout.String())); tried < 50 {
		t.Errorf("%d lines were made to fail without harm", tried)
	}
	run.wantSaid("the hook failed with Injected at ")
}

func TestAJobsOwnExceptionsPassThroughTheHook(t *testing.T) {
	t.Parallel()
	const fails = `import torch
class Full(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x + 1)
    backward = staticmethod(lambda ctx, x: 1 / 0)
Full.apply(torch.ones(1, requires_grad=True)).backward()`
	run := gpuprof(t, nil, "-ec", `echo "$2" >job.py; ! $1 job.py 2>bare
		$0 run -- sh -c '! $0 job.py 2>hooked' $1; grep ZeroDivisionError bare; diff bare hooked`, binary, python(t), fails)
	run.from("/bin/sh").finish(0)
}

func TestOddThingsThatAJobLogsAreLeftAlone(t *testing.T) {
	t.Parallel()
	for logger, python := range map[string]string{"wandb": jaxPython(t), "trainer": installed(t, "GPUPROF_TEST_FRAMEWORKS", "bin/python")} {
		t.Run(logger, func(t *testing.T) {
			t.Parallel()
			run := hooked(t, helperPath(t), "--", python, script(t, "odd_logs.py"), logger).finish(0)
			run.wantRows("SELECT name, value FROM metrics", "loss,0.5")
			run.wantNotSaid("the hook failed")
		})
	}
}

func TestJAXsStepsAreFoundHoweverTheyAreJitted(t *testing.T) {
	t.Parallel()
	const job = `import jax
from jax.experimental import checkify
def update(): return lambda w: w - jax.grad(lambda w: (w * w).sum())(w)
def lowered(step): step.lower(w); return step
w = jax.numpy.ones((1, 2))
for step in jax.pmap(update()), lowered(jax.jit(update())), jax.jit(checkify.checkify(update())):
    for _ in range(4): jax.block_until_ready(step(w))`
	hooked(t, nil, "--", jaxPython(t), "-c", job).finish(0).wantRows("SELECT count(*) FROM steps WHERE kind = 'train'", "12")
}
