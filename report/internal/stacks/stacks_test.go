package stacks_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestSharesFollowTheMarksHoweverTheSamplesFell(t *testing.T) {
	t.Parallel()
	few := Stack("gpu_wait", "running", "main train:13")
	few.Count, few.SampledNS = 1, Ms
	warmup := Stack("gpu_wait", "running", "main first:1")
	warmup.Step, warmup.LastStep = new(int64(0)), new(int64(0))
	r := FiguresOf(t, WithStacks(Planted{}.Summary(), few, warmup))
	// The wait is the largest, and no hot spot, so it is the last of the steady steps' lines.
	wait, last := r.Hotspots[len(r.Hotspots)-2], r.Hotspots[len(r.Hotspots)-1]
	if wait.Line != 13 || wait.SharePct < 46 || wait.SharePct > 48 || last.Function != "first" || last.Phase != "warmup" {
		t.Errorf("%+v", r.Hotspots)
	}
}

func TestEndlessStacksTakeBoundedRoomAndReadBackAlike(t *testing.T) {
	t.Parallel()
	var rows trace.Rows
	l := NewLoop("node1", 0).Train(Times(200, 100*Ms)...)
	for n := range 30_000 {
		rows.Stacks = append(rows.Stacks, Stack("forward", "running", fmt.Sprintf("main train:%d f@lib/a.py g%d@lib/a.py h@lib/a.py", n%2, n)))
	}
	rows.Steps = l.Rows
	live := report.New()
	live.Add(rows)
	live.AddManifest(Manifest("node1"))
	if size := len(live.Snapshot()); size > 500_000 {
		t.Errorf("the summary takes %d bytes", size)
	}
	if h := FiguresOf(t, live).Hotspots; len(h) != 2 || h[0].Samples != 1_500_000 {
		t.Errorf("%+v", h)
	}
	if loaded := Load(t, Record(t, t.TempDir(), Manifest("node1"), rows)); !bytes.Equal(JSONOf(t, loaded), JSONOf(t, live)) {
		t.Error("the rows give other figures when they are read back")
	}
}
