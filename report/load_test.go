package report_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func writeTable[T any](t failer, dir, table, recorder string, rows []T) {
	must(t, os.MkdirAll(filepath.Join(dir, table), 0o755))
	must(t, parquet.WriteFile(filepath.Join(dir, table, recorder+"-000000.parquet"), rows))
}

// record writes what a recorder would leave in dir.
func record(t failer, dir string, m trace.Manifest, rows trace.Rows) string {
	writeTable(t, dir, "steps", m.Recorder, rows.Steps)
	writeTable(t, dir, "calls", m.Recorder, rows.Calls)
	writeTable(t, dir, "windows", m.Recorder, rows.Windows)
	writeTable(t, dir, "gpu", m.Recorder, rows.GPU)
	if rows.Stacks != nil {
		writeTable(t, dir, "stacks", m.Recorder, rows.Stacks)
	}
	data, err := json.Marshal(m)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "manifest-"+m.Recorder+".json"), data, 0o644))
	return dir
}

func recordSteps(t failer, dir string, m trace.Manifest, steps int) string {
	launches := call("cuLaunchKernel", int64(steps), 1, us)
	launches.Host = m.Host
	return record(t, dir, m, trace.Rows{Steps: newLoop(m.Host, 0).train(times(steps, ms)...).rows, Calls: []trace.Call{launches}})
}

func load(t failer, dirs ...string) *report.Summary {
	t.Helper()
	summary, err := report.Load(dirs...)
	must(t, err)
	return summary
}

func TestLoadCountsEachRecorderOnce(t *testing.T) {
	early := manifest("node1")
	early.Closed, early.UpdatedAt = false, at(s)
	stale := recordSteps(t, t.TempDir(), early, 2)
	one := recordSteps(t, t.TempDir(), manifest("node1"), 10)
	two := recordSteps(t, t.TempDir(), manifest("node2"), 20)
	both := recordSteps(t, recordSteps(t, t.TempDir(), manifest("node1"), 10), manifest("node2"), 20)
	for name, dirs := range map[string][]string{
		"parts": {one, two}, "twice": {both, both}, "overlapping": {one, both}, "a stale copy": {stale, two, one},
	} {
		r := figuresOf(t, load(t, dirs...))
		want(t, name+": total", r.Steps.Total, 30)
		want(t, name+": calls", r.Calls[0].Count, 30)
		want(t, name+": complete", r.Complete, true)
	}
}

func TestLoadRefusesInOneLine(t *testing.T) {
	other := manifest("node2")
	other.RunID = "run-2"
	first, second := recordSteps(t, t.TempDir(), manifest("node1"), 2), recordSteps(t, t.TempDir(), other, 2)
	mixed := recordSteps(t, recordSteps(t, t.TempDir(), manifest("node1"), 2), other, 2)
	for phrase, dirs := range map[string][]string{
		"one run at a time": {first, second}, "mixes runs": {mixed}, "not a gpuprof run": {first, t.TempDir()}, "no run directory": nil,
	} {
		if _, err := report.Load(dirs...); err == nil || !strings.Contains(err.Error(), phrase) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, phrase)
		}
	}
}

func TestLoadNamesDamagedFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	dir := recordSteps(t, "run", manifest("node1"), 10)
	must(t, os.WriteFile(filepath.Join(dir, "steps", "torn.parquet"), []byte("PAR1"), 0o644))
	summary := load(t, dir)
	r := figuresOf(t, summary)
	want(t, "complete", r.Complete, false)
	want(t, "steps", r.Steps.Count, 10)
	wantText(t, summary, "incomplete", "torn.parquet")
}

// drawTicks makes a recorder's rows as it would hand them over: a few of every table at a time.
func drawTicks(t *rapid.T, host string) (ticks []trace.Rows) {
	loops := []*loop{newLoop(host, 0), newLoop(host, 1)}
	for tick := range rapid.Int64Range(1, 12).Draw(t, "ticks") {
		var rows trace.Rows
		for _, l := range loops {
			for range rapid.IntRange(0, 20).Draw(t, "steps") {
				kind := rapid.SampledFrom([]string{trace.Train, trace.Train, trace.Train, trace.Eval}).Draw(t, "kind")
				row := l.add(kind, rapid.Int64Range(ms, s).Draw(t, "duration"))
				row.Synchronized = rapid.Ptr(rapid.Bool(), true).Draw(t, "synchronized")
				row.SamplingCostNS = new(rapid.Int64Range(0, ms).Draw(t, "cost"))
				rows.Steps = append(rows.Steps, *row)
			}
			api, count := rapid.SampledFrom([]string{"cuA", "cuB"}).Draw(t, "api"), rapid.Int64Range(1, 1000).Draw(t, "count")
			c, w := call(api, count, rapid.Float64Range(0.01, 1).Draw(t, "coverage"), rapid.Int64Range(0, ms).Draw(t, "latency")), window(api, count)
			c.Process, w.Process = l.id, l.id
			rows.Calls, rows.Windows = append(rows.Calls, c), append(rows.Windows, w)
		}
		rows.GPU = append(rows.GPU, sample(host, "GPU-a", (tick+1)*s, rapid.Float64Range(0, 100).Draw(t, "busy")))
		ticks = append(ticks, rows)
	}
	return ticks
}

func TestLiveAndLoadedAgree(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		must(t, err)
		live := report.New()
		// The opposite order to the files'.
		for _, host := range []string{"node2", "node1"} {
			var all trace.Rows
			for _, rows := range drawTicks(t, host) {
				live.Add(rows)
				all.Steps, all.Calls = append(all.Steps, rows.Steps...), append(all.Calls, rows.Calls...)
				all.Windows, all.GPU = append(all.Windows, rows.Windows...), append(all.GPU, rows.GPU...)
				if rapid.Bool().Draw(t, "peek") {
					jsonOf(t, live)
				}
			}
			live.AddManifest(manifest(host))
			record(t, dir, manifest(host), all)
		}
		var got, wanted any
		must(t, json.Unmarshal(jsonOf(t, live), &got))
		must(t, json.Unmarshal(jsonOf(t, load(t, dir)), &wanted))
		wantSameJSON(t, "", got, wanted)
	})
}

// wantSameJSON allows only the last digit of a scaled sum to depend on the order of its terms.
func wantSameJSON(t failer, path string, got, wanted any) {
	switch wanted := wanted.(type) {
	case map[string]any:
		for key := range wanted {
			wantSameJSON(t, path+"."+key, got.(map[string]any)[key], wanted[key])
		}
	case []any:
		want(t, path+" length", len(got.([]any)), len(wanted))
		for i := range wanted {
			wantSameJSON(t, fmt.Sprintf("%s[%d]", path, i), got.([]any)[i], wanted[i])
		}
	case float64:
		if !strings.HasPrefix(path, ".calls") || math.Abs(got.(float64)-wanted) > 1 {
			want[any](t, path, got, wanted)
		}
	default:
		want(t, path, got, wanted)
	}
}
