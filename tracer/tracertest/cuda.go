package tracertest

import (
	"path/filepath"
	"testing"
)

// CUDA builds the stand-in libcuda.so.1 of testdata/cuda.c, and returns its
// directory. With stepped, a probe on it has to single-step.
func CUDA(t testing.TB, stepped bool) (dir string) {
	t.Helper()
	if stepped {
		return Library(t, "libcuda.so.1", "cuda.c", "-DSTEPPED")
	}
	return Library(t, "libcuda.so.1", "cuda.c")
}

// Launcher builds the job of testdata/launcher.c, and returns its path.
func Launcher(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "launcher")
	if err := Compile(path, "launcher.c", "-ldl"); err != nil {
		t.Fatal(err)
	}
	return path
}
