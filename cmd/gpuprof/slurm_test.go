//go:build linux && cgo

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestSlurm(t *testing.T) {
	needFullSpeed(t)
	cluster := startSlurm(t)
	for _, test := range []struct {
		name string
		run  func(slurmCluster, *testing.T)
	}{
		{"hooks alone profile a job on two nodes", slurmCluster.hooksAlone},
		{"the task prolog, the store and the metrics", slurmCluster.everyJobIsKept},
		{"scripts behave as they do bare, and are hooked", slurmCluster.scriptsBehaveAsBare},
		{"tasks in Pyxis's containers run, and are hooked", slurmCluster.pyxis},
		{"a broken store delays and loses nothing", slurmCluster.brokenStore},
		{"a job in a user namespace of root's", slurmCluster.userNamespace},
		{"a card that may be a neighbour's is not sampled", slurmCluster.uncertainCards},
		{"hooks name a stuck rank", slurmCluster.stuckRank},
		{"srun gpuprof run", slurmCluster.wrapper},
		{"a fixed directory stops no job", slurmCluster.fixedDirectory},
		{"signals reach a wrapped job", slurmCluster.signals},
		{"a run has the job's final state", slurmCluster.finalStates},
		{"kinds of job", slurmCluster.kindsOfJob},
		{"settings choose jobs", slurmCluster.choices},
		{"failures drain no node", slurmCluster.failures},
		{"a slow node records late", slurmCluster.slowNode},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(cluster.with(t), t) })
	}
	cluster.wantQuickHooks(t)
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

func (c slurmCluster) wantQuickHooks(t *testing.T) {
	took := map[string][]int{}
	for line := range strings.Lines(c.read("times")) {
		var hook string
		var status, ms int
		if _, err := fmt.Sscan(line, &hook, &status, &ms); err != nil || status != 0 {
			t.Errorf("a hook noted %q", line)
		}
		took[hook] = append(took[hook], ms)
	}
	// The deadlines are a promise to Slurm, and no matter of speed.
	for hook, limit := range map[string]int{"prolog": 500, "epilog": 2000} {
		times := slices.Sorted(slices.Values(took[hook]))
		if len(times) == 0 {
			t.Fatalf("no %s ran", hook)
		}
		if t.Logf("%d %ss took a median of %d ms, and at most %d", len(times), hook, times[len(times)/2], slices.Max(times)); slices.Max(times) > limit {
			t.Errorf("the limit is %d ms", limit)
		}
	}
}

func (c slurmCluster) wantOwnedAndClosed(run *invocation) {
	if strays := output(c.t, exec.Command("find", "-H", run.runDir(), "!", "-uid", fmt.Sprint(trainer), "-o", "-perm", "/077")); len(strays) > 0 {
		c.t.Errorf("these are not the user's alone:\n%s", strays)
	}
}

