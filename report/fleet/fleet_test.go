package fleet_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report/fleet"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestTheMostWastefulComesFirst(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	for dir, job := range map[string]struct{ user, scenario string }{
		"a/one": {"u1", "healthy"}, "a/two": {"u1", "healthy"}, "b/three": {"u2", "low-work"}, "four": {"u3", "healthy"},
	} {
		run := Demo(t, filepath.Join(root, dir), job.scenario, 36*time.Second)
		EditManifests(t, run, func(m *trace.Manifest) { m.User = &job.user })
	}
	Must(t, os.Mkdir(filepath.Join(root, "broken"), 0o755))
	Must(t, os.WriteFile(filepath.Join(root, "broken", "manifest-x.json"), []byte("{"), 0o644))
	var got struct {
		Groups []struct {
			Name, Finding string
			GPUHours      float64 `json:"gpu_hours"`
			WorkPct       float64 `json:"sm_active_pct"`
			Wasted        float64 `json:"wasted_gpu_hours"`
		}
		Skipped []string
	}
	var data, text bytes.Buffer
	Must(t, fleet.Write(&data,
		fleet.Options{Dirs: []string{root, filepath.Join(root, "four")}, By: "user", Format: "json"}))
	Must(t, json.Unmarshal(data.Bytes(), &got))
	var rows []string
	for _, g := range got.Groups {
		rows = append(rows, fmt.Sprintf("%s %.3f %s", g.Name, g.GPUHours, g.Finding))
		if unused := g.GPUHours * (1 - g.WorkPct/100); g.Wasted < 0.999*unused || g.Wasted > 1.001*unused {
			t.Errorf("%+v", g)
		}
	}
	if strings.Join(rows, "; ") != "u2 0.040 low_work; u1 0.080 ; u3 0.040 " || len(got.Skipped) != 1 {
		t.Errorf("got %q, and left out %q", rows, got.Skipped)
	}
	Must(t, fleet.Write(&text, fleet.Options{Dirs: []string{root}, By: "job", Format: "text"}))
	WantPhrases(t, text.String(), "SIMULATED", "three u2 0.0400", "Left out:")
}

func TestEachJobsWasteIsDividedByItsLedger(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	starved := FiguresOf(t, Load(t, Demo(t, filepath.Join(root, "starved"), "input-bound", 36*time.Second)))
	Demo(t, filepath.Join(root, "healthy"), "healthy", 36*time.Second)
	wastedBy := func(by string) (wasted map[string]float64, sum float64) {
		var data bytes.Buffer
		Must(t, fleet.Write(&data, fleet.Options{Dirs: []string{root}, By: by, Format: "json"}))
		var got struct {
			Groups []struct {
				Name   string
				Wasted float64 `json:"wasted_gpu_hours"`
			}
		}
		Must(t, json.Unmarshal(data.Bytes(), &got))
		wasted = map[string]float64{}
		for _, g := range got.Groups {
			wasted[g.Name], sum = g.Wasted, sum+g.Wasted
		}
		return wasted, sum
	}
	byCause, sum := wastedBy("finding")
	if _, ofJobs := wastedBy("job"); math.Abs(sum-ofJobs) > 1e-9 {
		t.Errorf("the causes have %v hours, and the jobs %v", sum, ofJobs)
	}
	// The starved job's start-up and empty SMs are no wait for data.
	share := float64(*starved.Findings[0].StepCostNS) / float64(starved.Steps.Duration.MeanNS)
	if want := share * *starved.Time.Uses["training"].GPUHours; math.Abs(byCause["input_bound"]/want-1) > 0.01 {
		t.Errorf("the wait for data has %v hours, want %v", byCause["input_bound"], want)
	}
	if byCause["startup"] <= 0 || byCause["compute"] <= 0 {
		t.Errorf("the causes are %v", byCause)
	}
}
