package device_test

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report/check"
	"github.com/gpuprof/gpuprof/report/diff"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/timeline"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func TestDiffNamesTheKernelThatGotSlower(t *testing.T) {
	t.Parallel()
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
		got.Explanation.Device != "device.step.compute" || got.Kernels[0].Base != 100*Ms || got.Kernels[0].Run != 200*Ms {
		t.Errorf("%v: %s", err, &text)
	}
}

func TestLimitsCanNameTheGPUsTime(t *testing.T) {
	t.Parallel()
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
	t.Parallel()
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
