//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestSlurmHooksAloneProfileAJobOnTwoNodes(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	// The neighbour takes each node's first two cards, so that the job's own 0 and 1 are /dev/nvidia2 and 3.
	// NVML numbers those 1 and 0.
	neighbour := c.submit("-N2 --gres=gpu:2", "export SECRET=hunter2; touch neighbour; "+untilReleased)
	c.awaitFiles("neighbour", 1)
	job := c.submit("-N2 --gres=gpu:2 -J ddp",
		"export SECRET=hunter2; srun true; srun "+c.train("cluster_job.py")+"; "+untilReleased)
	meddle := fmt.Sprintf("kill -0 %d || ls gpuprof-%s", c.noted("n1", neighbour), neighbour)
	said, _ := c.as(otherUser, "n1", meddle).CombinedOutput()
	wantPhrases(t, string(said), "Operation not permitted", "Permission denied")
	c.awaitCards(neighbour, 4)
	c.awaitCards(job, 4)
	c.release()

	run := c.runOf(job)
	run.wantRows("SELECT host, rank, count(*), min(probe_cost_ns) > 0 FROM steps GROUP BY ALL ORDER BY ALL",
		"n1,0,20,true", "n2,1,20,true")
	run.wantRows("SELECT DISTINCT host, uuid FROM gpu ORDER BY ALL", "n1,GPU-0", "n1,GPU-1", "n2,GPU-0", "n2,GPU-1")
	run.wantSaid("python /", "cluster_job.py", "Slurm job "+job+", named ddp", "20 steps in each of 2 processes",
		"on 2 hosts", "probes = ebpf")
	run.wantSavedReportToBeCurrent()
	run.report().wantRankFindings(t)
	c.wantOwnedAndClosed(run)
	c.runOf(neighbour).wantRows("SELECT (SELECT count(*) FROM steps), min(uuid) FROM gpu", "0,GPU-2")
	wantNoSecretBelow(t, c.path("home", "gpuprof-"+job))
	if logged := c.logged(job) + c.logged(neighbour); logged != "" {
		t.Errorf("the hooks logged %q", logged)
	}
}

// This slurmd has read gres.conf already, and has no plug-in that would say how it found the cards.
func TestSlurmHooksSampleNoCardThatMayBeANeighbours(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	c.root("ctl", "echo AutoDetect=full >../gres.conf")
	// Its numbers are 0 to 2. As device files those are NVML's 3 to 1.
	job := c.submit("-w n1 --gres=gpu:3", untilReleased)
	c.awaitCards(job, 2)
	c.release()
	run := c.runOf(job)
	run.wantRows("SELECT DISTINCT uuid FROM gpu ORDER BY ALL", "GPU-1", "GPU-2")
	run.wantSaid("cannot tell which cards")
}

// Root starts the process as the namespace/linux plug-in of Slurm 25.11 would.
func TestSlurmHooksFollowAJobInAUserNamespaceOfRoots(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	job := c.submit("-w n1", "touch inside; "+untilReleased)
	c.awaitFiles("inside", 1)
	c.root("n1", fmt.Sprintf(`mkfifo ../mapped
		unshare -U --keep-caps sh -c 'read _ <../mapped
			exec setpriv --reuid 4242 --regid 4242 --clear-groups --inh-caps=-all %s --steps 12' &
		until [ "$(readlink /proc/$!/ns/user)" != "$(readlink /proc/$$/ns/user)" ]; do sleep 0.01; done
		for map in uid_map gid_map; do echo 0 0 65536 >/proc/$!/$map; done
		for step in $(find /sys/fs/cgroup -path '*/job_%s/step_batch*' -name cgroup.procs); do
			[ -z "$(cat $step)" ] || batch="$batch $step"
		done
		for step in $batch; do echo $! >$step; done
		echo >../mapped; wait $!`, c.train("planted.py"), job))
	c.release()
	c.runOf(job).wantSaid("12 steps", "planted.py:")
}

func TestSlurmHooksNameAStuckRank(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	c.configure(`hang_after = "4s"`)
	job := c.submit("-N2", "srun "+c.train("cluster_job.py")+" --stuck 1")
	diagnosis := []string{"rank 1 on n2 never arrived", "rank 0 in comm after 5 steps"}
	c.awaitFiles("stuck", 1)
	c.awaitReport(job, diagnosis...)
	eventually(t, "a warning", func() bool { return strings.Contains(c.logged(job), "the job may have hung") })
	if state := c.user("squeue -h -o %T"); state != "RUNNING" {
		t.Errorf("the job is %s", state)
	}
	c.user("scancel " + job)
	c.settle()
	run := c.runOf(job)
	run.report().wantRankFindings(t, "hang 1 forward")
	run.wantSaid(diagnosis...)
}

