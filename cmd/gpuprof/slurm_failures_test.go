//go:build linux && cgo

package main

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
)

// In each of these tests, settle checks that no node was drained.

// shortJob runs on n1, and prints its id.
const shortJob = "srun -w n1 sh -c 'echo $SLURM_JOB_ID'"

func TestSlurmHooksLogWhyTheyCannotRecord(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	c.root("n1", `mkdir ../full ../locked ../secret; chmod 700 ../secret; ln -s ../secret linked
		mount -t tmpfs -o size=4k,mode=777 none ../full; head -c 4096 /dev/zero >../full/filler`)
	for settings, want := range map[string]string{
		"output = '" + c.path("full/{job}") + "'":   "no space left on device",
		"output = '" + c.path("locked/{job}") + "'": "permission denied",
		"output = '{workdir}/linked/{job}'":         "permission denied",
		"budget = 1%":                               "slurm.toml:1: ",
	} {
		c.configure(settings)
		job := c.user(shortJob)
		if c.settle(); !strings.Contains(c.logged(job), want) {
			t.Errorf("with %s, the log lacks %q:\n%s", settings, want, c.read("log"))
		}
	}
	if written, _ := os.ReadDir(c.path("secret")); len(written) > 0 {
		t.Errorf("a link led it to write %v", written)
	}

	c.root("n1", "SLURM_JOB_ID=999 SLURM_JOB_UID=4242 SLURM_JOB_GID=4242 ../epilog")
	if logged := c.logged("999"); logged != "" {
		t.Errorf("an epilog with no prolog is no failure: %s", logged)
	}
}

func TestSlurmHooksRecordWhatTheyCan(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	c.root("n1", "mount -t tmpfs none /sys/kernel/btf")
	withoutEBPF := c.submit("-w n1 --gres=gpu:1", "touch started; "+untilReleased)
	c.awaitFiles("started", 1)
	c.configure("memory_limit = '32MiB'\nmax_size = '1B'")
	capped := c.submit("-w n2", untilReleased)

	c.awaitCards(withoutEBPF, 1)
	c.awaitReport(withoutEBPF, "Job, whole run")
	c.awaitReport(capped, "rows over size cap")
	c.release()
	c.runOf(withoutEBPF).wantSaid("steps, phases and call latencies", "GPU-3", "90%", "Job, whole run")
	c.runOf(capped).wantSaid("rows over size cap")
}

func TestSlurmEpilogCopesWithARecorderThatIsKilledOrStopped(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	signalled := func(signal syscall.Signal) (job string) {
		// holdJob would wait for ever on a recorder that was stopped before it was ready. srun outlasts both prologs.
		job = c.submit("-N2", "srun true; touch started-$SLURM_JOB_ID; "+untilReleased)
		c.awaitFiles("started-"+job, 1)
		c.awaitFiles("gpuprof-"+job+"/manifest-*.json", 2)
		recorder := c.noted("n2", job)
		succeed(t, syscall.Kill(recorder, signal))
		eventually(t, "the signal", func() bool { return signal != syscall.SIGKILL || !running(recorder) })
		c.release()
		return job
	}
	killed := signalled(syscall.SIGKILL)
	c.runOf(killed).wantSaid("incomplete: 1 of 2 recorders")
	wantPhrases(t, c.logged(killed), "epilog: the recorder ended before the job")

	stopped := c.runOf(signalled(syscall.SIGSTOP))
	if stopped.wantSaid("on 2 hosts"); !stopped.report().Complete {
		t.Error("a recorder that was stopped did not finish")
	}
}

// endJobWithKeeperStopped returns once the epilog is over. A recorder hears of the job's end from its keeper, so
// this one is as slow as on the busiest node.
func (c slurmCluster) endJobWithKeeperStopped() (job string, keeper, recorder int) {
	job = c.submit("-w n1", "touch started; sleep 3600")
	c.awaitFiles("started", 1)
	c.awaitFiles("gpuprof-"+job+"/manifest-*.json", 1)
	keeper, recorder = c.noted("n1", job+".keeper"), c.noted("n1", job)
	succeed(c.t, syscall.Kill(keeper, syscall.SIGSTOP))
	c.user("scancel " + job)
	c.awaitIdleNodes()
	return job, keeper, recorder
}

func TestSlurmEpilogNeitherAwaitsNorKillsASlowRecorder(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	job, keeper, _ := c.endJobWithKeeperStopped()
	succeed(t, syscall.Kill(keeper, syscall.SIGCONT))
	c.settle()
	if report := c.runOf(job).report(); !report.Complete || c.logged(job) != "" {
		t.Errorf("got %+v, and this log:\n%s", report, c.read("log"))
	}
}

func TestSlurmKeeperKillsARecorderThatNeverFinishes(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	// The epilog wakes a stopped recorder, so this one is stopped only once that is over.
	job, keeper, recorder := c.endJobWithKeeperStopped()
	succeed(t, errors.Join(syscall.Kill(recorder, syscall.SIGSTOP), syscall.Kill(keeper, syscall.SIGCONT)))
	eventually(t, "both to end", func() bool { return !running(recorder) && !running(keeper) })
	wantPhrases(t, c.logged(job), "the recorder was killed after 30s")
}

// The settings are a pipe, which stands for a file system or a user database that is slow to answer.
func TestSlurmPrologDoesNotAwaitASlowNode(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	c.installHook("prolog", "")
	settings := c.path("slurm.toml")
	succeed(t, errors.Join(os.Remove(settings), syscall.Mkfifo(settings, 0o600)))

	job := c.submit("-w n1", "touch unrecorded; "+untilReleased)
	c.awaitFiles("unrecorded", 1)
	eventually(t, "something to read the settings", func() bool {
		answer, err := os.OpenFile(settings, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return err == nil && answer.Close() == nil
	})
	c.awaitFiles("gpuprof-"+job+"/manifest-*.json", 1)
	c.release()
	if report := c.runOf(job).report(); !report.Complete || c.logged(job) != "" {
		t.Errorf("got %+v, and this log:\n%s", report, c.read("log"))
	}

	// This time the settings never come.
	job = c.user(shortJob)
	c.settle()
	wantPhrases(t, c.logged(job), "epilog: the job ended before its recorder could start")
	if left := c.root("n1", "ls /run/gpuprof"); left != "" {
		t.Errorf("the hooks left %s", left)
	}
}
