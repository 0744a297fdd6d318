package guest

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// programs maps a place in any guest to gpuprof, busybox, and a job that trains on the stand-in PyTorch.
func programs(t *testing.T) map[string]string {
	built := t.TempDir()
	gpuprof, torch, trainer := filepath.Join(built, "gpuprof"), filepath.Join(built, "libtorch_cpu.so"), filepath.Join(built, "trainer")
	mustRun(t, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", gpuprof, "github.com/gpuprof/gpuprof/cmd/gpuprof")
	mustRun(t, "g++", "-O1", "-Wall", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libtorch_cpu.so", "-o", torch, "testdata/torch.cc")
	mustRun(t, "g++", "-O1", "-Wall", "-Werror", "-o", trainer, "testdata/trainer.cc", torch)
	busybox, _ := exec.LookPath("busybox")
	return map[string]string{"bin/busybox": busybox, "bin/gpuprof": gpuprof, "bin/trainer": trainer, "lib/libtorch_cpu.so": torch}
}

// buildInitramfs packs the programs and the other stand-ins, and returns the archive's path.
func buildInitramfs(t *testing.T, programs map[string]string) string {
	launcher := tracertest.Launcher(t)

	// A perf event takes a tenth of a second to detach and the whole stand-in
	// needs a hundred, so most jobs get only what the launcher calls.
	few := "-Wl,--version-script=testdata/few.map"
	files := map[string]string{
		"init": "testdata/init.sh", "slurm.sh": "testdata/slurm.sh", "bin/launcher": launcher,
		"lib/libcuda.so.1":         tracertest.Library(t, "libcuda.so.1", few) + "/libcuda.so.1",
		"lib/stepped/libcuda.so.1": tracertest.Library(t, "libcuda.so.1", few, "-DSTEPPED") + "/libcuda.so.1",
		"lib/whole/libcuda.so.1":   tracertest.CUDA(t, false) + "/libcuda.so.1",
	}
	slurm := slurmFiles(t)
	maps.Copy(files, programs)
	maps.Copy(files, slurm)
	maps.Copy(files, pythonFiles(t))
	files["naps.py"] = "testdata/naps.py"
	for _, program := range slices.AppendSeq([]string{files["bin/gpuprof"], launcher, files["bin/trainer"], files["python/bin/python"]}, maps.Values(slurm)) {
		for _, match := range libraryPath.FindAllStringSubmatch(mustRun(t, "ldd", program), -1) {
			files[match[1]] = match[1]
		}
	}
	return pack(t, files)
}

// pack makes an archive of some whole trees, and then the files.
func pack(t *testing.T, files map[string]string, trees ...string) string {
	root, archive := t.TempDir(), filepath.Join(t.TempDir(), "initramfs")
	for name, source := range files {
		if err := install(source, filepath.Join(root, name)); err != nil {
			t.Fatal(err)
		}
	}
	for _, tree := range append(trees, root) {
		mustRun(t, "sh", "-c", `cd "$1" && find . | cpio --quiet -o -H newc -R 0:0 >>"$2"`, "sh", tree, archive)
	}
	return archive
}

func install(source, target string) error {
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	return os.WriteFile(target, content, 0o755)
}

func mustRun(t *testing.T, name string, args ...string) string {
	t.Helper()
	output, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
	return string(output)
}
