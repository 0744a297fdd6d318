//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// seesItsSurroundings prints what it sees, and takes three steps if it is hooked.
const seesItsSurroundings = `import os, sys
def step(): pass
for _ in range(3): step()
print(sys.path, sorted(v for v in os.environ.items() if not v[0].startswith("GPUPROF_") and v[0] != "_"))`

// asBare is a script that runs the command in "$@" bare and profiled, and fails unless both print the same.
const asBare = `"$@" >bare 2>&1 || echo "exit $?" >>bare
	gpuprof run -o run --phase step=__main__:step -- sh -c '"$@" >hooked 2>&1 || echo "exit $?" >>hooked' sh "$@"
	diff -I '^hooked$' bare hooked; ! grep '^exit' bare`

func (i *invocation) wantHookedPythons(want int) {
	i.t.Helper()
	if got := i.report().Steps.Total; got != 3*want {
		i.t.Errorf("there are %d steps, and should be three for each of %d Pythons", got, want)
	}
}

func TestScriptsBehaveAsBareAndEveryPythonUnderThemIsHooked(t *testing.T) {
	t.Parallel()
	const child = `$0 -c "import os, subprocess, sys; child = [sys.executable, 'lib/job.py']; `
	jobs := []string{
		`$0 lib/job.py`,
		`export PYTHONPATH=${PYTHONPATH:-src}; $0 lib/job.py`,
		`export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}src; $0 lib/job.py`,
		`PYTHONPATH=. $0 lib/job.py`,
		`unset PYTHONPATH LD_PRELOAD; $0 lib/job.py`,
		`[ -n "$LD_PRELOAD" ] || export LD_PRELOAD=libm.so.6; $0 lib/job.py`,
		`LD_PRELOAD=libresolv.so.2 $0 lib/job.py`,
		`env -i $0 lib/job.py`,
		`printf '#!%s\nexec(open("lib/job.py").read())' $0 >train; chmod +x train; ./train`,
		`printf 'all:\n\t@%s lib/job.py' $0 | make -f -`,
		`PYTHONPATH=. busybox sh -c "$0 lib/job.py"`,
		child + `subprocess.run(child, env={'PYTHONPATH': '/x', 'LD_PRELOAD': ''})"`,
		child + `subprocess.run(child, close_fds=False)"`,
		child + `os.environ.pop('PYTHONPATH', 0); os.system(' '.join(child))"`,
		child + `os.execve(child[0], child, {})"`,
	}
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		for shell, before := range map[string]string{
			"sh":   "unset PYTHONPATH LD_PRELOAD",
			"bash": "export PYTHONPATH=/mine LD_PRELOAD=libm.so.6",
		} {
			sh(before+`; mkdir lib; echo "$1" >lib/job.py; shift; `+asBare,
				seesItsSurroundings, shell, "-c", "("+strings.Join(jobs, ")\n(")+")", python(t)).
				finish(0).wantHookedPythons(len(jobs))
		}
	})
}

func TestEveryPythonIsHookedUnseenWhateverItsFlags(t *testing.T) {
	t.Parallel()
	const job = `import sys
print(sys.builtin_module_names, sys.flags, sorted(m for m in sys.modules if not m.startswith(("_gpuprof", "__future__"))))
print(getattr(sys.modules.get("sitecustomize"), "__file__", None), getattr(sys, "_is_gil_enabled", bool)())
` + seesItsSurroundings
	const each = `mkdir good bad; echo 'print("theirs ran")' >good/sitecustomize.py; echo '1/0' >bad/sitecustomize.py
		for python; do
			for flags in -B -E -I -S '-W ignore -BS' '-Xdev -Wignore::SyntaxWarning'; do $python $flags -c "$0"; done
			$python -S -X dev -c pass; PYTHONMALLOC=debug $python -S -c pass
			for own in good bad; do PYTHONPATH=$own $python -c "$0"; done
		done; rm -r good bad`
	pythons := []string{"/usr/bin/python3"}
	for _, prefix := range filepath.SplitList(installed(t, "GPUPROF_TEST_PYTHONS", "")) {
		pythons = append(pythons, filepath.Join(prefix, "bin/python"))
	}
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		sh(asBare, slices.Concat([]string{"sh", "-ec", each, job}, pythons)...).finish(0).wantHookedPythons(8 * len(pythons))
	})
}