func (c slurmCluster) hooksAlone(t *testing.T) {
	// The neighbour takes each node's first two cards, so that the job's own 0 and 1 are /dev/nvidia2 and 3. NVML numbers those 1 and 0.
	neighbour := c.submit("-N2 --gres=gpu:2", "SECRET=hunter2 exec sleep 60")
	eventually(t, "the neighbour", func() bool { return c.user("squeue -h -t R -o %i") == neighbour })
	job := c.submit("-N2 --gres=gpu:2 -J ddp", "export SECRET=hunter2; srun true; srun "+c.python("lockstep.py"))
	if said, err := c.as(otherUser, "n1", "kill -0 "+strings.Fields(c.gpuprofs()[0])[0]+" || ls gpuprof-"+neighbour).CombinedOutput(); err == nil {
		t.Errorf("another user can stop or read a recording: %s", said)
	}
	eventually(t, "the job's end", func() bool { return c.user("squeue -h -o %i") == neighbour })
	c.user("scancel " + neighbour)
	c.settle()

	run := c.runOf(job)
	run.wantRows("SELECT host, rank, count(*), min(probe_cost_ns) > 0 FROM steps GROUP BY ALL ORDER BY ALL", "n1,0,20,true", "n2,1,20,true")
	run.wantRows("SELECT DISTINCT host, uuid FROM gpu ORDER BY ALL", "n1,GPU-0", "n1,GPU-1", "n2,GPU-0", "n2,GPU-1")
	run.wantSaid("python /", "lockstep.py", "Slurm job "+job+", named ddp", "20 steps in each of 2 processes", "on 2 hosts", "probes = ebpf")
	if fromRows := output(t, exec.Command(binary, "report", run.runDir())); string(fromRows) != run.stderr.String() {
		t.Errorf("the rows give another report than report.txt:\n%s", fromRows)
	}
	run.report().wantNamed(t)
	c.wantOwnedAndClosed(run)
	c.runOf(neighbour).wantRows("SELECT (SELECT count(*) FROM steps), min(uuid) FROM gpu", "0,GPU-2")
	if found, _ := exec.Command("grep", "-rl", "hunter2", run.runDir()+"/").Output(); len(found) > 0 || c.read("log") != "" {
		t.Errorf("the environment is in %q, and the log has %q", found, c.read("log"))
	}
}

// This slurmd read gres.conf long ago, and has no plug-in that would say how it found the cards.
func (c slurmCluster) uncertainCards(t *testing.T) {
	c.root("ctl", "mv ../gres.conf ../gres.kept; echo AutoDetect=full >../gres.conf")
	defer c.root("ctl", "mv ../gres.kept ../gres.conf")
	// Its numbers are 0 to 2. As device files those are NVML's 3 to 1.
	job := c.submit("-w n1 --gres=gpu:3", "until ls gpuprof-$SLURM_JOB_ID/gpu/*.parquet; do sleep 0.2; done")
	c.settle()
	run := c.runOf(job)
	run.wantRows("SELECT DISTINCT uuid FROM gpu ORDER BY ALL", "GPU-1", "GPU-2")
	run.wantSaid("cannot tell which cards")
}

// Root starts the process as the namespace/linux plug-in of Slurm 25.11 would.
func (c slurmCluster) userNamespace(t *testing.T) {
	job := c.submit("-w n1", "touch inside; until [ -e left ]; do sleep 0.1; done")
	eventually(t, "the job", func() bool { _, err := os.Stat(c.path("home/inside")); return err == nil })
	c.root("n1", fmt.Sprintf(`mkfifo ../mapped
		unshare -U --keep-caps sh -c 'read _ <../mapped; exec setpriv --reuid 4242 --regid 4242 --clear-groups --inh-caps=-all %s --steps 12' &
		until [ "$(readlink /proc/$!/ns/user)" != "$(readlink /proc/$$/ns/user)" ]; do sleep 0.01; done
		for map in uid_map gid_map; do echo 0 0 65536 >/proc/$!/$map; done
		for step in $(find /sys/fs/cgroup -path '*/job_%s/step_batch*' -name cgroup.procs); do [ -z "$(cat $step)" ] || batch="$batch $step"; done
		for step in $batch; do echo $! >$step; done
		echo >../mapped; wait $!; touch left`, c.python("planted.py"), job))
	c.settle()
	c.runOf(job).wantSaid("12 steps", "planted.py:")
}

func (c slurmCluster) stuckRank(t *testing.T) {
	c.configure(`hang_after = "2s"`)
	job := c.submit("-N2", "srun "+c.python("lockstep.py")+" --rank 1 --fault stuck --seconds 600")
	eventually(t, "a warning", func() bool { return strings.Contains(c.read("log"), "slurm-"+job+": the job may have hung") })
	if state := c.user("squeue -h -o %T"); state != "RUNNING" {
		t.Errorf("the job is %s", state)
	}
	c.user("scancel " + job)
	c.settle()
	run := c.runOf(job)
	run.report().wantNamed(t, "hang 1 forward")
	run.wantSaid("rank 1 on n2 never arrived", "rank 0 in comm after 5 steps")
}

