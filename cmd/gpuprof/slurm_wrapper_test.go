//go:build linux && cgo

package main

import (
	"fmt"
	"strings"
	"testing"
)

// These tests are of `srun gpuprof run`.

func TestSlurmTasksThatEachRunGpuprofShareOneRun(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	launcher, _ := installCopy(t)
	job := c.submit("-N2 -n3 --gres=gpu:2 -o wrapper.out", fmt.Sprintf(`%s srun %s run -- %s --slow 2
		%[2]s run -o outside -- srun true`, c.cards, launcher, c.train("cluster_job.py")))
	c.settle()
	printed := c.read("home/wrapper.out")
	if strings.Count(printed, "Saved in gpuprof-"+job+".0") != 1 || strings.Count(printed, "steps in each of") != 1 {
		t.Errorf("want one report of the step:\n%s", printed)
	}
	run := c.runOf(job + ".0")
	run.wantRows("SELECT host, rank, count(*) FROM steps GROUP BY ALL ORDER BY ALL", "n1,0,20", "n1,1,20", "n2,2,20")
	// Two recorders on a node do not both sample a card.
	run.wantRows(`SELECT count(*), max(covered) < 1.2 FROM (
		SELECT sum(interval_ns) / (epoch_ns(max(time)) - min(epoch_ns(time) - interval_ns)) AS covered
		FROM gpu GROUP BY host, uuid)`, "4,true")
	run.report().wantRankFindings(t, "straggler 2 forward")
	run.wantSaid("20 steps in each of 3 processes", "Rank 2 on n2 is a straggler", "step 0")
	runAt(t, c.path("home/outside")).wantSaid("put srun first")

	hooks := c.runOf(job)
	hooks.wantRows("SELECT count(*) FROM steps", "0")
	hooks.wantSaid("was not probed twice")
}

func TestSlurmJobsWithAFixedDirectoryAllRun(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	const flags = "--comment nogpuprof --open-mode append -o fixed.out "
	marking := func(dir, then string) string {
		return "srun " + binary + " run -o " + dir + " -- sh -c '" + tenSteps + then + "'\n"
	}
	const awaitRequeue = `; touch up-$SLURM_PROCID; [ -n "$SLURM_RESTART_COUNT" ] || exec sleep 3600`
	// The script stops with its first step, lest it start the second before Slurm has ended it.
	requeued := c.submit(flags+"-N2 --requeue", "set -e\n"+marking("fixed", awaitRequeue)+marking("fixed", ""))
	c.awaitFiles("up-*", 2)
	c.requeue(requeued)
	c.settle()
	run := runAt(t, c.path("home/fixed"))
	run.wantAttempts("10 steps by 2", "10 steps by 2", "10 steps by 2")
	run.wantSaid("Attempt 1: Killed by SIGTERM", "Attempt 3: Exited 0")

	before := snapshot(t, c.path("home/fixed"))
	again := c.submit(flags+"-N2", marking("fixed", ""))
	c.submit(flags+"--array 1-4", marking("tasks", ""))
	c.settle()
	runAt(t, c.path("home/fixed-slurm-"+again)).wantAttempts("10 steps by 2")
	if snapshot(t, c.path("home/fixed")) != before {
		t.Error("another job changed the run")
	}
	reports, printed := c.user("ls tasks*/report.txt | wc -l"), c.read("home/fixed.out")
	if reports != "4" || strings.Count(printed, "so this run goes to") != 4 {
		t.Errorf("the array left %s reports, and the jobs printed:\n%s", reports, printed)
	}
}

func TestSlurmSignalsReachAWrappedJob(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	const task = `trap "touch usr1-$SLURM_PROCID" USR1; touch up-$SLURM_PROCID; while :; do sleep 0.1; done`
	job := c.submit("-N2 --comment nogpuprof", "srun "+binary+" run -- sh -c '"+task+"'")
	c.awaitFiles("up-*", 2)
	c.user("scancel --signal=USR1 " + job)
	c.awaitFiles("usr1-*", 2)
	c.user("scancel " + job)
	c.settle()
	run := c.runOf(job + ".0")
	if run.wantSaid("Killed by SIGTERM", "on 2 hosts"); !run.report().Complete {
		t.Error("the run is incomplete")
	}
}
