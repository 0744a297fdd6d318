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

	"github.com/gpuprof/gpuprof/tracer/tracertest"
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

// OpenMP registers itself in /dev/shm by pid, so it can take its twin in another test's container for a second copy.
const insideContainer = `[ $$ -lt 100 ] && grep -q overlay /proc/mounts && exec env KMP_DUPLICATE_LIB_OK=TRUE "$@"`

func TestSystemsJobInAContainer(t *testing.T) {
	t.Parallel()
	throughEachSource(t, func(t *testing.T, profile profiler, _ sources) {
		prefix, inner := apptainer(t)
		for _, command := range [][]string{
			append(prefix, "sh", "-c", insideContainer, "sh", inner, "/scripts/planted.py"),
			append(bubblewrap(t), "sh", "-c", insideContainer, "sh", python(t), script(t, "planted.py")),
		} {
			profile(slices.Concat([]string{"--"}, command, []string{"--steps", "12"})...).wantPlantedSteps(12)
		}
	})
}

func TestSystemsGpuprofInAContainer(t *testing.T) {
	t.Parallel()
	for _, probes := range []string{"ebpf", "python"} {
		run := profiling(t, nil, "--probes", probes, "--phase", "data=__main__:get_batch", "--", python(t), script(t, "nano.py"))
		run.Args = append(bubblewrap(t), run.Args...)
		run.Path, run.Env = run.Args[0], append(run.Env, "PYTHONDONTWRITEBYTECODE=1")
		run.finish(0)
		run.wantRows("SELECT count(*), max(pid) < 200, median(data_ns) >= 12e6 FROM steps WHERE kind = 'train'",
			"12,true,true")
	}
}

func TestSystemsContainersWhoseProcessesHaveTheSamePID(t *testing.T) {
	t.Parallel()
	const job = `import os, time
def step(): time.sleep(0.1)
for _ in range(int(os.environ["RANK"]) + 8): step()`
	each := `'` + strings.Join(append(bubblewrap(t), python(t), "-c", job), `' '`) + `'`
	run := profile(t, nil, "--phase", "step=__main__:step", "--", "sh", "-c", "RANK=0 "+each+" & RANK=1 "+each+"; wait")
	run.wantRows("SELECT rank, count(*) FROM steps GROUP BY ALL ORDER BY ALL", "0,8", "1,9")
}

// A rootless image is mounted through FUSE, which only processes in its user namespace may enter.
func TestSystemsJobInARootlessImage(t *testing.T) {
	t.Parallel()
	prefix, inner := apptainer(t)
	root, image := prefix[len(prefix)-1], filepath.Join(openDir(t), "job.sif")
	env := []string{"PATH=" + filepath.Dir(prefix[0]) + ":" + os.Getenv("PATH")}
	// The job's code and its libcuda are in the image. PyTorch would take minutes to pack.
	output(t, shell(root, fmt.Sprintf("mkdir job; cp '%s/libcuda.so.1' '%s' job; chmod -R a+rX .", tracertest.CUDA(t, false), script(t, "device_loop.py"))))
	build := exec.Command(prefix[0], "--silent", "build", image, root)
	build.Env = append(os.Environ(), env...)
	output(t, build)
	prefix[len(prefix)-1] = image
	output(t, exec.Command("chmod", "a+r", image))
	tools := filepath.Dir(prefix[0])
	run := gpuprof(t, []string{"PATH=" + tools + ":/usr/bin"}, slices.Concat([]string{"run", "-o", "run", "--user", "nobody", "--"}, prefix, []string{
		"sh", "-c", `grep -q " / fuse" /proc/mounts && exec env LD_LIBRARY_PATH=/job PYTHONPATH=$PYTHONPATH:/scripts "$@"`,
		"sh", inner, "/job/device_loop.py", "launches", "12",
	})...)
	// Where udev has not opened the device to users, this command gets a node of its own.
	run.withinReach("sh", "-ec", `mount -t tmpfs none "$0"; mknod -m 666 "$0/fuse" c 10 229; mount --bind "$0/fuse" /dev/fuse; exec "$@"`, openDir(t))
	run.finish(0).wantRows("SELECT count(*) FROM steps", "12")
	run.wantSaid("device_loop.py:", "probes = ebpf")
	if launches := run.report().call("cuLaunchKernel"); launches.Count == 0 {
		t.Errorf("launches are %+v", launches)
	}
}
