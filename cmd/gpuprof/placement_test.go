//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// tenSteps is a shell script with no single quote in it.
const tenSteps = shellMarks + "for _ in $(seq 0 10); do mark step; done"

// wantAttempts takes each as "STEPS steps by RECORDERS".
func (i *invocation) wantAttempts(want ...string) {
	i.t.Helper()
	var got []string
	for _, attempt := range i.report().Attempts {
		got = append(got, fmt.Sprintf("%d steps by %d", attempt.Steps, len(attempt.Recorders)))
	}
	if !slices.Equal(got, want) {
		i.t.Errorf("the attempts have %q, want %q", got, want)
	}
}

// wantOneRunAt takes a pattern, below the invocation's directory.
func (i *invocation) wantOneRunAt(pattern string) *invocation {
	i.t.Helper()
	found, _ := filepath.Glob(filepath.Join(i.Dir, pattern))
	if len(found) != 1 {
		i.t.Fatalf("%s matches %q", pattern, found)
	}
	return runAt(i.t, found[0])
}

func TestTheRefusalAtAShellNamesTheWayToAddToTheRun(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		run := sh(`gpuprof run -o run -- sh -c "$1"; cp run/report.txt first
			gpuprof run -o run -- touch ran 2>refusal || [ $? = 125 ]; [ ! -e ran ]
			gpuprof run -o run $(grep -o -- '--run-id [^,]*' refusal) -- sh -c "$1; mark step"
			cmp first run/report-1.txt`, tenSteps).finish(0)
		run.wantAttempts("10 steps by 1", "11 steps by 1")
		wantPhrases(t, reads(t, 0, "report", "--attempt", "2", run.runDir()), "11 steps")
	})
}

func TestRanksThatEachRunGpuprofShareARunThroughARestart(t *testing.T) {
	t.Parallel()
	// In the first attempt rank 1 dies once rank 0 has trained, and torchrun then ends rank 0.
	const diesOnce = `; case $TORCHELASTIC_RESTART_COUNT,$RANK in
		0,0) touch trained; exec sleep 3600 ;;
		0,1) until [ -e trained ]; do sleep 0.1; done; exit 1 ;;
		*) mark step ;;
	esac`
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		run := sh(`torchrun="$1 -m torch.distributed.run --nproc-per-node 2 --max-restarts 1 --master-port $2"
			for job in "$3" "$4"; do echo "$job" >job.sh; $torchrun --no-python gpuprof run -o run -- sh job.sh; done`,
			python(t), fmt.Sprint(freePort(t)), tenSteps+diesOnce, tenSteps).finish(0)
		run.wantAttempts("10 steps by 2", "11 steps by 2")
		run.wantOneRunAt("run-ranks-*").wantAttempts("10 steps by 2")
		if said := strings.Count(run.stderr.String(), "run already holds another run, so this run goes to run-ranks-"); said != 1 {
			t.Errorf("it said %d times where the second launch went", said)
		}
	})
}

func TestARunInsideARunGoesBesideIt(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		for _, outside := range []string{"", "SLURM_JOB_ID=7", "GPUPROF_RUN_ID=same"} {
			run := sh(outside+` GPUPROF_OUTPUT=run gpuprof run -- gpuprof run -- sh -c "$1"`, tenSteps).finish(0)
			run.wantSaid("so this run goes to run-")
			run.wantAttempts("0 steps by 1")
			run.wantOneRunAt("run-*").wantAttempts("10 steps by 1")
		}
	})
}

func TestAReadOnlyDirectoryStopsNoJob(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		// Not even root can write in /proc.
		for command, where := range map[string]string{
			"gpuprof run":                             ".local/state/gpuprof/gpuprof-*",
			"SLURM_JOB_ID=7 gpuprof run -o prof":      ".local/state/gpuprof/gpuprof-slurm-7",
			`TMPDIR="$OLDPWD" HOME=/proc gpuprof run`: "gpuprof-*",
		} {
			run := sh(`cd /proc; `+command+` -- sh -c "$1; exit 7"`, tenSteps).finish(7)
			run.wantSaid("so this run goes to " + run.Dir)
			run.wantOneRunAt(where).wantAttempts("10 steps by 1")
		}
	})
}

func TestEmptySettingsAreUnset(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		var empty []string
		for _, flag := range app.Command("run").Flags {
			empty = append(empty, flag.(interface{ GetEnvVars() []string }).GetEnvVars()[0]+"=")
		}
		run := sh(`export "$@"; gpuprof run -o run -- sh -c 'echo "[${GPUPROF_BUDGET-unset}]"'; gpuprof run --budget '' --probes '' true`, empty...).finish(0)
		if got := run.stdout.String(); got != "[]\n" || run.report().Overhead == nil {
			t.Errorf("the job saw %s", got)
		}
	})
}

func TestTheRetryTakesOverFromACopyThatDiedWithTheDirectory(t *testing.T) {
	t.Parallel()
	launcher, recorder := installCopy(t)
	// This copy is the real one, but its answer never arrives: it is killed once it has written its manifest.
	run := gpuprof(t, nil, "run", "-o", "run", "--", "sh", "-c", tenSteps).from(launcher).asNobody()
	output(t, shell(run.Dir, fmt.Sprintf(`cat >dies.c <<'END'
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
int main(int argc, char **argv) {
	int line[2];
	char request[1 << 16];
	glob_t found;
	socketpair(AF_UNIX, SOCK_STREAM, 0, line);
	pid_t real = fork();
	if (!real) dup2(line[1], 3), execv("%s", argv);
	while (glob("run/manifest-*.json", 0, NULL, &found)) {
		ssize_t n = recv(3, request, sizeof request, MSG_DONTWAIT);
		if (n > 0) write(line[0], request, n);
		usleep(1000);
	}
	return kill(real, SIGKILL);
}
END
gcc -w -o %s dies.c; setcap cap_bpf=ep %[2]s`, launcher, recorder)))
	run.finish(0).wantSaid("cannot use "+recorder, "probes = python hook")
	if run.wantAttempts("10 steps by 1"); !run.report().Complete {
		t.Error("the dead copy's files spoil the run")
	}
}

// GNU tar fails if a directory changes while it reads it, and this one takes seconds over it.
func TestAJobThatStartsByArchivingItsDirectory(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		sh(`mkdir code; cd code; head -c 200k /dev/zero >train.py
			for _ in $(seq 15); do gpuprof run -- tar cf ../code.tar .; rm -r gpuprof-*; done
			gpuprof run -- tar cf ../code.tar --blocking-factor 1 --checkpoint=40 --checkpoint-action=exec='sleep 0.3' .`).finish(0)
	})
}

func TestASidecarThatFindsNoProcessSaysSo(t *testing.T) {
	t.Parallel()
	needRoot(t)
	sidecar := gpuprof(t, []string{"NOMAD_ALLOC_ID=none", "NOMAD_TASK_NAME=gpuprof", "NOMAD_ALLOC_DIR=."}, "nomad", "sidecar", "-o", "run")
	sidecar.start()
	eventually(t, "the recorder", func() bool { _, err := os.Stat(filepath.Join(sidecar.runDir(), "metrics")); return err == nil })
	_ = sidecar.Process.Signal(syscall.SIGINT)
	sidecar.wait(0)
	wantPhrases(t, sidecar.stdout.String(), "no process of the job was found")
}
