//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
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

func (c slurmCluster) scriptsBehaveAsBare(t *testing.T) {
	writeFiles(t, c.dir, map[string]string{"home/cases.sh": taskCases})
	c.root("ctl", "chmod 644 cases.sh")
	python, _, _ := strings.Cut(c.python(""), " ")
	for _, own := range []string{"", "LD_PRELOAD=", "LD_PRELOAD=libm.so.6 PYTHONPATH=/mine"} {
		printed := map[bool]string{}
		for _, isHooked := range []bool{false, true} {
			c.giveTasksTheHook(isHooked)
			c.user(fmt.Sprintf(`rm -f hooked; HOOKED=hooked PYTHON=%s %s sbatch -w n1 -o cases.out \
				--wrap '. ./cases.sh; srun bash cases.sh; srun $PYTHON -c "$probe"'`, python, own))
			c.settle()
			printed[isHooked] = c.read("home/cases.out")
			want := map[bool]string{false: "False ", true: "True "}[isHooked]
			if got := strings.Join(strings.Fields(c.read("home/hooked")), " ") + " "; got != strings.Repeat(want, 9) {
				t.Errorf("with %q, hooked is %s:\n%s", own, got, printed[isHooked])
			}
		}
		if printed[true] != printed[false] {
			t.Errorf("with %q, the job printed\n%s\nand bare\n%s", own, printed[true], printed[false])
		}
	}
}

func (c slurmCluster) pyxis(t *testing.T) {
	c.giveTasksTheHook(true)
	c.root("ctl", `mkdir -p ../bin ../enroot; echo "load \"$(realpath ../enroot)/enroot.conf\"" >../bin/enroot`)
	defer c.root("ctl", "rm -r ../bin ../enroot; "+
		"for node in n1 n2; do nsenter -m -t $(cat ../$node.pid) rm -f /run/gpuprof-tasks/.task-prolog; done")
	python, _, _ := strings.Cut(c.python(""), " ")
	task := fmt.Sprintf(` -w n1 %s %s %s -c 'import sys; print("_gpuprof" in sys.modules)' 2>&1`,
		c.path("shared/testdata/pyxis.sh"), c.dir, python)

	// The first job on the node is one that the hooks cannot record.
	c.configure("budget = 1%")
	if said := c.user("srun" + task); said != "False" {
		t.Errorf("a task that is not recorded said %q", said)
	}
	c.settle()
	c.configure("")
	if said := c.user("srun" + task); said != "True" {
		t.Errorf("a task that should be hooked said %q", said)
	}
	c.settle()
	c.root("ctl", ": >../log")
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
