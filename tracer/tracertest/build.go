// Package tracertest builds the simulated card's stand-ins for NVIDIA's libraries, for tests that
// reach them through the real probes. Nothing in gpuprof itself imports it.
//
// It is gpuprof's own plumbing, and not meant for users.
package tracertest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
)

// Skip skips a test that lacks a tool or a privilege. In CI it fails the test, unless -short asked for
// only those that need neither. `make test` lists the reasons from the file that GPUPROF_TEST_SKIPS names.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" && !testing.Short() {
		t.Fatalf(format, args...)
	}
	if list, err := os.OpenFile(os.Getenv("GPUPROF_TEST_SKIPS"), os.O_APPEND|os.O_WRONLY, 0); err == nil {
		_, _ = fmt.Fprintf(list, "%s\t%s\n", fmt.Sprintf(format, args...), t.Name())
		_ = list.Close()
	}
	t.Skipf(format, args...)
}

// Library puts the simulated card's libcuda.so.1, libnccl.so.2 or libnvidia-ml.so.1 in a new directory.
func Library(t testing.TB, soname string, flags ...string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	check(t, BuildLibrary(filepath.Join(dir, soname), soname, flags...))
	return dir
}

// CUDA is Library for libcuda.so.1, which cmd/internal/dev/simcard/README.md describes.
// With stepped, a probe on it has to single-step.
func CUDA(t testing.TB, stepped bool) (dir string) {
	t.Helper()
	if stepped {
		return Library(t, "libcuda.so.1", "-DSTEPPED")
	}
	return Library(t, "libcuda.so.1")
}

// BuildLibrary builds one of those libraries as out, with any further flags for gcc.
// It must be called from inside gpuprof's repository.
func BuildLibrary(out, soname string, flags ...string) error {
	name, _, _ := strings.Cut(soname, ".")
	return build(inCheckout("cmd/internal/dev/simcard/build.sh"), append([]string{"library", name, out}, flags...)...)
}

// These are read at the start, since a test may change its directory, its home or its PATH.
var (
	startingDir, _ = os.Getwd()
	startingEnv    = os.Environ()
)

// inCheckout looks for a path in the first working directory and in each one above it.
func inCheckout(path string) string {
	for dir := startingDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, path)); err == nil {
			return filepath.Join(dir, path)
		}
	}
	return path
}

// Launcher builds the job of testdata/launcher.c, and returns its path.
func Launcher(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "launcher")
	check(t, BuildLauncher(path))
	return path
}

// BuildLauncher builds that job as out.
func BuildLauncher(out string) error {
	source := inCheckout("tracer/tracertest/testdata/launcher.c")
	return build("gcc", "-O2", "-Wall", "-Werror", "-pthread", "-o", out, source, "-ldl")
}

func build(program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Env = startingEnv
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", cmd, err, output)
	}
	return nil
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// OnFakeClock is synctest.Test for a test that reads or writes Parquet. That test must not be parallel.
//
// Parquet's compressors are pooled, and hold channels. Using one outside the bubble that made it is fatal.
func OnFakeClock(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	defer emptyPools()
	synctest.Test(t, test)
}

// emptyPools takes two collections, since a sync.Pool keeps its items through one.
func emptyPools() {
	runtime.GC()
	runtime.GC()
}
