//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestSlurmKeepsEveryJobInTheStoreAndTheMetrics(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	store, textfiles := c.path("store"), c.path("textfiles")
	// An account of its own owns the store, as where the file server does not trust root.
	c.root("ctl", fmt.Sprintf("mkdir %s %s; chown 4300:4300 %[1]s", store, textfiles))
	c.configure(fmt.Sprintf("store = %q\ntextfile_dir = %q", store, textfiles))
	c.giveTasksTheHook(true)
	report := binary + " report --config " + c.path("slurm.toml") + " "

	job := c.submit("-N2 --gres=gpu:2 -J kept -A lab -t 90", `export PYTHONPATH=/mine
		srun sh -c 'echo $PYTHONPATH >path-$SLURM_PROCID'
		srun `+c.train("cluster_job.py")+" --slow 1; touch trained; "+untilReleased)
	c.awaitFiles("trained", 1)
	wantDashboardToWork(t, textfiles, job)
	eventually(t, "the running job's report", func() bool {
		said := c.user(report + "--job " + job)
		return strings.Contains(said, "RUNNING") && strings.Contains(said, "Rank 1 on n2 is a straggler")
	})
	if metrics := c.root("ctl", "cat "+textfiles+"/*.prom"); strings.Contains(metrics, "missing_ranks") {
		t.Error("a node misses the other's ranks")
	}
	c.release()

	run := c.runOf(job)
	run.wantSaid("ranges = python hook", "20 steps in each of 2 processes")
	if path := c.read("home/path-1"); path != "/mine" || run.report().Losses["marks_malformed"] > 0 {
		t.Errorf("a task's PYTHONPATH was %s, and the losses are %v", path, run.report().Losses)
	}
	c.user("rm -r gpuprof-" + job)
	wantPhrases(t, c.user(report+"--job "+job), "named kept, of trainer, account lab, partition p: COMPLETED",
		"any of 2 nodes", "1h30m", "The store kept this report.", "Rank 1 on n2 is a straggler")
	wantPhrases(t, c.user(report+"--by finding --since 1h"), "straggler 1")
	wantPhrases(t, c.root("ctl", report+"--by node"), "n2 1 1 1 n1 1 0 1")
	mailed := c.root("ctl", fmt.Sprintf(`printf '#!/bin/sh\necho "$@"; cat' >../mail; chmod +x ../mail
		GPUPROF=%s GPUPROF_STORE=%s GPUPROF_MAIL=../mail SLURM_JOB_UID=4242 SLURM_JOB_ID=%s sh %s -s subject trainer`,
		binary, store, job, script(t, "../../../slurm/mail.sh")))
	wantPhrases(t, mailed, "-s subject trainer", "COMPLETED", "used allocated")

	own := filepath.Join(store, "jobs/uid=4242")
	for uid, attempts := range map[int][]string{
		trainer: {
			"touch " + own + "/forged", "chmod 777 " + own,
			"sh -c 'rm -f " + own + "/*/*'", "sh -c 'tee -a " + own + "/*/* </dev/null'",
		},
		otherUser: {"ls " + own, "mkdir " + store + "/jobs/uid=4243", report + "--job " + job},
	} {
		for _, attempt := range attempts {
			if said, err := c.as(uid, "ctl", attempt).CombinedOutput(); err == nil {
				t.Errorf("user %d can %s: %s", uid, attempt, said)
			}
		}
	}
	left := c.root("ctl", fmt.Sprintf("find %s %s/running -type f; find %[2]s ! -uid 4300", textfiles, store))
	if left != "" || c.logged(job) != "" {
		t.Errorf("the hooks left %q, and logged %q", left, c.logged(job))
	}
	wantStoreExamplesToWork(t, store, "sql", installed(t, "GPUPROF_TEST_TOOLS", "bin/duckdb"))
}

func TestSystemsSparkReadsTheStore(t *testing.T) {
	t.Parallel()
	spark := installed(t, "GPUPROF_TEST_SPARK", "bin/python")
	c := startSlurm(t)
	store := c.path("store")
	c.root("ctl", "mkdir "+store)
	c.configure(fmt.Sprintf("store = %q", store))
	c.submit("-N2 --gres=gpu:2", "srun "+c.train("cluster_job.py")+" --slow 1")
	c.settle()
	wantStoreExamplesToWork(t, store, "python", spark,
		"JAVA_HOME="+installed(t, "GPUPROF_TEST_SPARK", "lib/jvm"), "SPARK_LOCAL_IP=127.0.0.1", "PYSPARK_PYTHON="+spark,
		"PYSPARK_SUBMIT_ARGS=--master local[1] --conf spark.ui.enabled=false pyspark-shell")
}

// wantStoreExamplesToWork compacts a store that has a straggler, and runs the manual's code in one language on it.
func wantStoreExamplesToWork(t *testing.T, store, language, interpreter string, env ...string) {
	output(t, exec.Command(binary, "compact", "--store", store))
	page, _ := os.ReadFile("../../docs/store.md")
	examples := regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	for _, example := range examples {
		command := exec.Command(interpreter, "-c", strings.ReplaceAll(example[1], "/shared/gpuprof", store))
		command.Dir, command.Env = t.TempDir(), append(os.Environ(), env...)
		wantPhrases(t, string(output(t, command)), "trainer", "straggler")
	}
	if len(examples) == 0 {
		t.Errorf("the manual has no example in %s", language)
	}
}

func TestSlurmLosesNothingToABrokenStore(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	store := c.path("later/store")
	c.configure(fmt.Sprintf("store = %q", store))
	c.root("n1", "mkdir ../later") // It stands for a mount point with nothing mounted.
	missing := c.user(shortJob)
	c.settle()
	c.root("n1", "mount -t tmpfs -o size=4k none ../later; head -c 4096 /dev/zero >../later/filler")
	full := c.user(shortJob)
	c.settle()
	wantPhrases(t, c.logged(missing), "no such file or directory")
	wantPhrases(t, c.logged(full), "no space left on device")

	// A reboot empties /run.
	c.root("n1", "rm -rf /run/gpuprof*; umount ../later; mkdir ../later/store")
	cancelled := c.submit("-w n1", "touch sleeping; sleep 3600")
	c.awaitFiles("sleeping", 1)
	c.user("scancel " + cancelled)
	c.settle()
	for job, state := range map[string]string{missing: "COMPLETED", full: "COMPLETED", cancelled: "CANCELLED"} {
		wantPhrases(t, c.user(binary+" report --format short --store "+store+" --job "+job), state)
	}
}
