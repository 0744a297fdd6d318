package device_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/capture"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

type gpuJob = tracertest.GPUJob

// boundJob keeps its card busy with 100 ms of kernels a step.
func boundJob(edit func(*gpuJob)) gpuJob {
	job := gpuJob{Steps: 4, Kernels: 100, Launch: 10 * time.Microsecond, Kernel: time.Millisecond, Synchronizes: true}
	if edit != nil {
		edit(&job)
	}
	return job
}

func reducing(each time.Duration, count int) func(*gpuJob) {
	return func(j *gpuJob) { j.AllReduces, j.AllReduce, j.Floats, j.WorldSize = count, each, 25_000_000/count, 2 }
}

// imported gives the run of some ranks' traces, every other one gzipped.
func imported(t *testing.T, ranks ...gpuJob) (dir string) {
	t.Helper()
	traces := t.TempDir()
	for rank, job := range ranks {
		var text bytes.Buffer
		job.Rank = rank
		name, err := fmt.Sprint(rank, ".pt.trace.json"), job.WriteTrace(&text)
		if plain := bytes.Clone(text.Bytes()); rank%2 == 1 {
			text.Reset()
			zipper := gzip.NewWriter(&text)
			_, _ = zipper.Write(plain)
			name, err = name+".gz", zipper.Close()
		}
		if err != nil || os.WriteFile(filepath.Join(traces, name), text.Bytes(), 0o600) != nil {
			t.Fatal("cannot write", name, err)
		}
	}
	dir = filepath.Join(t.TempDir(), "run")
	if err := capture.Import(t.Context(), capture.ImportOptions{Traces: []string{traces}, Dir: dir}); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestVerdictsFromATrace(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		edit     func(*gpuJob)
		id, says string
	}{
		"busy":                {nil, "gpu_bound", "cutlass_80_tensorop"},
		"a full launch queue": {func(j *gpuJob) { j.Kernels, j.Synchronizes = 2000, false }, "gpu_bound", "gpu_wait"},
		"a slow loader":       {func(j *gpuJob) { j.Fetch = 50 * time.Millisecond }, "input_bound", "costs 37."},
		"a hidden loader":     {func(j *gpuJob) { j.Fetch, j.Synchronizes = 50*time.Millisecond, false }, "gpu_bound", ""},
		"a slow host":         {func(j *gpuJob) { j.Kernels, j.Kernel = 2000, 3*time.Microsecond }, "launch_bound", ""},
		"pageable copies":     {func(j *gpuJob) { j.PageableCopy = 30 * time.Millisecond }, "pageable_copies", "pin_memory"},
		"exposed all-reduce":  {reducing(25*time.Millisecond, 1), "exposed_comm", "25.0 ms"},
		"many tiny ones":      {reducing(50*time.Microsecond, 500), "exposed_comm", "500"},
		"under a tenth":       {reducing(9*time.Millisecond, 1), "gpu_bound", ""},
	} {
		for _, isOld := range []bool{false, true} {
			job := boundJob(test.edit)
			job.Of2021 = isOld
			summary := Load(t, imported(t, job))
			if r := FiguresOf(t, summary); r.Bottleneck.ID != test.id || r.Steps.Total != 4 {
				t.Errorf("%s, old %v: %d steps and %+v, want %s", name, isOld, r.Steps.Total, r.Bottleneck, test.id)
			}
			WantText(t, summary, test.says)
		}
	}
}

func TestTheGPUsTimeIsExact(t *testing.T) {
	t.Parallel()
	r := FiguresOf(t, Load(t, imported(t, boundJob(func(j *gpuJob) {
		reducing(25*time.Millisecond, 1)(j)
		j.PageableCopy = 3 * time.Millisecond
	}))))
	d := r.Device
	if d.ComputeNS != 400*Ms || d.ExposedCommNS != 100*Ms || d.ExposedCopyNS != 12*Ms || d.IdleNS != d.SpanNS-512*Ms || d.IdleNS > Ms {
		t.Errorf("got %+v", d.DeviceTime)
	}
	if d.PhasesNS["forward"] != 212*Ms || d.PhasesNS["backward"] != 300*Ms {
		t.Errorf("by phase: %v", d.PhasesNS)
	}
	if k := d.Kernels[0]; k.Name != tracertest.GEMM || k.Count != 400 || *k.Operator != "aten::mm" || k.Class != "matrix" || *d.NoTensorCoresPct != 0 {
		t.Errorf("the top kernel is %+v", k)
	}
	// 100 MB in 25 ms, between two ranks.
	if c := d.Collectives[0]; c.Op != "all_reduce" || c.Count != 4 || *c.Bytes != 400e6 || *c.BusBytesPerS != 4e9 {
		t.Errorf("the collective is %+v", c)
	}
}

func TestAHostThatBlocksInLaunchesIsWaitingForTheGPU(t *testing.T) {
	t.Parallel()
	r := FiguresOf(t, Load(t, imported(t, boundJob(func(j *gpuJob) { j.Kernels, j.Synchronizes = 2000, false }))))
	if wait := r.Steps.Phases["gpu_wait"]; wait == nil || wait.SharePct < 90 {
		t.Errorf("gpu_wait is %+v", wait)
	}
}

func TestTheRankThatOthersWaitForIsNamedWithItsKernel(t *testing.T) {
	t.Parallel()
	slow := boundJob(reducing(5*time.Millisecond, 1))
	slow.Kernel = 1400 * time.Microsecond
	r := FiguresOf(t, Load(t, imported(t, boundJob(reducing(45*time.Millisecond, 1)), slow)))
	last := r.Device.LastRank
	if last == nil || last.Rank != 1 || last.WaitNS != 40*Ms || *last.Kernel != tracertest.GEMM {
		t.Fatalf("the last rank is %+v", last)
	}
	if len(r.Findings) != 1 || r.Findings[0].ID != "straggler" || *r.Findings[0].Rank != 1 {
		t.Errorf("the findings are %+v", r.Findings)
	}
}
