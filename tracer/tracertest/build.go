// Package tracertest builds stand-ins for NVIDIA's libraries, for tests that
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

// Library compiles a stand-in into a new directory, as soname.
func Library(t testing.TB, soname, source string, flags ...string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	flags = append([]string{"-shared", "-fPIC", "-Wl,-soname," + soname}, flags...)
	if err := Compile(filepath.Join(dir, soname), source, flags...); err != nil {
		t.Fatal(err)
	}
	return dir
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
