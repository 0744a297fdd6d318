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

	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// slurmCluster has two nodes, n1 and n2, and a controller, ctl. Each test has its own.
type slurmCluster struct {
	*cluster
	// cards are variables that give a process four stand-in cards.
	cards string
}

// holdJob ends the cluster's prolog. On a busy machine the shipped prolog returns before its recorder is ready, and
// a short job would be missed. This waits until the recorder's starter has let go of the prolog's pipe.
const holdJob = `
read -r starter _ <"/run/gpuprof/slurm-$SLURMD_NODENAME-$SLURM_JOB_ID.starter"
while [ -p "/proc/$starter/fd/2" ]; do /bin/sleep 0.05; done
`

// untilReleased is a script that lasts until the test calls release.
const untilReleased = "until [ -e released ]; do sleep 0.2; done"

// startSlurm installs the hook scripts that are shipped.
func startSlurm(t *testing.T) slurmCluster {
	needFullSpeed(t)
	needRoot(t)
	if _, err := exec.LookPath("/usr/sbin/slurmctld"); err != nil {
		tracertest.Skip(t, "%v; `make test` installs it", err)
	}
	var cards []tracertest.Card
	for n := range 4 {
		cards = append(cards, tracertest.Card{UUID: fmt.Sprint("GPU-", n), BusyPct: 90, SMActivePct: 50})
	}
	cards[3].ClockReasons = 0x40 // The first that Slurm gives out is too hot.
	variables, nvml := tracertest.NVML(t, cards...)
	output(t, exec.Command("chmod", "-R", "a+rX", filepath.Dir(nvml)))
	c := slurmCluster{newCluster(t, "slurm"), variables[0] + " " + libraryPath(nvml)[0]}
	c.installHook("prolog", holdJob)
	c.installHook("epilog", "")
	c.giveTasksTheHook(false)
	c.configure("")
	c.do("up")
	return c
}

// installHook has Slurm run a shipped hook and then a script. A hook that fails drains its node, which settle sees.
func (c slurmCluster) installHook(hook, then string) {
	writeFiles(c.t, c.dir, map[string]string{
		hook: fmt.Sprintf("#!/bin/sh\n%s GPUPROF=%s '%s' --config %s --log %s || exit\n%s",
			c.cards, binary, script(c.t, "../../../slurm/"+hook+".sh"), c.path("slurm.toml"), c.path("log"), then),
	})
}

func (c slurmCluster) giveTasksTheHook(gives bool) {
	text := []byte("#!/bin/sh\n")
	if gives {
		text, _ = os.ReadFile("../../slurm/task-prolog.sh")
	}
	writeFiles(c.t, c.dir, map[string]string{"task-prolog": string(text)})
	succeed(c.t, os.Chmod(c.path("task-prolog"), 0o755))
}

func (c slurmCluster) configure(settings string) {
	succeed(c.t, os.WriteFile(c.path("slurm.toml"), []byte(settings), 0o644))
}

// as gives a shell command of a user's on a host.
func (c slurmCluster) as(uid int, host, script string) *exec.Cmd {
	const variables = "export GLOO_SOCKET_IFNAME=eth0 PYTHONDONTWRITEBYTECODE=1\n"
	return c.command("on", host, fmt.Sprint(uid), "sh", "-ec", variables+script)
}

func (c slurmCluster) user(script string) string {
	c.t.Helper()
	return strings.TrimSpace(string(output(c.t, c.as(trainer, "ctl", script))))
}

func (c slurmCluster) root(host, script string) string {
	c.t.Helper()
	return strings.TrimSpace(string(output(c.t, c.as(0, host, script))))
}

// submit gives the id of a batch job.
func (c slurmCluster) submit(flags, script string) string {
	c.t.Helper()
	return c.user("sbatch --parsable " + flags + " <<'END'\n#!/bin/sh\n" + script + "\nEND")
}

// requeue is for a cluster's only job.
func (c slurmCluster) requeue(job string) {
	c.root("ctl", "scontrol requeue "+job)
	eventually(c.t, "the requeue", func() bool { return c.user("squeue -h -o %T -j "+job) == "PENDING" })
	c.awaitNoGpuprof()
	// A node refuses the new attempt for the second in which it ended the old.
	c.root("ctl", "sleep 2; scontrol update job "+job+" StartTime=now")
}

// release ends the jobs that run untilReleased, and settles.
func (c slurmCluster) release() {
	c.t.Helper()
	writeFiles(c.t, c.dir, map[string]string{"home/released": ""})
	c.settle()
	succeed(c.t, os.Remove(c.path("home/released")))
}

// settle waits for every job and epilog to end, and checks that they harmed no node and left no process.
func (c slurmCluster) settle() {
	c.t.Helper()
	c.awaitIdleNodes()
	c.awaitNoGpuprof()
}

