package guest

import (
	"path/filepath"
	"strings"
	"testing"
)

const slurmPlugins = "/usr/lib/x86_64-linux-gnu/slurm-wlm"

// slurmFiles maps a place in the guest to each program and plug-in that a small Slurm needs.
func slurmFiles(t *testing.T) map[string]string {
	files := map[string]string{"/usr/sbin/slurmstepd": "/usr/sbin/slurmstepd"}
	for _, program := range []string{"/usr/sbin/munged", "/usr/sbin/slurmctld", "/usr/sbin/slurmd", "/usr/bin/srun", "/usr/bin/sinfo"} {
		files["bin/"+filepath.Base(program)] = program
	}
	for pattern := range strings.FieldsSeq("libslurm* *_none *_munge cgroup_v2 *_cgroup select_* sched_* priority_basic route_default launch_slurm hash_* prep_* gpu_generic *_cray_aries cli_filter_*") {
		matches, _ := filepath.Glob(filepath.Join(slurmPlugins, pattern+".so"))
		for _, path := range matches {
			files[path] = path
		}
	}
	if files[slurmPlugins+"/cgroup_v2.so"] == "" {
		t.Fatal("Slurm is not installed; run `make test-systems`")
	}
	return files
}

// An emulated recorder starts well after the prolog is over, and takes a process that it finds running to be
// in the middle of a step. So the job waits until it has been found. The sleeps leave the recorder the time
// to attach and, should the epilog not wait for it, to write.
func (g guest) slurmHooks(t *testing.T) {
	files := g.run(t, underYama+`
		gpuprof slurm check >/dev/null
		. /slurm.sh
		cat >/job.sh <<-'END'
			cat /proc/self/cgroup
			for _ in $(seq 120); do ! grep -qs '"processes": [1-9]' gpuprof-1/manifest-* || break; sleep 0.5; done
			trainer 5000 20
			env `+naps+`
		END
		(cd /home && su trainer -c 'LD_LIBRARY_PATH=/lib srun sh /job.sh') >cgroup
		await_idle
		`+awaitRecorder+`
		cat /var/log/gpuprof.log
		find /home -mindepth 1 ! -user trainer >strays
		gpuprof report --format json /home/gpuprof-1 >report.json`)
	if cgroup := files.read(t, "cgroup"); !strings.HasPrefix(cgroup, "0::/system.slice/") || !strings.Contains(cgroup, "slurmstepd.scope/job_1/") {
		t.Errorf("the job was in %s", cgroup)
	}
	if report := files.read(t, "report.json"); !strings.Contains(report, `"function": "nap"`) {
		t.Errorf("the job's stacks were not read under Yama:\n%s", report)
	}
	if got := files.report(t); got.Steps.Count != 20 || got.Sources["probes"] != g.mechanism || files.read(t, "strays") != "" {
		t.Errorf("got %+v, and these files are not the user's: %s", got, files.read(t, "strays"))
	}
}
