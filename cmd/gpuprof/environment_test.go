//go:build linux && cgo

package main

import (
	"os"
	"strings"
	"testing"
)

// The job prints what it sees, and takes three steps if it is hooked.
const seesItsPath = `import os, sys
def step(): pass
for _ in range(3): step()
print(os.environ.get("PYTHONPATH"), sys.path)`

func TestPythonSeesTheJobsOwnPath(t *testing.T) {
	const subprocess = `$0 -c "import os, subprocess, sys; child = [sys.executable, 'lib/job.py']; `
	jobs := []string{
		`$0 lib/job.py`,
		`export PYTHONPATH=$PYTHONPATH:/x; $0 lib/job.py`,
		`PYTHONPATH=/x:$PYTHONPATH $0 lib/job.py`,
		subprocess + `os.environ.setdefault('PYTHONPATH', '/x'); subprocess.run(child)"`,
		subprocess + `subprocess.run(child, env={'PYTHONPATH': '/x', **os.environ})"`,
		subprocess + `os.environ.pop('PYTHONPATH', 0); os.system(' '.join(child))"`,
		subprocess + `os.execve(child[0], child, os.environ)"`,
	}
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		for _, before := range []string{"unset PYTHONPATH", "export PYTHONPATH=", "export PYTHONPATH=/mine"} {
			run := sh(before+`; mkdir lib; echo "$3" >lib/job.py
				sh -c "$2" $1 >bare; gpuprof run -o run --probes python --phase step=__main__:step -- sh -c "$2" $1 >hooked
				diff bare hooked`, python(t), "("+strings.Join(jobs, ")\n(")+")", seesItsPath).finish(0)
			if got := run.report().Steps.Total; got != 3*len(jobs) {
				t.Errorf("after %s there are %d steps, so not every Python was hooked", before, got)
			}
		}
	})
}

func TestAJobThatLostItsDefaultPathIsToldWhy(t *testing.T) {
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		const job = `mkdir lib; touch ours.py; echo 'import ours' >lib/job.py
			gpuprof run --probes python -- sh -c 'export PYTHONPATH=${PYTHONPATH:-$PWD}; sleep 0.2; $0 lib/job.py; exit' $1`
		sh("unset PYTHONPATH; "+job, python(t)).finish(1).wantSaid("${PYTHONPATH:-$PWD}", "export PYTHONPATH before")
		sh("export PYTHONPATH=$PWD; "+job, python(t)).finish(0).wantNotSaid("export PYTHONPATH before")
	})
}

func TestNoMarkGoesIntoAFileThatTookTheHooksDescriptor(t *testing.T) {
	const job = `import os
def step(): pass
step()
os.closerange(3, 4096)
for n in range(3, 1000): assert os.open("own", os.O_WRONLY | os.O_CREAT) == n
for _ in range(9): step()`
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		run := sh(`gpuprof run -o run --phase step=__main__:step -- $1 -c "$2"`, python(t), job).finish(0)
		if written, _ := os.ReadFile(run.Dir + "/own"); len(written) > 0 || run.report().Steps.Count != 10 {
			t.Errorf("the job's file has %q, and there are %d steps", written, run.report().Steps.Count)
		}
	})
}
