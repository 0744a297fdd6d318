package fleet_test

import (
	"bytes"
	"encoding/json"
	"fmt"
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
