package guest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// system is a guest with a newer Debian's systemd and Slurm.
type system struct{ *machine }

// await starts a script with a function that waits for a command to succeed, and shows the logs if it never does.
const await = `await() {
	for _ in $(seq 240); do ! eval "$1" >/dev/null 2>&1 || return 0; sleep 0.5; done
	echo "Gave up waiting for $1"; tail -n 30 /var/log/slurmd /var/log/gpuprof.log /var/log/nomad /var/log/docker; return 1
}
`

func bootSystem(t *testing.T, kernel, release string, programs map[string]string) system {
	tree := filepath.Join(os.Getenv("GPUPROF_TEST_SYSTEMS"), release)
	if _, err := os.Stat(filepath.Join(tree, ".made-from")); err != nil {
		tracertest.Skip(t, "this needs GPUPROF_TEST_SYSTEMS, which `make test-systems` sets")
	}
	var cards []tracertest.Card
	for n := range 4 {
		cards = append(cards, tracertest.Card{UUID: fmt.Sprint("GPU-", n), BusyPct: float64(60 + 10*n), SMActivePct: 50, PowerW: 300})
	}
	_, nvml := tracertest.NVML(t, cards...)
	files := map[string]string{
		"init": "testdata/system.sh", "serve.sh": "testdata/init.sh", "slurm.sh": "testdata/system-slurm.sh",
		"etc/slurm/task-prolog.sh":  "../../../../slurm/task-prolog.sh",
		"usr/lib/libnvidia-ml.so.1": filepath.Join(nvml, "libnvidia-ml.so.1"), "cards": tracertest.CardsFile(t, cards...),
	}
	for place, source := range programs {
		files["usr/"+place] = source
	}
	memoryMiB := 1024
	if _, err := os.Stat(filepath.Join(tree, "usr/sbin/dockerd")); err == nil {
		files["usr/bin/nomad"], files["nomad.sh"] = filepath.Join(os.Getenv("GPUPROF_TEST_NOMAD"), "bin/nomad"), "testdata/system-nomad.sh"
		files["sidecar.hcl"], memoryMiB = "../../../../docs/examples/nomad/sidecar.hcl", 3072
	}
	return system{boot(t, kernel, pack(t, files, tree), memoryMiB, countedTime)}
}

func (s system) test(t *testing.T, slurm string) {
	if got := s.run(t, "slurmd -V; . /slurm.sh").read(t, "log"); !strings.Contains(got, " "+slurm+".") {
		t.Fatalf("this is %s", got)
	}
	t.Run("a job outlives a restart of slurmd, and its directory", s.slurmJob)
	if slurm == "24.11" {
		t.Run("Nomad's sidecar sees Docker and exec tasks", s.nomadTasks)
	}
}

type storedRow struct {
	JobID       string `json:"job_id"`
	Name, User  string
	Cluster     string
	Partition   string
	State       string
	ExitCode    string   `json:"exit_code"`
	TimeLimitNS float64  `json:"time_limit_ns"`
	MemoryBytes int64    `json:"memory_bytes"`
	GPUUUIDs    []string `json:"gpu_uuids"`
	CPUs, GPUs  float64
	BusyPct     float64 `json:"busy_pct"`
	Steps       int
}

func (r results) stored(t *testing.T, name string) storedRow {
	t.Helper()
	var job struct{ Stored []storedRow }
	if err := json.Unmarshal([]byte(r.read(t, name)), &job); err != nil || len(job.Stored) != 1 {
		t.Fatalf("%v in %s", err, r.read(t, name))
	}
	return job.Stored[0]
}

func (s system) slurmJob(t *testing.T) {
	files := s.run(t, await+`
		cat >/job.sh <<-'END'
			#!/bin/sh
			grep . /proc/self/cgroup >cgroup
			until [ -e restarted ] && grep -qs '"processes": [1-9]' gpuprof-1/manifest-*; do sleep 0.5; done
			while [ -e /run/gpuprof-tasks/n1-1.soon ]; do sleep 0.5; done
			srun sh -c 'grep gpuprof-hook /proc/$$/maps; exit' >hook
			trainer 4000 20
			sleep 2
			touch trained
			until [ -e seen ]; do sleep 0.5; done
			exit 3
		END
		await '[ "$(sinfo -h -o %t)" = idle ]'
		su trainer -c 'cd /home && sbatch -J drill --gres=gpu:2 --mem=300M --time=30 /job.sh'
		await 'ls /home/gpuprof-1/manifest-* /home/cgroup'
		systemctl restart slurmd
		touch /home/restarted
		await '[ -e /home/trained ] && grep -q "^gpuprof_step_completed_total.* 20$" /var/lib/textfiles/*.prom'
		cp /var/lib/textfiles/*.prom metrics
		for pid in $(pidof gpuprof); do
			cat /proc/$pid/cgroup >>cgroups
			! su trainer -c "exec 3</proc/$pid/mem" 2>/dev/null || tr '\0' ' ' </proc/$pid/cmdline >>open
		done
		su trainer -c 'gpuprof report --job 1 --format short' >running
		touch open /home/seen
		await '! pidof gpuprof && [ "$(sinfo -h -o %t)" = idle ]'
		cp /home/cgroup /home/hook .
		rm -r /home/gpuprof-1
		su trainer -c 'gpuprof report --job 1 --format json' >job.json
		su trainer -c 'gpuprof report --job 1' >job.txt
		! su other -c 'gpuprof report --job 1' 2>refusal
		gpuprof report --by user --since 1h >fleet
		ls /var/lib/textfiles /run/gpuprof /run/gpuprof-tasks | grep -v : >left || true
		cat job.txt /var/log/gpuprof.log`)
	for name, phrase := range map[string]string{
		"cgroup": "slurmstepd.scope/", "hook": "gpuprof-hook.so", "running": "RUNNING", "metrics": `cluster="test"`,
		"job.txt": "20 steps", "refusal": "no job", "fleet": "trainer",
	} {
		if text := files.read(t, name); !strings.Contains(text, phrase) {
			t.Errorf("%s lacks %q:\n%s", name, phrase, text)
		}
	}
	t.Log("the job was in", files.read(t, "cgroup"))
	// The keeper, the recorder, and at least the GPU's and the stacks' samplers.
	if cgroups := files.read(t, "cgroups"); strings.Count(cgroups, "0::/system.slice/gpuprof/n1-1") != max(strings.Count(cgroups, "0::"), 3) {
		t.Errorf("gpuprof's processes are in\n%s", cgroups)
	}
	if open, left := files.read(t, "open"), files.read(t, "left"); open != "" || left != "" {
		t.Errorf("the user can take over %q, and the hooks left %q", open, left)
	}
	// Slurm gave the job /dev/nvidia0 and 1, which the stand-in's NVML numbers 3 and 2.
	want := storedRow{
		JobID: "1", Name: "drill", User: "trainer", Cluster: "test", Partition: "p", State: "FAILED", ExitCode: "3:0",
		TimeLimitNS: 30 * 60e9, MemoryBytes: 300 << 20, GPUUUIDs: []string{"GPU-2", "GPU-3"}, CPUs: 1, GPUs: 2, BusyPct: 85, Steps: 20,
	}
	if got := files.stored(t, "job.json"); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("the store has\n%+v, want\n%+v", got, want)
	}
}

func (s system) nomadTasks(t *testing.T) {
	files := s.run(t, await+". /nomad.sh")
	for _, driver := range []string{"docker", "exec"} {
		if got := files.stored(t, driver+".json"); got.Steps != 20 {
			t.Errorf("under %s, the store has %+v", driver, got)
		}
	}
}