func (c slurmCluster) wrapper(t *testing.T) {
	launcher, _ := installCopy(t)
	job := c.submit("-N2 -n3 --gres=gpu:2 -o wrapper.out", fmt.Sprintf("%s srun %s run -- %s --rank 2 --fault slow\n%[2]s run -o outside -- srun true", c.cards, launcher, c.python("lockstep.py")))
	c.settle()
	if printed := c.read("home/wrapper.out"); strings.Count(printed, "Saved in gpuprof-"+job+".0") != 1 || strings.Count(printed, "steps in each of") != 1 {
		t.Errorf("want one report of the step:\n%s", printed)
	}
	run := c.runOf(job + ".0")
	run.wantRows("SELECT host, rank, count(*) FROM steps GROUP BY ALL ORDER BY ALL", "n1,0,20", "n1,1,20", "n2,2,20")
	run.wantRows("SELECT count(*), max(covered) < 1.2 FROM (SELECT sum(interval_ns) / (epoch_ns(max(time)) - min(epoch_ns(time) - interval_ns)) AS covered FROM gpu GROUP BY host, uuid)", "4,true")
	run.report().wantNamed(t, "straggler 2 forward")
	run.wantSaid("20 steps in each of 3 processes", "Rank 2 on n2 is a straggler", "step 0")
	runAt(t, c.path("home/outside")).wantSaid("put srun first")

	hooks := c.runOf(job)
	hooks.wantRows("SELECT count(*) FROM steps", "0")
	hooks.wantSaid("was not probed twice")
}

func (c slurmCluster) fixedDirectory(t *testing.T) {
	const flags = "--comment nogpuprof --open-mode append -o fixed.out "
	marking := func(dir, then string) string {
		return "srun " + binary + " run -o " + dir + " -- sh -c '" + tenSteps + then + "'\n"
	}
	requeued := c.submit(flags+"-N2 --requeue",
		marking("fixed", `; touch up-$SLURM_PROCID; [ -n "$SLURM_RESTART_COUNT" ] || sleep 60`)+marking("fixed", ""))
	eventually(t, "the first attempt", func() bool { return c.user("ls up-* 2>/dev/null | wc -l") == "2" })
	c.requeue(requeued)
	c.settle()
	c.user("rm up-*")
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
	printed := c.read("home/fixed.out")
	if reports := c.user("ls tasks*/report.txt | wc -l"); reports != "4" || strings.Count(printed, "so this run goes to") != 4 {
		t.Errorf("the array left %s reports, and the jobs printed:\n%s", reports, printed)
	}
}

func (c slurmCluster) requeue(job string) {
	c.root("ctl", "scontrol requeue "+job)
	eventually(c.t, "the requeue", func() bool { return c.user("squeue -h -o %T -j "+job) == "PENDING" })
	// A node refuses the new attempt for the second in which it ended the old.
	c.root("ctl", "sleep 2; scontrol update job "+job+" StartTime=now")
}

func (c slurmCluster) signals(t *testing.T) {
	job := c.submit("-N2 --comment nogpuprof", "srun "+binary+` run -- sh -c 'trap "touch usr1-$SLURM_PROCID" USR1; touch up-$SLURM_PROCID; while :; do sleep 0.1; done'`)
	both := func(name string) func() bool {
		return func() bool { return c.user("ls "+name+"-* 2>/dev/null | wc -l") == "2" }
	}
	eventually(t, "the tasks", both("up"))
	c.user("scancel --signal=USR1 " + job)
	eventually(t, "USR1", both("usr1"))
	c.user("scancel " + job)
	c.settle()
	run := c.runOf(job + ".0")
	if run.wantSaid("Killed by SIGTERM", "on 2 hosts"); !run.report().Complete {
		t.Error("the run is incomplete")
	}
}

