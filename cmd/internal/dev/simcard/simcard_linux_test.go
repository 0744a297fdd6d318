package simcard

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// passes runs a file of Python's unit tests on fresh cards.
func passes(t *testing.T, script string, settings ...string) {
	t.Helper()
	card := os.Getenv("GPUPROF_TEST_CARD")
	if card == "" || testing.Short() {
		tracertest.Skip(t, "GPUPROF_TEST_CARD is not set; use `make test`")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	python := exec.CommandContext(ctx, card+"/with-card", card+"/python", "-B", filepath.Join("testdata", script))
	python.Env = append(os.Environ(), "SIMCARD_DIR="+t.TempDir(), "SIMCARD_WAIT=sleep")
	python.Env = append(python.Env, settings...)
	python.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	python.Cancel = func() error { return syscall.Kill(-python.Process.Pid, syscall.SIGKILL) }
	output, err := python.CombinedOutput()
	if t.Logf("%s", output); err != nil {
		t.Error(err)
	}
}

func TestTheDriverFollowsNVIDIAsManuals(t *testing.T) {
	t.Parallel()
	passes(t, "driver.py", "SIMCARD_COUNT=3", "SIMCARD_GIB=8")
}

func TestCUPTIFollowsItsHeaders(t *testing.T) {
	t.Parallel()
	passes(t, "tracing.py", "SIMCARD_COUNT=2")
}

func TestTorchCompile(t *testing.T) {
	t.Parallel()
	cache := t.TempDir()
	passes(t, "compiled.py", "TORCHINDUCTOR_COMPILE_THREADS=1",
		"TORCHINDUCTOR_CACHE_DIR="+cache, "TRITON_CACHE_DIR="+cache)
}

func TestPyTorchOnOneCard(t *testing.T) {
	t.Parallel()
	passes(t, "one_card.py", "SIMCARD_GIB=8")
}

func TestPyTorchOnThreeRanks(t *testing.T) {
	t.Parallel()
	passes(t, "three_ranks.py", "SIMCARD_COUNT=3", "SIMCARD_LINK_GBPS=1", "GLOO_SOCKET_IFNAME=lo")
}