// There is no store. Slurm tells the epilog of the first two that they exited 0.
func TestSlurmRunsHaveTheirJobsFinalStates(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	const waiting = "trap 'exit 0' TERM; touch waiting-$SLURM_JOB_ID; sleep 3600 & wait"
	cancelled, timedOut := c.submit("-N2", waiting), c.submit("-w n1 -t 60", waiting)
	c.awaitFiles("waiting-*", 2)
	c.root("ctl", "scancel "+cancelled+"; scontrol update job "+timedOut+" EndTime=now+1")
	states := map[string]string{
		cancelled: "CANCELLED", timedOut: "TIMEOUT",
		c.submit("-N2", "true"): "COMPLETED", c.submit("", "exit 3"): "FAILED",
	}
	c.settle()
	for job, want := range states {
		run := c.runOf(job)
		if got := run.report().Job.Scheduled["state"]; got != want {
			t.Errorf("job %s ended as %v, want %s", job, got, want)
		}
		run.wantSavedReportToBeCurrent()
		c.wantOwnedAndClosed(run)
	}
}

func TestSlurmHooksRecordEachKindOfJob(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	array := c.submit("--array 3-4 -w n1", "echo $SLURM_JOB_ID >task-$SLURM_ARRAY_TASK_ID; "+untilReleased)
	mixed := c.submit("-w n1 : -w n2", "srun true : true")
	background(t, c.as(trainer, "ctl", "exec srun -w n2 sh -c 'echo $SLURM_JOB_ID >plain; "+untilReleased+"'"))
	// Only a job's processes tell its command and its place in an array.
	for _, name := range []string{"task-3", "task-4", "plain"} {
		eventually(t, name, func() bool { return c.read("home", name) != "" })
		c.awaitProcess(c.read("home", name))
	}
	c.release()

	for _, index := range []string{"3", "4"} {
		got := c.runOf(c.read("home/task-" + index)).report().Job.Scheduled
		if got["array_id"] != array || got["index"] != index {
			t.Errorf("task %s of array %s is %v", index, array, got)
		}
	}
	c.runOf(c.read("home/plain")).wantSaid("until [ -e released ]", "on n2")
	wantPhrases(t, reads(t, 0, "report", c.runOf(mixed).runDir()), "on 2 hosts")
}

func TestSlurmHooksRecordEachAttemptOfARequeuedJob(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	job := c.submit("-w n2 --requeue", `touch started$SLURM_RESTART_COUNT; [ -n "$SLURM_RESTART_COUNT" ] || sleep 3600`)
	c.awaitFiles("started", 1)
	c.requeue(job)
	c.awaitFiles("started1", 1)
	c.settle()
	if report := c.runOf(job).report(); len(report.Attempts) != 2 || !report.Complete {
		t.Errorf("want two whole attempts: %+v", report)
	}
	states := c.user(`sed -n 's/.*"state": "\([A-Z]*\)".*/\1/p' gpuprof-` + job + "/manifest-* | sort")
	if states != "COMPLETED\nREQUEUED" {
		t.Errorf("the attempts have %s", states)
	}
}

func TestSlurmSettingsChooseJobs(t *testing.T) {
	t.Parallel()
	c := startSlurm(t)
	c.configure("output = '" + c.path("home/{user}/{job}") + "'\nskip_partitions = ['Debug ,']\ngpu_jobs_only = true")
	wanted := map[string]bool{}
	for flags, want := range map[string]bool{
		"--gres=gpu:1":                     true,
		"":                                 false,
		"--comment 'x,gpuprof'":            true,
		"--gres=gpu:1 --comment nogpuprof": false,
		"--gres=gpu:1 -p debug":            false,
	} {
		wanted[c.submit(flags, "true")] = want
	}
	c.settle()
	writeFiles(t, c.dir, map[string]string{"disabled": ""})
	wanted[c.submit("--gres=gpu:1", "true")] = false
	c.settle()
	for job, want := range wanted {
		if _, err := os.Stat(c.path("home/trainer", job, "report.txt")); (err == nil) != want {
			t.Errorf("job %s: %v, want a report: %v", job, err, want)
		}
	}
}

func TestSlurmCheckSaysWhatWouldNotWork(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	writeFiles(t, dir, map[string]string{"slurm.conf": "PartitionName=gpu"})
	for settings, want := range map[string]struct {
		code int
		said string
	}{
		"dcgm_exporter = 'tcp://n1:9400'": {2, "dcgm_exporter is not an HTTP address"},
		"skip_partitions = ['gpus']":      {2, `no partition "gpus"`},
		"device_timing = 'yes'":           {2, `device_timing "yes"; give on or off`},
		"capture = 'auto'":                {0, "has no TaskProlog"},
		"hook_dir = '/etc/passwd'":        {0, "not a directory"},
		"store = '/proc/absent'":          {0, "cannot use store"},
		"squeue = 'squeue -M c'":          {0, "cannot run squeue"},
		"hook_dir = '/proc/absent'":       {0, "cannot use hook_dir"},
	} {
		writeFiles(t, dir, map[string]string{"slurm.toml": settings})
		check := exec.Command(binary, "slurm", "check", "--config", dir+"/slurm.toml")
		check.Env = []string{"SLURM_CONF=" + dir + "/slurm.conf"}
		said, _ := check.CombinedOutput()
		if check.ProcessState.ExitCode() != want.code || !strings.Contains(string(said), want.said) {
			t.Errorf("with %s, it gave %v and said:\n%s", settings, check.ProcessState, said)
		}
	}
}