// There is no store. Slurm tells the epilog of the first two that they exited 0.
func (c slurmCluster) finalStates(t *testing.T) {
	const waiting = "trap 'exit 0' TERM; touch waiting-$SLURM_JOB_ID; sleep 600 & wait"
	cancelled, timedOut := c.submit("-N2", waiting), c.submit("-w n1 -t 5", waiting)
	eventually(t, "the jobs", func() bool { return c.user("ls waiting-* 2>/dev/null | wc -l") == "2" })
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
		if fromRows := output(t, exec.Command(binary, "report", run.runDir())); string(fromRows) != run.stderr.String() {
			t.Errorf("report.txt is not the report of the finished run:\n%s", fromRows)
		}
		c.wantOwnedAndClosed(run)
	}
}

func (c slurmCluster) kindsOfJob(t *testing.T) {
	array := c.submit("--array 3-4 -w n1", "echo $SLURM_JOB_ID >task-$SLURM_ARRAY_TASK_ID; sleep 1")
	mixed := c.submit("-w n1 : -w n2", "srun sleep 1 : sleep 1")
	requeued := c.submit("-w n2 --requeue", `touch started$SLURM_RESTART_COUNT; [ -n "$SLURM_RESTART_COUNT" ] || sleep 60`)
	plain := c.user("srun -w n2 sh -c 'sleep 1; echo $SLURM_JOB_ID'")
	eventually(t, "the first attempt", func() bool { _, err := os.Stat(c.path("home/started")); return err == nil })
	eventually(t, "its recorder", func() bool { return c.user("ls gpuprof-"+requeued+"/manifest-* 2>/dev/null || true") != "" })
	c.requeue(requeued)
	c.settle()

	for _, index := range []string{"3", "4"} {
		if s := c.runOf(c.read("home/task-" + index)).report().Job.Scheduled; s["array_id"] != array || s["index"] != index {
			t.Errorf("task %s of array %s is %v", index, array, s)
		}
	}
	c.user("test -e started1")
	c.runOf(plain).wantSaid("sleep", "on n2")
	if report := c.runOf(requeued).report(); len(report.Attempts) != 2 || !report.Complete {
		t.Errorf("a requeued job should have two whole attempts: %+v", report)
	}
	states := c.user(`sed -n 's/.*"state": "\([A-Z]*\)".*/\1/p' gpuprof-` + requeued + "/manifest-* | sort")
	if states != "COMPLETED\nREQUEUED" {
		t.Errorf("a requeued job's attempts have %s", states)
	}
	c.runOf(mixed).wantSaid("on 2 hosts")
}

func (c slurmCluster) choices(t *testing.T) {
	c.configure("output = '" + c.path("home/{user}/{job}") + "'\nskip_partitions = ['Debug ,']\ngpu_jobs_only = true")
	wanted := map[string]bool{}
	for flags, want := range map[string]bool{"--gres=gpu:1": true, "": false, "--comment 'x,gpuprof'": true, "--gres=gpu:1 --comment nogpuprof": false, "--gres=gpu:1 -p debug": false} {
		wanted[c.submit(flags, "true")] = want
	}
	c.settle()
	writeFiles(t, c.dir, map[string]string{"disabled": ""})
	wanted[c.submit("--gres=gpu:1", "true")] = false
	c.settle()
	_ = os.Remove(c.path("disabled"))
	for job, want := range wanted {
		if _, err := os.Stat(c.path("home/trainer", job, "report.txt")); (err == nil) != want {
			t.Errorf("job %s: %v, want a report: %v", job, err, want)
		}
	}
}

