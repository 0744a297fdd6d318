//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// Each case prints its environment, and what a Python that it starts has and whether that is hooked.
const taskCases = `
show() { env | grep -E '^(PYTHONPATH|LD_PRELOAD)=' || :; }
probe='import os, sys
print(os.environ.get("PYTHONPATH"), os.environ.get("LD_PRELOAD"), sys.path[1])
print("_gpuprof" in sys.modules, file=open(os.environ["HOOKED"], "a"))'
show
(export PYTHONPATH=${PYTHONPATH:-src}; show; $PYTHON -c "$probe")
(export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}src; show; $PYTHON -c "$probe")
PYTHONPATH=. $PYTHON -c "$probe"
echo "${LD_PRELOAD:-x} ${LD_PRELOAD-unset}"
LD_PRELOAD=libm.so.6 $PYTHON -c "$probe"
`

func TestSlurmScriptsBehaveAsBareAndAreHooked(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	writeFiles(t, c.dir, map[string]string{"home/cases.sh": taskCases})
	c.root("ctl", "chmod 644 cases.sh")
	// run gives what a job printed, and whether each of its Pythons was hooked.
	run := func(variables string, givesHook bool) (printed string, hooked []string) {
		c.giveTasksTheHook(givesHook)
		c.user(fmt.Sprintf(`rm -f hooked; HOOKED=hooked PYTHON=%s %s sbatch -w n1 -o cases.out \
			--wrap '. ./cases.sh; srun bash cases.sh; srun $PYTHON -c "$probe"'`, c.python(), variables))
		c.settle()
		return c.read("home/cases.out"), strings.Fields(c.read("home/hooked"))
	}
	const pythons = 9
	for _, variables := range []string{"", "LD_PRELOAD=", "LD_PRELOAD=libm.so.6 PYTHONPATH=/mine"} {
		bare, without := run(variables, false)
		printed, with := run(variables, true)
		want := slices.Concat(slices.Repeat([]string{"False"}, pythons), slices.Repeat([]string{"True"}, pythons))
		if !slices.Equal(slices.Concat(without, with), want) {
			t.Errorf("with %q, hooked is %v bare, and %v with the task prolog", variables, without, with)
		}
		if printed != bare {
			t.Errorf("with %q, the job printed\n%s\nand bare\n%s", variables, printed, bare)
		}
	}
}

func TestSlurmTasksGetTheGPUsClockUnlessItIsTurnedOff(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	c.giveTasksTheHook(true)
	card := c.path("shared", filepath.Base(installed(t, "GPUPROF_TEST_CARD", "")))
	for settings, timed := range map[string]string{"": "24", "device_timing = 'off'": "0"} {
		c.configure(settings)
		job := c.submit("--gres=gpu:1", fmt.Sprintf("SIMCARD_WAIT=sleep srun %s/with-card %[1]s/python %s plain",
			card, c.path("shared/testdata/card_clock.py")))
		c.settle()
		c.runOf(job).wantRows("SELECT count(*), count(device_duration_ns) FROM steps", "24,"+timed)
	}
}

func TestSlurmTasksInPyxisContainersRunAndAreHooked(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	c.giveTasksTheHook(true)
	c.root("ctl", `mkdir -p ../bin ../enroot; echo "load \"$(realpath ../enroot)/enroot.conf\"" >../bin/enroot`)
	task := fmt.Sprintf(`srun -w n1 %s %s %s -c 'import sys; print("_gpuprof" in sys.modules)' 2>&1`,
		c.path("shared/testdata/pyxis.sh"), c.dir, c.python())

	// The first job on the node is one that the hooks cannot record.
	c.configure("budget = 1%")
	if said := c.user(task); said != "False" {
		t.Errorf("a task that is not recorded said %q", said)
	}
	c.settle()
	c.configure("")
	if said := c.user(task); said != "True" {
		t.Errorf("a task that should be hooked said %q", said)
	}
	c.settle()
}

func TestSlurmTaskPrologWaitsForARecorderButNotForEver(t *testing.T) {
	t.Parallel()
	taskProlog := exec.Command("sh", "../../slurm/task-prolog.sh")
	taskProlog.Env = []string{"PATH=/usr/bin:/bin", "SLURMD_NODENAME=n1", "SLURM_JOB_ID=1"}
	afterMounting(t, taskProlog,
		"mount -t tmpfs none /run; mkdir /run/gpuprof-tasks; touch /run/gpuprof-tasks/n1-1.soon")
	began := time.Now()
	// A busy machine can only make the wait longer.
	if said := output(t, taskProlog); len(said) > 0 || time.Since(began) < 2*time.Second {
		t.Errorf("it said %q after %v", said, time.Since(began))
	}
}

func TestTheTaskScriptsNeverFail(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"task-prolog.sh", "enroot-hook.sh"} {
		// A job can export its shell's options, which bash takes up where it is sh.
		command := exec.Command("bash", "--posix", "../../slurm/"+name)
		command.Env = []string{"SHELLOPTS=errexit:nounset", "SLURM_JOB_ID=0", "ENROOT_MOUNTS=" + os.DevNull}
		if said, err := command.CombinedOutput(); err != nil || len(said) > 0 {
			t.Errorf("%s gave %v, and said %q", name, err, said)
		}
	}
}
