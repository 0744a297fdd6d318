//go:build linux

package gpu

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// nvidiaFile finds a file of conda-forge's cuda-nvml-dev.
func nvidiaFile(t *testing.T, name string) string {
	t.Helper()
	prefix := os.Getenv("GPUPROF_TEST_NVIDIA")
	if prefix == "" {
		tracertest.Skip(t, "GPUPROF_TEST_NVIDIA does not name a conda prefix with cuda-nvml-dev")
	}
	found, _ := filepath.Glob(filepath.Join(prefix, "targets", "*", name))
	if len(found) == 0 {
		t.Fatalf("no %s under %s", name, prefix)
	}
	return found[0]
}

// The stub also prints a warning, which must not reach the replies.
func TestNVIDIAsStubLibrary(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if err := os.Symlink(nvidiaFile(t, "lib/stubs/libnvidia-ml.so"), filepath.Join(dir, "libnvidia-ml.so.1")); err != nil {
		t.Fatal(err)
	}
	s := startJob(t, serveWith(nil, dir), firstCard)
	awaitReason(t, s, driver.Everything, "driver is not loaded")
	if rows := s.Take(); len(rows) > 0 {
		t.Errorf("rows = %+v", rows)
	}
}

func TestStandInBuiltWithNVIDIAsHeader(t *testing.T) {
	t.Parallel()
	include := filepath.Dir(nvidiaFile(t, "include/nvml.h"))
	ours := ourCard()
	ours.PIDFile = pidFile(t, "7 4242")
	env, _ := tracertest.NVML(t, tracertest.Card{}, ours)
	dir := tracertest.Library(t, "libnvidia-ml.so.1", "-DWITH_NVIDIA_HEADER", "-isystem", include)
	awaitFigures(t, startJob(t, serveWith(env, dir)), ourFigures())
	wantTopology(t, dir)
	ours.Fault = tracertest.NoGPM
	tracertest.SetCards(t, env, ours)
	awaitFigures(t, startJob(t, serveWith(env, dir)), ourFigures(work...))
}
