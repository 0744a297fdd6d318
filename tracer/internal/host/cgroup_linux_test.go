package host

import (
	"os"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/host/hosttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	v2 = `self/mountinfo 30 24 0:26 / $ROOT/cg rw - cgroup2 cgroup2 rw`
	v1 = `self/mountinfo 29 24 0:25 / $ROOT/unified rw - cgroup2 cgroup2 rw\n30 24 0:26 / $ROOT/cpu rw - cgroup cgroup rw,cpu,cpuacct\n31 24 0:27 / $ROOT/mem rw - cgroup cgroup rw,memory`

	slurm = v2 + `
		7/cgroup 0::/job_1/step_0/task_0
		cg/job_1/cpu.max 400000 100000
		cg/job_1/cpu.stat nr_throttled 1\nthrottled_usec 100
		cg/job_1/memory.max 1000
		cg/job_1/memory.events oom 9\noom_kill 9
		cg/job_1/step_0/cpu.max 800000 100000
		cg/job_1/step_0/cpu.stat throttled_usec 0
		cg/job_1/step_0/memory.max 2000
		cg/job_1/step_0/task_0/cpu.max max 100000
		cg/job_1/step_0/task_0/memory.max max
		cg/job_1/step_0/task_0/memory.events oom 0\noom_kill 1\noom_group_kill 0`
)

func watchTree(t *testing.T, files string) (hosttest.Tree, *cgroupWatcher) {
	tree := hosttest.New(t, files+"\n7/stat "+hosttest.Stat{State: "S"}.String())
	w := watchCgroups(tree.Root, 7)
	t.Cleanup(w.Close)
	return tree, w
}

func wantCgroups(t *testing.T, w *cgroupWatcher, figures string) {
	t.Helper()
	var row trace.Host
	w.Sample(&row)
	hosttest.Want(t, figures, row.CPUCgroup, row.CPUQuota, row.CPUThrottledNS, row.MemoryCgroup, row.MemoryLimitBytes, row.OOMKills)
}

func TestLayouts(t *testing.T) {
	for name, c := range map[string]struct{ before, after, want string }{
		"version 2, limits on an ancestor": {slurm, `
			cg/job_1/cpu.stat nr_throttled 3\nthrottled_usec 350
			cg/job_1/step_0/task_0/memory.events oom 0\noom_kill 3`,
			"/job_1 4 250000 /job_1/step_0/task_0 1000 2"},
		"version 2, a pod and its container with one quota": {v2 + `
			7/cgroup 0::/pod/box
			cg/pod/cpu.max 50000 100000
			cg/pod/cpu.stat throttled_usec 0
			cg/pod/memory.events oom_kill 0
			cg/pod/box/cpu.max 50000 100000
			cg/pod/box/cpu.stat throttled_usec 0`, `
			cg/pod/cpu.stat throttled_usec 2
			cg/pod/box/cpu.stat throttled_usec 5`,
			"/pod 0.5 5000 /pod - 0"},
		"version 2, a cgroup namespace with no quota": {v2 + `
			7/cgroup 0::/
			cg/cpu.max max 100000
			cg/cpu.stat throttled_usec 0
			cg/memory.max 64
			cg/memory.events oom_kill 0`, "", "- - - / 64 0"},
		"version 2, outside the namespace": {v2 + "\n7/cgroup 0::/../other\ncg/memory.max 64", "", "- - - - - -"},
		"version 1 beside 2": {v1 + `
			7/cgroup 4:memory:/job/step\n3:cpu,cpuacct:/job/step\n0::/
			cpu/job/cpu.cfs_quota_us 150000
			cpu/job/cpu.cfs_period_us 100000
			cpu/job/cpu.stat throttled_time 10
			cpu/job/step/cpu.cfs_quota_us -1
			cpu/job/step/cpu.cfs_period_us 100000
			mem/job/memory.limit_in_bytes 4096
			mem/job/step/memory.limit_in_bytes 9223372036854771712
			mem/job/step/memory.oom_control oom_kill_disable 0\nunder_oom 0\noom_kill 0`, `
			cpu/job/cpu.stat throttled_time 52
			mem/job/step/memory.oom_control oom_kill_disable 0\nunder_oom 0\noom_kill 1`,
			"/job 1.5 42 /job/step 4096 1"},
		"version 1, a container's part mounted": {`
			self/mountinfo 31 24 0:27 /docker/abc $ROOT/mem ro - cgroup cgroup rw,memory
			7/cgroup 4:memory:/docker/abc
			mem/memory.limit_in_bytes 9223372036854771712
			mem/memory.oom_control oom_kill 4`, "", "- - - /docker/abc - 0"},
		"no cgroups": {"", "", "- - - - - -"},
	} {
		t.Run(name, func(t *testing.T) {
			tree, w := watchTree(t, c.before)
			tree.Write(c.after)
			wantCgroups(t, w, c.want)
		})
	}
}

func TestAKillShowsAfterTheProcessHasGone(t *testing.T) {
	for name, end := range map[string]func(hosttest.Tree){
		"reaped": func(tree hosttest.Tree) { tree.Must(os.RemoveAll(tree.Root + "/7")) },
		"zombie": func(tree hosttest.Tree) {
			tree.Write("7/cgroup 0::/\n7/stat " + hosttest.Stat{State: "Z", Flags: exiting}.String())
		},
		"pid reused": func(tree hosttest.Tree) {
			tree.Write("7/cgroup 0::/\n7/stat " + hosttest.Stat{State: "S", Born: 9}.String())
		},
	} {
		t.Run(name, func(t *testing.T) {
			tree, w := watchTree(t, slurm)
			end(tree)
			wantCgroups(t, w, "/job_1 4 0 /job_1/step_0/task_0 1000 0")
			tree.Write("cg/job_1/step_0/task_0/memory.events oom_kill 2")
			wantCgroups(t, w, "/job_1 4 0 /job_1/step_0/task_0 1000 1")
		})
	}
}

func TestAMoveDoesNotInheritTheNewCgroupsPast(t *testing.T) {
	tree, w := watchTree(t, slurm+"\ncg/scope/memory.events oom_kill 50")
	tree.Write("7/cgroup 0::/scope")
	w.Sample(&trace.Host{})
	wantCgroups(t, w, "- - - /scope - 0")
}