func (c slurmCluster) awaitIdleNodes() {
	c.t.Helper()
	var queue string
	defer func() {
		if queue != "" {
			logs, _ := shell(c.dir, "tail -n 30 log *.out").CombinedOutput()
			c.t.Logf("%s\n%s", queue, logs)
		}
	}()
	eventually(c.t, "the jobs to end", func() bool {
		queue = c.user("squeue -h")
		return queue == ""
	})
	if states := c.user("sinfo -h -p p -o '%D %t'"); states != "2 idle" {
		c.t.Fatalf("the nodes are %s", states)
	}
}

func (c slurmCluster) awaitNoGpuprof() {
	c.t.Helper()
	eventually(c.t, "gpuprof to be gone", func() bool { return len(c.gpuprofs()) == 0 })
}

// gpuprofs lists the pids of gpuprof's processes in this cluster's cgroups.
func (c slurmCluster) gpuprofs() (pids []string) {
	for pid := range strings.FieldsSeq(c.do("pids")) {
		if program, _ := os.Readlink("/proc/" + pid + "/exe"); program == binary {
			pids = append(pids, pid)
		}
	}
	return pids
}

// noted gives a pid that the hooks have noted on a node: for "JOB" its recorder's, and for "JOB.keeper" its keeper's.
func (c slurmCluster) noted(node, name string) (pid int) {
	c.t.Helper()
	_, err := fmt.Sscan(c.root(node, "cat /run/gpuprof/slurm-"+node+"-"+name), &pid)
	succeed(c.t, err)
	return pid
}

// awaitProcess waits until a job's recorder has found one. It can miss a job of under a second.
func (c slurmCluster) awaitProcess(job string) {
	c.t.Helper()
	eventually(c.t, "a process of job "+job, func() bool {
		run, err := trace.Open(c.path("home", "gpuprof-"+job))
		return err == nil && run.Manifests[0].Processes > 0
	})
}

// awaitCards waits until so many cards have a sample on disk. The table's first file is no sign, since it is empty.
func (c slurmCluster) awaitCards(job string, count int) {
	c.t.Helper()
	eventually(c.t, "the cards' samples", func() bool {
		cards := map[string]bool{}
		if run, err := trace.Open(c.path("home", "gpuprof-"+job)); err == nil {
			run.Scan(func(rows trace.Rows) {
				for _, sample := range rows.GPU {
					cards[sample.Host+sample.UUID] = true
				}
			})
		}
		return len(cards) >= count
	})
}

// awaitReport waits until the report of a job that is running has every phrase.
func (c slurmCluster) awaitReport(job string, phrases ...string) {
	c.t.Helper()
	for _, phrase := range phrases {
		eventually(c.t, fmt.Sprintf("%q in the report", phrase), func() bool {
			text, _ := exec.Command(binary, "report", c.path("home", "gpuprof-"+job)).Output()
			return strings.Contains(strings.Join(strings.Fields(string(text)), " "), phrase)
		})
	}
}

// logged gives what the hooks have logged of a job. One that ran out of time says so, which is no fault of its own.
func (c slurmCluster) logged(job string) (lines string) {
	for line := range strings.Lines(c.read("log")) {
		if strings.Contains(line, "slurm-"+job+": ") && !strings.Contains(line, "log: gave up after") {
			lines += line
		}
	}
	return lines
}

func (c slurmCluster) runOf(job string) *invocation {
	return runAt(c.t, c.path("home", "gpuprof-"+job))
}

func (c slurmCluster) wantOwnedAndClosed(run *invocation) {
	c.t.Helper()
	find := exec.Command("find", "-H", run.runDir(), "!", "-uid", fmt.Sprint(trainer), "-o", "-perm", "/077")
	if strays := output(c.t, find); len(strays) > 0 {
		c.t.Errorf("these are not the user's alone:\n%s", strays)
	}
}

// wantSavedReportToBeCurrent is for a run from runAt.
func (i *invocation) wantSavedReportToBeCurrent() {
	i.t.Helper()
	if fromRows := output(i.t, exec.Command(binary, "report", i.runDir())); string(fromRows) != i.stderr.String() {
		i.t.Errorf("the rows give another report than report.txt:\n%s", fromRows)
	}
}

// wantRankFindings takes those that blame a rank, as wantFindings does. On a busy machine a rank can truly straggle, so
// a straggler counts only if one is wanted.
func (r jsonReport) wantRankFindings(t *testing.T, want ...string) {
	t.Helper()
	ids := []string{"hang", "missing_ranks", "truncated_rank"}
	if strings.Contains(fmt.Sprint(want), "straggler") {
		ids = append(ids, "straggler")
	}
	r.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f finding) bool { return !slices.Contains(ids, f.ID) })
	r.wantFindings(t, want...)
}
