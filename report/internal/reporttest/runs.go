package reporttest

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/demo"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summarise gives a finished run the rows.
func Summarise(batches ...trace.Rows) *report.Summary {
	summary := report.New()
	summary.AddManifest(Manifest("node1"))
	for _, rows := range batches {
		summary.Add(rows)
	}
	return summary
}

// OfLoops gives a finished run the steps of each.
func OfLoops(loops ...*Loop) *report.Summary {
	summary := Summarise()
	for _, l := range loops {
		summary.Add(trace.Rows{Steps: l.Rows})
	}
	return summary
}

// OfManifests is a run with no rows.
func OfManifests(manifests ...trace.Manifest) *report.Summary {
	summary := report.New()
	for _, m := range manifests {
		summary.AddManifest(m)
	}
	return summary
}

// WriteTable writes a recorder's one file of a table.
func WriteTable[T any](t Failer, dir, table, recorder string, rows []T) {
	Must(t, os.MkdirAll(filepath.Join(dir, table), 0o755))
	Must(t, parquet.WriteFile(filepath.Join(dir, table, recorder+"-000000.parquet"), rows,
		parquet.MaxRowsPerRowGroup(2048)))
}

// Record writes what a recorder would leave in dir.
func Record(t Failer, dir string, m trace.Manifest, rows trace.Rows) string {
	WriteTable(t, dir, "steps", m.Recorder, rows.Steps)
	WriteTable(t, dir, "calls", m.Recorder, rows.Calls)
	WriteTable(t, dir, "windows", m.Recorder, rows.Windows)
	WriteTable(t, dir, "gpu", m.Recorder, rows.GPU)
	if rows.Spans != nil {
		WriteTable(t, dir, "spans", m.Recorder, rows.Spans)
	}
	if rows.Stacks != nil {
		WriteTable(t, dir, "stacks", m.Recorder, rows.Stacks)
	}
	if rows.Peaks != nil {
		WriteTable(t, dir, "peaks", m.Recorder, rows.Peaks)
	}
	writeManifest(t, dir, m)
	return dir
}

// Load reads a run back.
func Load(t Failer, dirs ...string) *report.Summary {
	t.Helper()
	summary, err := report.Load(dirs...)
	Must(t, err)
	return summary
}

// JSONOf gives the JSON report.
func JSONOf(t Failer, summary *report.Summary) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := summary.WriteJSON(&out); err != nil {
		t.Fatalf("WriteJSON: %v", err)
	}
	return out.Bytes()
}

// FiguresOf reads the JSON report back, so it has only what users get.
func FiguresOf(t Failer, summary *report.Summary) (r model.Report) {
	t.Helper()
	if err := json.Unmarshal(JSONOf(t, summary), &r); err != nil {
		t.Fatalf("the report is not JSON: %v", err)
	}
	return r
}

// TextOf gives the text report.
func TextOf(t Failer, summary *report.Summary) string {
	t.Helper()
	var out strings.Builder
	if err := summary.WriteText(&out); err != nil {
		t.Fatalf("WriteText: %v", err)
	}
	return out.String()
}

// Demo writes a simulated run in dir, and gives dir.
func Demo(t Failer, dir, scenario string, duration time.Duration) string {
	t.Helper()
	Must(t, demo.Run(context.Background(), demo.Options{Dir: dir, Scenario: scenario, Duration: duration, Seed: 1}))
	return dir
}

// EditManifests rewrites each manifest of the run in dir.
func EditManifests(t Failer, dir string, edit func(*trace.Manifest)) {
	t.Helper()
	run, err := trace.Open(dir)
	Must(t, err)
	for _, m := range run.Manifests {
		edit(&m)
		writeManifest(t, dir, m)
	}
}

func writeManifest(t Failer, dir string, m trace.Manifest) {
	data, err := json.Marshal(m)
	Must(t, err)
	Must(t, os.WriteFile(filepath.Join(dir, "manifest-"+m.Recorder+".json"), data, 0o644))
}
