//go:build linux && cgo

package main

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// bubblewrap runs a command in its own mount and pid namespaces, where PyTorch is on an overlay.
func bubblewrap(t *testing.T) []string {
	torch := installed(t, "GPUPROF_TEST_TORCH", "")
	return []string{
		installed(t, "GPUPROF_TEST_CONTAINERS", "bin/bwrap"), "--dev-bind", "/", "/", "--overlay-src", torch, "--tmp-overlay", torch,
		"--unshare-pid", "--proc", "/proc", "--die-with-parent",
	}
}

// apptainer does so too, in a root that has PyTorch at a path that the host lacks.
func apptainer(t *testing.T) (prefix []string, python string) {
	root := openDir(t)
	output(t, shell(root, "mkdir -p usr etc proc sys dev tmp var/tmp torch scripts; touch etc/passwd etc/group; for d in bin lib lib64; do ln -s usr/$d; done"))
	tools := installed(t, "GPUPROF_TEST_CONTAINERS", "bin")
	return []string{
		filepath.Join(tools, "apptainer"), "--silent", "exec", "--userns", "--pid", "--writable-tmpfs", "--no-home",
		"--bind", "/usr," + installed(t, "GPUPROF_TEST_TORCH", "") + ":/torch," + script(t, "") + ":/scripts", root,
	}, "/torch/bin/python"
}

const insideContainer = `[ $$ -lt 100 ] && grep -q overlay /proc/mounts && exec "$@"`

func TestJobInAContainer(t *testing.T) {
	throughEachSource(t, func(t *testing.T, profile profiler, _ sources) {
		prefix, inner := apptainer(t)
		for name, command := range map[string][]string{
			"Apptainer":  append(prefix, "sh", "-c", insideContainer, "sh", inner, "/scripts/planted.py"),
			"bubblewrap": append(bubblewrap(t), "sh", "-c", insideContainer, "sh", python(t), script(t, "planted.py")),
		} {
			profile(slices.Concat([]string{"--"}, command, []string{"--steps", "12"})...).wantLoop(name, "true", "train 12 "+plantedPhases)
		}
	})
}

func TestGpuprofInAContainer(t *testing.T) {
	for _, probes := range []string{"ebpf", "python"} {
		run := profiling(t, nil, "--probes", probes, "--phase", "data=__main__:get_batch", "--", python(t), script(t, "nano.py"))
		run.Args = append(bubblewrap(t), run.Args...)
		run.Path, run.Env = run.Args[0], append(run.Env, "PYTHONDONTWRITEBYTECODE=1")
		run.finish(0).wantRows("SELECT count(*), max(pid) < 200, median(data_ns) BETWEEN 12e6 AND 17e6 FROM steps WHERE kind = 'train'", "12,true,true")
	}
}

func TestContainersWhoseProcessesHaveTheSamePID(t *testing.T) {
	const job = `import os, time
def step(): time.sleep(0.1)
for _ in range(int(os.environ["RANK"]) + 8): step()`
	each := `'` + strings.Join(append(bubblewrap(t), python(t), "-c", job), `' '`) + `'`
	run := profile(t, nil, "--phase", "step=__main__:step", "--", "sh", "-c", "RANK=0 "+each+" & RANK=1 "+each+"; wait")
	run.wantRows("SELECT rank, count(*) FROM steps GROUP BY ALL ORDER BY ALL", "0,8", "1,9")
}
