package device_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/capture"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// traceEvent has the fields that are read back. Its times keep their digits.
type traceEvent struct {
	Phase    string         `json:"ph"`
	Category string         `json:"cat"`
	Name     string         `json:"name"`
	PID      int            `json:"pid"`
	Thread   int            `json:"tid"`
	Start    json.Number    `json:"ts"`
	Duration json.Number    `json:"dur"`
	Args     map[string]any `json:"args"`
}

// cut is what a trace loses of its launches from one up to another. A boundJob has 100 in each of its 4 steps.
type cut struct {
	from, to       float64
	kernels, calls bool
	// rename, if set, gives those calls another name.
	rename string
}

func (c cut) apply(events []traceEvent) (kept []traceEvent) {
	for _, e := range events {
		launch, isLaunch := e.Args["correlation"].(float64)
		if !isLaunch {
			// A synchronize follows the launch whose number it has.
			launch = e.Args["External id"].(float64)
		}
		isCut, isCall := c.from < launch && launch <= c.to, e.Category == "cuda_runtime"
		if isCut && isCall && isLaunch && c.rename != "" {
			e.Name = c.rename
		}
		if isLost := c.kernels && e.Category == "kernel" || c.calls && isCall; !isCut || !isLost {
			kept = append(kept, e)
		}
	}
	return kept
}

// importedWith gives the run of a boundJob with a trace for each cut, one after another or one for each rank.
func importedWith(t *testing.T, areRanks bool, cuts ...cut) (dir string) {
	t.Helper()
	traces := t.TempDir()
	for i, c := range cuts {
		var text bytes.Buffer
		var file struct {
			Cards  any          `json:"deviceProperties"`
			Rank   any          `json:"distributedInfo"`
			Base   int64        `json:"baseTimeNanoseconds"`
			Events []traceEvent `json:"traceEvents"`
		}
		job := boundJob(nil)
		if areRanks {
			job.Rank, job.WorldSize = i, len(cuts)
		}
		if err := job.WriteTrace(&text); err != nil || json.Unmarshal(text.Bytes(), &file) != nil {
			t.Fatal("cannot make a trace:", err)
		}
		if file.Events = c.apply(file.Events); !areRanks {
			file.Base = int64(i) * int64(time.Minute)
		}
		edited, err := json.Marshal(file)
		if err != nil || os.WriteFile(filepath.Join(traces, fmt.Sprint(i, ".json")), edited, 0o600) != nil {
			t.Fatal("cannot write a trace:", err)
		}
	}
	dir = filepath.Join(t.TempDir(), "run")
	if err := capture.Import(t.Context(), capture.ImportOptions{Traces: []string{traces}, Dir: dir}); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestOnlyWholeStepsCountInTheGPUsTime(t *testing.T) {
	t.Parallel()
	const noKernels, noCUDA, noLaunches = "launches without their kernels", "break off", "kernels without their launches"
	for name, test := range map[string]struct {
		cuts                 []cut
		hostSteps, cardSteps int64
		says                 string
	}{
		"kernels stop":         {[]cut{{from: 130, to: 400, kernels: true}}, 4, 1, noKernels},
		"kernels start late":   {[]cut{{from: 0, to: 10, kernels: true}}, 4, 3, noKernels},
		"a step lacks some":    {[]cut{{from: 110, to: 150, kernels: true}}, 4, 2, noKernels},
		"everything stops":     {[]cut{{from: 230, to: 400, kernels: true, calls: true}}, 2, 2, noCUDA},
		"it stops near an end": {[]cut{{from: 395, to: 400, kernels: true, calls: true}}, 3, 3, noCUDA},
		"it starts late":       {[]cut{{from: 0, to: 30, kernels: true, calls: true}}, 3, 3, noCUDA},
		"it pauses":            {[]cut{{from: 220, to: 250, kernels: true, calls: true}}, 3, 2, noCUDA},
		"launches are missing": {[]cut{{from: 310, to: 315, calls: true}}, 3, 3, noLaunches},
		"graphs are empty":     {[]cut{{from: 310, to: 315, kernels: true, rename: "cudaGraphLaunch"}}, 4, 3, "CUDA graphs"},
		"one capture of two":   {[]cut{{}, {from: 0, to: 400, kernels: true}}, 8, 4, noKernels},
	} {
		t.Run(name, func(t *testing.T) {
			summary := Load(t, importedWith(t, false, test.cuts...))
			r := FiguresOf(t, summary)
			d := r.Device
			if r.Steps.Total != test.hostSteps || d.Steps != test.cardSteps || d.ComputeNS != d.Steps*100*Ms || d.IdleNS > Ms {
				t.Errorf("of %d steps, the GPU's time is %+v", r.Steps.Total, d.DeviceTime)
			}
			hasRemedy := func(u trace.Unmeasured) bool { return strings.HasPrefix(u.ID, "device") && u.Remedy != "" }
			if r.Bottleneck.ID != "gpu_bound" || !slices.ContainsFunc(r.Unmeasured, hasRemedy) {
				t.Errorf("it says %+v and %+v", r.Bottleneck, r.Unmeasured)
			}
			WantText(t, summary, test.says)
		})
	}
}

func TestWithNoWholeStepTheGPUsTimeIsNull(t *testing.T) {
	t.Parallel()
	for says, c := range map[string]cut{
		"launches without their kernels": {from: 30, to: 400, kernels: true},
		"break off":                      {from: 30, to: 400, kernels: true, calls: true},
		"no record of CUDA":              {from: 0, to: 400, kernels: true, calls: true},
	} {
		summary := Load(t, importedWith(t, false, c))
		if r := FiguresOf(t, summary); r.Device != nil || r.Bottleneck.ID == "none" || r.Steps.Total != 4 {
			t.Errorf("%s: of %d steps, it says %+v and %+v", says, r.Steps.Total, r.Bottleneck, r.Device)
		}
		WantText(t, summary, says)
	}
}

func TestARankThatLostStepsDoesNotLowerTheMean(t *testing.T) {
	t.Parallel()
	cuts := []cut{{}, {from: 150, to: 400, kernels: true}, {from: 0, to: 400, kernels: true}}
	d := FiguresOf(t, Load(t, importedWith(t, true, cuts...))).Device
	if d.Steps != 4 || d.ComputeNS != 400*Ms || len(d.Ranks) != 2 {
		t.Errorf("the GPU's time is %+v", d)
	}
}
