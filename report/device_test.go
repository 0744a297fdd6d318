package report_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/check"
	"github.com/gpuprof/gpuprof/report/diff"
	"github.com/gpuprof/gpuprof/report/timeline"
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

func loaded(t *testing.T, dir string) *report.Summary {
	t.Helper()
	summary, err := report.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return summary
}

func TestVerdictsFromATrace(t *testing.T) {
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
			summary := loaded(t, imported(t, job))
			if r := figuresOf(t, summary); r.Bottleneck.ID != test.id || r.Steps.Total != 4 {
				t.Errorf("%s, old %v: %d steps and %+v, want %s", name, isOld, r.Steps.Total, r.Bottleneck, test.id)
			}
			wantText(t, summary, test.says)
		}
	}
}

func TestTheGPUsTimeIsExact(t *testing.T) {
	r := figuresOf(t, loaded(t, imported(t, boundJob(func(j *gpuJob) {
		reducing(25*time.Millisecond, 1)(j)
		j.PageableCopy = 3 * time.Millisecond
	}))))
	d := r.Device
	if d.ComputeNS != 400*ms || d.ExposedCommNS != 100*ms || d.ExposedCopyNS != 12*ms || d.IdleNS != d.SpanNS-512*ms || d.IdleNS > ms {
		t.Errorf("got %+v", d.DeviceTime)
	}
	if d.PhasesNS["forward"] != 212*ms || d.PhasesNS["backward"] != 300*ms {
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
	r := figuresOf(t, loaded(t, imported(t, boundJob(func(j *gpuJob) { j.Kernels, j.Synchronizes = 2000, false }))))
	if wait := r.Steps.Phases["gpu_wait"]; wait == nil || wait.SharePct < 90 {
		t.Errorf("gpu_wait is %+v", wait)
	}
}

func TestTheRankThatOthersWaitForIsNamedWithItsKernel(t *testing.T) {
	slow := boundJob(reducing(5*time.Millisecond, 1))
	slow.Kernel = 1400 * time.Microsecond
	r := figuresOf(t, loaded(t, imported(t, boundJob(reducing(45*time.Millisecond, 1)), slow)))
	last := r.Device.LastRank
	if last == nil || last.Rank != 1 || last.WaitNS != 40*ms || *last.Kernel != tracertest.GEMM {
		t.Fatalf("the last rank is %+v", last)
	}
	if len(r.Findings) != 1 || r.Findings[0].ID != "straggler" || *r.Findings[0].Rank != 1 {
		t.Errorf("the findings are %+v", r.Findings)
	}
}

func TestDiffNamesTheKernelThatGotSlower(t *testing.T) {
	var text bytes.Buffer
	slower := imported(t, boundJob(func(j *gpuJob) { j.Kernel *= 2 }))
	if err := diff.Write(&text, diff.Options{Base: imported(t, boundJob(nil)), Run: slower, Format: "json"}); err != nil {
		t.Fatal(err)
	}
	var got struct {
		Explanation struct{ Device, Kernel string }
		Kernels     []struct{ Base, Run int64 }
	}
	if err := json.Unmarshal(text.Bytes(), &got); err != nil || got.Explanation.Kernel != tracertest.GEMM ||
		got.Explanation.Device != "device.step.compute" || got.Kernels[0].Base != 100*ms || got.Kernels[0].Run != 200*ms {
		t.Errorf("%v: %s", err, &text)
	}
}

func TestLimitsCanNameTheGPUsTime(t *testing.T) {
	var text strings.Builder
	if err := check.List(&text, check.Options{Runs: []string{imported(t, boundJob(reducing(25*time.Millisecond, 1)))}}); err != nil {
		t.Fatal(err)
	}
	listed := strings.Join(strings.Fields(text.String()), " ")
	for _, want := range []string{"device.step.exposed_comm 25.0 ms", "device.exposed_comm_pct 20%", "device.step.kernel_count 101"} {
		if !strings.Contains(listed, want) {
			t.Errorf("the list lacks %q:\n%s", want, &text)
		}
	}
}

func TestTheTimelineHasAStepsKernelsHoweverLateTheyRan(t *testing.T) {
	var text bytes.Buffer
	dir := imported(t, boundJob(func(j *gpuJob) { j.Synchronizes = false }))
	if err := timeline.Write(&text, timeline.Options{Dirs: []string{dir}, Steps: "2"}); err != nil {
		t.Fatal(err)
	}
	var got struct {
		TraceEvents []struct {
			Cat  string
			Dur  float64
			Args map[string]any
		}
	}
	if err := json.Unmarshal(text.Bytes(), &got); err != nil {
		t.Fatal(err)
	}
	total := 0.0
	for _, e := range got.TraceEvents {
		if e.Cat == "kernels" && e.Args["kernel"] == tracertest.GEMM && e.Args["step"] == 2.0 {
			total += e.Dur
		}
	}
	if math.Abs(total-100_000) > 100 || !strings.Contains(text.String(), "GPU stream 7") {
		t.Errorf("it has %v µs of kernels", total)
	}
}