func (c slurmCluster) failures(t *testing.T) {
	c.root("n1", fmt.Sprintf("mkdir ../full ../locked ../secret; chmod 700 ../secret; mount -t tmpfs -o size=4k,mode=777 none ../full; head -c 4096 /dev/zero >../full/filler; ln -s %s linked", c.path("secret")))
	for settings, logged := range map[string]string{
		"output = '" + c.path("full/{job}") + "'":   "no space left on device",
		"output = '" + c.path("locked/{job}") + "'": "permission denied",
		"output = '{workdir}/linked/{job}'":         "permission denied",
		"budget = 1%":                               "slurm.toml:1: ",
		"memory_limit = '32MiB'\nmax_size = '1B'":   "",
	} {
		c.configure(settings)
		job := c.user("srun -w n1 sh -c 'sleep 0.6; echo $SLURM_JOB_ID'")
		if c.settle(); logged == "" {
			c.runOf(job).wantSaid("rows over size cap")
		} else if !slices.ContainsFunc(strings.Split(c.read("log"), "\n"), func(line string) bool {
			return strings.Contains(line, "slurm-"+job+": ") && strings.Contains(line, logged)
		}) {
			t.Errorf("with %s, the log lacks %q:\n%s", settings, logged, c.read("log"))
		}
	}
	if written, _ := os.ReadDir(c.path("secret")); len(written) > 0 {
		t.Errorf("a link led it to write %v", written)
	}

	c.configure("")
	for signal, logged := range map[syscall.Signal]string{syscall.SIGKILL: "the recorder ended before the job", syscall.SIGSTOP: ""} {
		job := c.submit("-N2", "touch running-$SLURM_JOB_ID; sleep 60")
		eventually(t, "both recorders", func() bool { return c.user("ls running-"+job+" gpuprof-"+job+"/manifest-* 2>/dev/null | wc -l") == "3" })
		var pid int
		_, _ = fmt.Sscan(c.root("n2", "cat /run/gpuprof/*"), &pid)
		_ = syscall.Kill(pid, signal)
		c.user("scancel " + job)
		c.settle()
		if run := c.runOf(job); logged == "" {
			run.wantSaid("on 2 hosts")
		} else if run.wantSaid("incomplete: 1 of 2 recorders"); !strings.Contains(c.read("log"), "slurm-"+job+": epilog: "+logged) {
			t.Errorf("the log lacks %q", logged)
		}
	}
	c.root("n1", "mount -t tmpfs none /sys/kernel/btf")
	job := c.user("srun -w n1 --gres=gpu:1 sh -c 'sleep 2; echo $SLURM_JOB_ID'")
	c.settle()
	c.root("n1", "umount /sys/kernel/btf")
	c.runOf(job).wantSaid("steps, phases and call latencies", "GPU-3", "90%", "Job, whole run")

	before := c.read("log")
	if c.root("n1", "SLURM_JOB_ID=999 SLURM_JOB_UID=4242 SLURM_JOB_GID=4242 ../epilog"); c.read("log") != before {
		t.Errorf("an epilog with no prolog is no failure:\n%s", c.read("log"))
	}
}

// The settings are a pipe, which stands for a file system or a user database that is slow to answer.
func (c slurmCluster) slowNode(t *testing.T) {
	settings := c.path("slurm.toml")
	if err := errors.Join(os.Remove(settings), syscall.Mkfifo(settings, 0o600)); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.Remove(settings) }()

	job := c.submit("-w n1", "touch unrecorded; until ls gpuprof-$SLURM_JOB_ID/manifest-*; do sleep 0.1; done; sleep 1")
	eventually(t, "the job to start", func() bool { _, err := os.Stat(c.path("home/unrecorded")); return err == nil })
	answer, err := os.OpenFile(settings, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		t.Fatalf("nothing waits for the settings once the prolog is over: %v\n%s", err, c.read("log"))
	}
	_ = answer.Close()
	c.settle()
	if report := c.runOf(job).report(); !report.Complete || strings.Contains(c.read("log"), "slurm-"+job+": ") {
		t.Errorf("got %+v, and this log:\n%s", report, c.read("log"))
	}

	job = c.user("srun -w n1 sh -c 'echo $SLURM_JOB_ID'")
	if c.settle(); !strings.Contains(c.read("log"), "slurm-"+job+": epilog: the job ended before its recorder could start") {
		t.Errorf("settings that never came left this log:\n%s", c.read("log"))
	}
	if left := c.root("n1", "ls /run/gpuprof"); left != "" {
		t.Errorf("the hooks left %s", left)
	}
}
