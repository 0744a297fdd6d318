//go:build linux && cgo

package main

import (
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func TestVerboseSaysWhatWasFoundAttachedChosenAndWritten(t *testing.T) {
	t.Parallel()
	env, nvml := tracertest.NVML(t, ourCard)
	env = append(append(env, libraryPath(nvml, tracertest.CUDA(t, false))...), "CUDA_VISIBLE_DEVICES=0")
	env = append(env, countingReadings(t))
	launcher := tracertest.Launcher(t)
	run := startAnnouncingProbes(t, env, "--", "sh", "-c", launcher+" probed paced=5; "+afterSamples(1))
	run.wait(0)
	run.wantSaid("library found", "libcuda.so.1", "attaching probes", ourCard.UUID, "file written")
	if said := profile(t, env, "--", launcher, "paced=5").stderr.String(); strings.Contains(said, "DEBUG") {
		t.Errorf("without the flag:\n%s", said)
	}
}

func TestVerboseSaysWhyThereAreNoProbes(t *testing.T) {
	t.Parallel()
	needRoot(t)
	gpuprof(t, []string{"GPUPROF_VERBOSE=1"}, "run", "--", "true").asNobody().finish(0).wantSaid("eBPF not loaded", "not permitted")
}
