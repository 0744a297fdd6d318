//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// reads gives the standard output of a command that should exit with code.
func reads(t *testing.T, code int, args ...string) string {
	t.Helper()
	return gpuprof(t, nil, args...).finish(code).stdout.String()
}

func readsJSON(t *testing.T, into any, args ...string) {
	t.Helper()
	if err := json.Unmarshal([]byte(reads(t, 0, args...)), into); err != nil {
		t.Fatal(err)
	}
}

func TestCheckAndDiffOnRealRuns(t *testing.T) {
	base := troubled(t, "none", 100).finish(0)
	same, slower := troubled(t, "none", 100, "--tokens-per-step", "4k"), troubled(t, "slower", 100)
	sideBySide(same, slower)
	base.report().wantFindings(t)
	same.wantSaid("k tokens/s")
	saved := filepath.Join(t.TempDir(), "base, saved.json")
	if err := os.WriteFile(saved, []byte(reads(t, 0, "report", base.runDir(), "--format", "json")), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, baseline := range []string{base.runDir(), saved} {
		t.Log(reads(t, 0, "check", "--baseline", baseline, same.runDir(), "--min", "tokens_per_s=50,000"))
		t.Log(reads(t, 1, "check", "--baseline", baseline, slower.runDir()))
	}
	reads(t, 0, "check", "--baseline", saved, "--baseline", same.runDir(), "--tolerance", "30%", slower.runDir())
	wantPhrases(t, reads(t, 3, "check", "--baseline", simulate(t).runDir(), same.runDir()), "simulated")
	wantPhrases(t, reads(t, 3, "check", "--min", "gpu.sm_active=40%", same.runDir()), "not measured")

	wantPhrases(t, reads(t, 0, "diff", saved, slower.runDir()), "and other by +", "command: was", "troubles.py slower")
	wantPhrases(t, reads(t, 0, "diff", saved, base.runDir()), "within the noise", "are the same")
}

func TestDiffNamesTheCallAndTheCardsFigure(t *testing.T) {
	var got struct {
		Explanation struct{ Phase, Call, GPU string }
	}
	readsJSON(t, &got, "diff", "--format", "json", simulate(t).runDir(), simulate(t, "--scenario", "throttled").runDir())
	if fmt.Sprint(got.Explanation) != "{gpu_wait cuStreamSynchronize gpu.sm_clock}" {
		t.Errorf("got %+v", got)
	}
}

func TestFleetPutsTheMostWastefulFirst(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	for dir, job := range map[string]struct{ user, busy string }{"a/one": {"u1", "healthy"}, "a/two": {"u1", "healthy"}, "b/three": {"u2", "low-work"}, "four": {"u3", "healthy"}} {
		dir = filepath.Join(root, dir)
		reads(t, 0, "demo", "-o", dir, "--scenario", job.busy, "--duration", "36s")
		output(t, shell(dir, fmt.Sprintf(`sed -i 's/"user": null/"user": "%s"/' manifest-*.json`, job.user)))
	}
	output(t, shell(root, "mkdir broken; echo { >broken/manifest-x.json"))
	var got struct {
		Groups []struct {
			Name, Finding string
			GPUHours      float64 `json:"gpu_hours"`
			WorkPct       float64 `json:"sm_active_pct"`
			Wasted        float64 `json:"wasted_gpu_hours"`
		}
		Skipped []string
	}
	readsJSON(t, &got, "report", "--by", "user", "--format", "json", root, filepath.Join(root, "four"))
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
	wantPhrases(t, reads(t, 0, "report", "--by", "job", root), "SIMULATED", "three u2 0.0400", "Left out:")

	gpuprof(t, []string{"USER=u4", "SUDO_USER="}, "run", "-o", filepath.Join(root, "real"), "--probes", "off", "--", "true").finish(0)
	wantPhrases(t, reads(t, 0, "report", "--by", "user", root), "u4 1 - - - -", "four is simulated")
}

func TestExportGivesEachRankATrackWhoseSlicesNest(t *testing.T) {
	t.Parallel()
	run := simulate(t)
	var got struct {
		TraceEvents []struct {
			Ph, Name, Cat     string
			PID, TID, TS, Dur int
			Args              map[string]any
		}
	}
	readsJSON(t, &got, "export", "--steps", "95:105", run.runDir())
	counts, ends, totals := map[string]int{}, map[int]int{}, map[string]int{}
	for _, e := range got.TraceEvents {
		kind, _, _ := strings.Cut(e.Name, " ")
		if counts[e.Ph+" "+kind]++; e.Name == "process_name" {
			counts[strings.Fields(e.Args["name"].(string))[1]]++
		}
		if e.Ph == "X" {
			if e.TS < ends[e.TID] {
				t.Fatalf("%+v overlaps the slice before", e)
			}
			ends[e.TID], totals[e.Cat] = e.TS+e.Dur, totals[e.Cat]+e.Dur
		}
	}
	if counts["rank"] != 4 || counts["X step"] != 40 || counts["X eval"] != 32 || counts["X backward"] != 40 || counts["C busy"] < 8 || len(ends) != 8 {
		t.Errorf("got %v on %d threads", counts, len(ends))
	}
	if totals["phases"] < totals["steps"]*999/1000 || totals["phases"] > totals["steps"] {
		t.Errorf("the phases do not fill the steps: %v", totals)
	}
	file := filepath.Join(t.TempDir(), "trace.json")
	gpuprof(t, nil, "export", run.runDir(), "-o", file).finish(0).wantSaid("first 200 of")
	if data, _ := os.ReadFile(file); !json.Valid(data) {
		t.Error("the file is not JSON")
	}
	gpuprof(t, nil, "export", "--steps", "9000:", run.runDir()).finish(2).wantSaid("steps 0 to")
}
