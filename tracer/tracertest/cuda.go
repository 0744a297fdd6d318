package tracertest

import (
	"path/filepath"
	"testing"
)

// CUDA returns a new directory with the simulated card's libcuda.so.1, which cmd/internal/dev/simcard/README.md
// describes. With stepped, a probe on it has to single-step.
func CUDA(t testing.TB, stepped bool) (dir string) {
	t.Helper()
	if stepped {
		return Library(t, "libcuda.so.1", "-DSTEPPED")
	}
	return Library(t, "libcuda.so.1")
}

// NCCL returns a new directory with the simulated card's libnccl.so.2, which needs its libcuda.so.1.
func NCCL(t testing.TB) (dir string) {
	t.Helper()
	return Library(t, "libnccl.so.2")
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
