//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func (c slurmCluster) everyJobIsKept(t *testing.T) {
	store, textfiles := c.path("store"), c.path("textfiles")
	// An account of its own owns the store, as where the file server does not trust root.
	c.root("ctl", fmt.Sprintf("mkdir %s %s; chown 4300:4300 %[1]s", store, textfiles))
	c.configure(fmt.Sprintf("store = %q\ntextfile_dir = %q", store, textfiles))
	c.root("ctl", "chmod 644 ../slurm.toml")
	c.giveTasksTheHook(true)
	report := binary + " report --config " + c.path("slurm.toml") + " "

	job := c.submit("-N2 --gres=gpu:2 -J kept -A lab -t 90", `export PYTHONPATH=/mine; srun sh -c 'echo $PYTHONPATH >path-$SLURM_PROCID'
		srun `+c.python("lockstep.py")+` --rank 1 --fault slow; touch trained; until [ -e seen ]; do sleep 0.1; done`)
	eventually(t, "training", func() bool { _, err := os.Stat(c.path("home/trained")); return err == nil })
	wantDashboardToWork(t, textfiles, job)
	eventually(t, "the running job's report", func() bool {
		said := c.user(report + "--job " + job)
		return strings.Contains(said, "RUNNING") && strings.Contains(said, "Rank 1 on n2 is a straggler")
	})
	if metrics := c.root("ctl", "cat "+textfiles+"/*"); strings.Contains(metrics, "missing_ranks") {
		t.Error("a node misses the other's ranks")
	}
	c.user("touch seen")
	c.settle()

	run := c.runOf(job)
	run.wantSaid("ranges = python hook", "20 steps in each of 2 processes")
	if path := c.read("home/path-1"); path != "/mine" || run.report().Losses["marks_malformed"] > 0 {
		t.Errorf("a task's PYTHONPATH was %s, and the losses are %v", path, run.report().Losses)
	}
	c.user("rm -r trained seen path-* gpuprof-" + job)
	wantPhrases(t, c.user(report+"--job "+job), "named kept, of trainer, account lab, partition p: COMPLETED", "any of 2 nodes",
		"1h30m", "The store kept this report.", "Rank 1 on n2 is a straggler")
	wantPhrases(t, c.user(report+"--by finding --since 1h"), "straggler 1")
	wantPhrases(t, c.root("ctl", report+"--by node"), "n2 1 1 1 n1 1 0 1")
	wantPhrases(t, c.root("ctl", fmt.Sprintf(`printf '#!/bin/sh\necho "$@"; cat' >../mail; chmod +x ../mail
		GPUPROF=%s GPUPROF_STORE=%s GPUPROF_MAIL=../mail SLURM_JOB_UID=4242 SLURM_JOB_ID=%s sh %s -s subject trainer`,
		binary, store, job, script(t, "../../../slurm/mail.sh"))), "-s subject trainer", "COMPLETED", "used allocated")

	own := filepath.Join(store, "jobs/uid=4242")
	for uid, attempts := range map[int][]string{
		trainer:   {"touch " + own + "/forged", "chmod 777 " + own, "sh -c 'rm -f " + own + "/*/*'", "sh -c 'tee -a " + own + "/*/* </dev/null'"},
		otherUser: {"ls " + own, "mkdir " + store + "/jobs/uid=4243", report + "--job " + job},
	} {
		for _, attempt := range attempts {
			if said, err := c.as(uid, "ctl", attempt).CombinedOutput(); err == nil {
				t.Errorf("user %d can %s: %s", uid, attempt, said)
			}
		}
	}
	if left := c.root("ctl", fmt.Sprintf("find %s %s/running -type f; find %[2]s ! -uid 4300", textfiles, store)); left != "" || c.read("log") != "" {
		t.Errorf("the hooks left %q, and logged %q", left, c.read("log"))
	}
	c.root("ctl", binary+" compact --store "+store)
	wantStoreQueriesToWork(t, store)
}

func (c slurmCluster) brokenStore(t *testing.T) {
	store := c.path("later/store")
	c.configure(fmt.Sprintf("store = %q", store))
	c.root("n1", "mkdir ../later") // It stands for a mount point with nothing mounted.
	missing := c.user("srun -w n1 sh -c 'echo $SLURM_JOB_ID'")
	c.settle()
	c.root("n1", "mount -t tmpfs -o size=4k none ../later; head -c 4096 /dev/zero >../later/filler")
	full := c.user("srun -w n1 sh -c 'echo $SLURM_JOB_ID'")
	c.settle()
	wantPhrases(t, c.read("log"), "no such file or directory", "no space left on device")

	// A reboot empties /run.
	c.root("n1", "rm -rf /run/gpuprof*; umount ../later; mkdir ../later/store")
	cancelled := c.submit("-w n1", "touch sleeping; sleep 60")
	eventually(t, "the job", func() bool { _, err := os.Stat(c.path("home/sleeping")); return err == nil })
	c.user("scancel " + cancelled)
	c.settle()
	for job, state := range map[string]string{missing: "COMPLETED", full: "COMPLETED", cancelled: "CANCELLED"} {
		wantPhrases(t, c.user(binary+" report --format short --store "+store+" --job "+job), state)
	}
	c.root("ctl", ": >../log")
}

// wantDashboardToWork runs its queries on a Prometheus that scrapes node_exporter.
func wantDashboardToWork(t *testing.T, textfiles, job string) {
	address := fmt.Sprint("127.0.0.1:", freePort(t))
	background(t, exec.Command(onPath(t, "prometheus-node-exporter"), "--collector.disable-defaults", "--collector.textfile",
		"--collector.textfile.directory="+textfiles, "--web.listen-address="+address))
	query := scraping(t, address, "")
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, _ := os.ReadFile("../../docs/examples/monitoring/dashboard.json")
	if err := json.Unmarshal(text, &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			expression := strings.NewReplacer("$cluster", "test", "$jobid", job).Replace(target.Expr)
			eventually(t, expression, func() bool { return query(expression) != "" })
		}
	}
	if failures := query("node_textfile_scrape_error"); failures != "0" {
		t.Errorf("node_exporter had %s errors", failures)
	}
}

func TestTheAlertsFireOnTheirCausesAlone(t *testing.T) {
	t.Parallel()
	wantPhrases(t, string(output(t, exec.Command(onPath(t, "promtool"), "test", "rules", script(t, "alerts-test.yml")))), "SUCCESS")
}

func wantStoreQueriesToWork(t *testing.T, store string) {
	page, _ := os.ReadFile("../../docs/store.md")
	interpreters := map[string][]string{
		"sql":    {installed(t, "GPUPROF_TEST_TOOLS", "bin/duckdb"), "-c"},
		"python": {installed(t, "GPUPROF_TEST_SPARK", "bin/python"), "-c"},
	}
	examples := regexp.MustCompile("(?s)```(sql|python)\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	for _, example := range examples {
		argv := interpreters[example[1]]
		command := exec.Command(argv[0], argv[1], strings.ReplaceAll(example[2], "/shared/gpuprof", store))
		command.Dir = t.TempDir()
		command.Env = append(os.Environ(), "JAVA_HOME="+installed(t, "GPUPROF_TEST_SPARK", "lib/jvm"), "SPARK_LOCAL_IP=127.0.0.1",
			"PYSPARK_PYTHON="+argv[0], "PYSPARK_SUBMIT_ARGS=--master local[1] --conf spark.ui.enabled=false pyspark-shell")
		wantPhrases(t, string(output(t, command)), "trainer", "straggler")
	}
	if len(examples) < 2 {
		t.Errorf("found %d examples", len(examples))
	}
}