func TestAWrapperHidesNoFrameworkFromRoot(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		run := sh(`echo "PYTHONPATH=. $1 $2 plain 0" >train.sh; gpuprof run -o run -- bash train.sh`,
			jaxPython(t), script(t, "jax_trainers.py")).finish(0)
		run.wantRows("SELECT kind, count(*) FROM steps GROUP BY ALL ORDER BY ALL", "eval,6", "train,30")
	})
}

func TestSystemsContainersWithTheirOwnTmpMakeNoNoise(t *testing.T) {
	t.Parallel()
	const job = `echo "${LD_PRELOAD:-none} ${PYTHONPATH-none}"; "$0" -c 'import sys
if "_gpuprof" in sys.modules: print("hooked")'`
	bwrap := []string{installed(t, "GPUPROF_TEST_CONTAINERS", "bin/bwrap"), "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc"}
	prefix, inner := apptainer(t)
	with := func(flags ...string) []string { return slices.Insert(slices.Clone(prefix), 3, flags...) }
	for name, c := range map[string]struct {
		command []string
		python  string
		hooked  int
	}{
		"bubblewrap":              {append(bwrap, "--tmpfs", "/tmp"), python(t), 0},
		"Apptainer":               {with(), inner, 1},
		"Apptainer, no variables": {with("--cleanenv"), inner, 1},
		"Apptainer, no shell":     {with("--no-eval"), inner, 1},
		"Apptainer, contained":    {with("--contain"), inner, 0},
		"Apptainer, no /tmp":      {with("--no-mount", "tmp"), inner, 0},
		"Apptainer, as Docker":    {with("--compat"), inner, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needRoot(t)
			env := []string{"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"), "TMPDIR=/tmp"}
			args := slices.Concat([]string{"-ec", asBare, "sh"}, c.command, []string{"sh", "-c", job, c.python})
			said, _ := os.ReadFile(gpuprof(t, env, args...).from("/bin/sh").finish(0).Dir + "/hooked")
			if strings.Count(string(said), "hooked") != c.hooked {
				t.Errorf("want %d hooked, and it said %q", c.hooked, said)
			}
		})
	}
}

func TestTheHookWorksWhereNoTemporaryDirectoryAllowsLibraries(t *testing.T) {
	t.Parallel()
	const noexec = `for d in /tmp /var/tmp /dev/shm; do mount --rbind $d $d; mount -o remount,bind,noexec $d; done
		mount --bind "$0" "$0"; mount -o remount,bind,exec "$0"; exec "$@"`
	run := gpuprof(t, nil, "run", "-o", "run", "--phase", "step=__main__:step", "--", "env", python(t), "-c", seesItsSurroundings)
	run.withinReach(slices.Concat([]string{"sh", "-ec", noexec, filepath.Dir(binary)}, becomeNobody)...)
	run.finish(0).wantHookedPythons(1)
	run.wantNotSaid("ld.so")
}

func TestWithNowhereForTheHookAJobThatMustRunWarnsOnceAndGoesOn(t *testing.T) {
	t.Parallel()
	const readOnly = `for d in /tmp /var/tmp /dev/shm; do mount --rbind $d $d; mount -o remount,bind,ro $d; done
		mount --bind "$PWD" "$PWD"; mount -o remount,bind,rw "$PWD"; cd "$PWD"; exec "$@"`
	runWith := func(scheduler string) *invocation {
		run := gpuprof(t, []string{"TMPDIR=/tmp", scheduler}, "run", "-o", "run", "--probes", "python",
			"--capture", "2:3", "--phase", "step=__main__:step", "--", "sh", "-c", `echo "ran$GPUPROF_MARKS"; exit 7`)
		return run.withinReach(slices.Concat([]string{"sh", "-ec", readOnly, "sh"}, becomeNobody)...)
	}
	const why = "the Python hook cannot work"
	byHand := runWith("SLURM_JOB_ID=").finish(125)
	if byHand.wantSaid(why, "set TMPDIR"); byHand.stdout.String() != "" {
		t.Error("by hand, the job ran")
	}

	run := runWith("SLURM_JOB_ID=7").finish(7)
	said := run.stderr.String()
	if run.stdout.String() != "ran\n" || strings.Count(said, why) != 1 || strings.Count(said, "going on without") != 1 {
		t.Errorf("the job printed %q, and gpuprof:\n%s", run.stdout.String(), said)
	}
	if _, err := os.Stat(filepath.Join(run.Dir, "run", "report.txt")); err != nil {
		t.Error(err)
	}
}

