// Package tracertest builds the simulated card's stand-ins for NVIDIA's libraries, for tests that
// reach them through the real probes. Nothing in gpuprof itself imports it.
//
// It is gpuprof's own plumbing, and not meant for users.
package tracertest

import (
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

//go:embed testdata/*.c
var sources embed.FS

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
	if err := BuildLibrary(filepath.Join(dir, soname), soname, flags...); err != nil {
		t.Fatal(err)
	}
	return dir
}

// BuildLibrary builds one of those libraries as out, with any further flags for gcc.
// It must be called from inside gpuprof's repository.
func BuildLibrary(out, soname string, flags ...string) error {
	name, _, _ := strings.Cut(soname, ".")
	build := exec.Command(filepath.Join(cardSources, "build.sh"), append([]string{"library", name, out}, flags...)...)
	build.Env = startingEnv
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", soname, err, output)
	}
	return nil
}

// These are read at the start, since a test may change its directory, its home or its PATH.
var cardSources, startingEnv = findAbove("cmd/internal/dev/simcard"), os.Environ()

// findAbove looks for a path in the working directory and in each one above it.
func findAbove(path string) string {
	for dir, _ := os.Getwd(); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, path)); err == nil {
			return filepath.Join(dir, path)
		}
	}
	return path
}

// Compile builds one of the C files in testdata as out.
func Compile(out, source string, flags ...string) error {
	code, err := sources.Open("testdata/" + source)
	if err != nil {
		return err
	}
	defer func() { _ = code.Close() }()
	gcc := exec.Command(
		"gcc",
		append([]string{"-O2", "-Wall", "-Werror", "-pthread", "-o", out, "-x", "c", "-", "-x", "none"}, flags...)...)
	gcc.Stdin = code
	if output, err := gcc.CombinedOutput(); err != nil {
		return fmt.Errorf("compile %s: %w\n%s", source, err, output)
	}
	return nil
}