func TestACleanerCostsNeitherTheJobNorItsSteps(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		run := sh(`mkdir tmp; export TMPDIR=$PWD/tmp
			gpuprof run -o run -- sh -c 'rm -rf $TMPDIR/*; exec "$@" 2>said' sh "$@" &
			until [ -e cleaned ]; do sleep 0.1; kill -0 $!; done
			gpuprof capture run >captured; touch done; wait $!
			cat said; [ ! -s said ]; ! ls tmp | grep gpuprof-`, python(t), script(t, "cleaned.py")).finish(0)
		run.wantRows("SELECT count(*) FROM steps", strings.TrimSpace(run.stdout.String()))
		run.wantRows("SELECT count(*) > 0 FROM operators", "true")
	})
}

func TestAJobThatRemovesItsOwnTmpdirIsNotRaced(t *testing.T) {
	t.Parallel()
	const slowly = `import os, shutil, time
top = os.environ["TMPDIR"]
held = os.open(top, os.O_RDONLY)
for name in os.listdir(top): shutil.rmtree(os.path.join(top, name))
time.sleep(1.5)
os.rmdir(top)`
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		sh(`mkdir tmp; TMPDIR=$PWD/tmp gpuprof run -- $1 -c "$2"`, python(t), slowly).finish(0)
	})
}

func TestARunLeavesAGitTreeCleanAndHidesNoFileOfTheJobs(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		run := sh(`git() { command git -c user.name=a -c user.email=a@example.com "$@"; }
			git init -q tree; cd tree; mkdir out; echo '*.pt' | tee .gitignore >out/.gitignore
			git add .; git commit -qm start; git worktree add -q ../linked; cd ..
			for tree in tree linked; do for output in '' runs/new out . 'a [b]'; do
				(cd $tree; gpuprof run -o "$output" -- sh -c "$1; git status --porcelain"; git status --porcelain)
			done; done
			cd tree; touch runs/new/model.txt out/notes.txt; git status --porcelain -uall`, tenSteps).finish(0)
		if got := run.stdout.String(); got != "?? out/notes.txt\n?? runs/new/model.txt\n" {
			t.Errorf("git saw:\n%s", got)
		}
	})
}

func TestUnderASchedulerABadSettingGivesWayToTheDefault(t *testing.T) {
	t.Parallel()
	bad := []string{
		"BUDGET=5", "HANG_AFTER=soon", "STACKS=yes", "PROBES=bpf", "PHASE=data", "RANGE=a.py:b", "CAPTURE=9:3", "GPUS=x,y",
		"DCGM_EXPORTER=://", "STEP_SYMBOL=solve", "RECORDER=/nowhere", "PEAK_FLOPS=989", "RUN_ID= x",
	}
	for i := range bad {
		bad[i] = "GPUPROF_" + bad[i]
	}
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		for _, setting := range bad {
			sh(`env "$1" gpuprof run -- touch ran || [ $? = 125 ]; [ ! -e ran ]`, setting).finish(0)
		}
		for _, scheduler := range []string{"SLURM_JOB_ID=7", "NOMAD_ALLOC_ID=7", "RANK=0 WORLD_SIZE=1"} {
			command := fmt.Sprintf(`job=$1; shift; env %s GPUPROF_VERBOSE=yes "$@" gpuprof run -o run -- sh -c "$job; exit 7"`, scheduler)
			run := sh(command, append([]string{tenSteps}, bad...)...).finish(7)
			run.wantAttempts("10 steps by 1")
			if warned := strings.Count(run.stderr.String(), "going on without that setting"); warned != len(bad)+1 {
				t.Errorf("under %s it warned %d times, of %d settings", scheduler, warned, len(bad)+1)
			}
		}
	})
}

func TestNoMarkGoesIntoAFileThatTookTheHooksDescriptor(t *testing.T) {
	t.Parallel()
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
