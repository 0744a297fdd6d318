package report_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func recordSteps(t Failer, dir string, m trace.Manifest, steps int) string {
	launches := Call("cuLaunchKernel", int64(steps), 1, Us)
	launches.Host = m.Host
	return Record(t, dir, m, trace.Rows{Steps: NewLoop(m.Host, 0).Train(Times(steps, Ms)...).Rows, Calls: []trace.Call{launches}})
}

func TestLoadCountsEachRecorderOnce(t *testing.T) {
	t.Parallel()
	early := Manifest("node1")
	early.Closed, early.UpdatedAt = false, At(Sec)
	stale := recordSteps(t, t.TempDir(), early, 2)
	one := recordSteps(t, t.TempDir(), Manifest("node1"), 10)
	two := recordSteps(t, t.TempDir(), Manifest("node2"), 20)
	both := recordSteps(t, recordSteps(t, t.TempDir(), Manifest("node1"), 10), Manifest("node2"), 20)
	for name, dirs := range map[string][]string{
		"parts": {one, two}, "twice": {both, both}, "overlapping": {one, both}, "a stale copy": {stale, two, one},
	} {
		r := FiguresOf(t, Load(t, dirs...))
		Want(t, name+": total", r.Steps.Total, 30)
		Want(t, name+": calls", r.Calls[0].Count, 30)
		Want(t, name+": complete", r.Complete, true)
	}
}

func TestLoadRefusesInOneLine(t *testing.T) {
	t.Parallel()
	other := Manifest("node2")
	other.RunID = "run-2"
	first, second := recordSteps(t, t.TempDir(), Manifest("node1"), 2), recordSteps(t, t.TempDir(), other, 2)
	mixed := recordSteps(t, recordSteps(t, t.TempDir(), Manifest("node1"), 2), other, 2)
	for phrase, dirs := range map[string][]string{
		"one run at a time": {first, second}, "mixes runs": {mixed}, "not a gpuprof run": {first, t.TempDir()}, "no run directory": nil,
	} {
		if _, err := report.Load(dirs...); err == nil || !strings.Contains(err.Error(), phrase) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, phrase)
		}
	}
}

func TestLoadNamesDamagedFiles(t *testing.T) {
	// Not parallel, since it changes directory.
	t.Chdir(t.TempDir())
	dir := recordSteps(t, "run", Manifest("node1"), 10)
	Must(t, os.WriteFile(filepath.Join(dir, "steps", "torn.parquet"), []byte("PAR1"), 0o644))
	summary := Load(t, dir)
	r := FiguresOf(t, summary)
	Want(t, "complete", r.Complete, false)
	Want(t, "steps", r.Steps.Count, 10)
	WantText(t, summary, "incomplete", "torn.parquet")
}

// drawTicks makes a recorder's rows as it would hand them over: a few of every table at a time.
func drawTicks(t *rapid.T, host string) (ticks []trace.Rows) {
	loops := []*Loop{NewLoop(host, 0), NewLoop(host, 1)}
	for tick := range rapid.Int64Range(1, 12).Draw(t, "ticks") {
		var rows trace.Rows
		for _, l := range loops {
			for range rapid.IntRange(0, 20).Draw(t, "steps") {
				kind := rapid.SampledFrom([]string{trace.Train, trace.Train, trace.Train, trace.Eval}).Draw(t, "kind")
				row := l.Add(kind, rapid.Int64Range(Ms, Sec).Draw(t, "duration"))
				row.Synchronized = rapid.Ptr(rapid.Bool(), true).Draw(t, "synchronized")
				row.SamplingCostNS = new(rapid.Int64Range(0, Ms).Draw(t, "cost"))
				rows.Steps = append(rows.Steps, *row)
			}
			api, count := rapid.SampledFrom([]string{"cuA", "cuB"}).Draw(t, "api"), rapid.Int64Range(1, 1000).Draw(t, "count")
			c, w := Call(api, count, rapid.Float64Range(0.01, 1).Draw(t, "coverage"), rapid.Int64Range(0, Ms).Draw(t, "latency")), Window(api, count)
			c.Process, w.Process = l.ID, l.ID
			rows.Calls, rows.Windows = append(rows.Calls, c), append(rows.Windows, w)
		}
		rows.GPU = append(rows.GPU, Sample(host, "GPU-a", (tick+1)*Sec, rapid.Float64Range(0, 100).Draw(t, "busy")))
		ticks = append(ticks, rows)
	}
	return ticks
}

func TestLiveAndLoadedAgree(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		Must(t, err)
		live := report.New()
		// The opposite order to the files'.
		for _, host := range []string{"node2", "node1"} {
			var all trace.Rows
			for _, rows := range drawTicks(t, host) {
				live.Add(rows)
				all.Steps, all.Calls = append(all.Steps, rows.Steps...), append(all.Calls, rows.Calls...)
				all.Windows, all.GPU = append(all.Windows, rows.Windows...), append(all.GPU, rows.GPU...)
				if rapid.Bool().Draw(t, "peek") {
					JSONOf(t, live)
				}
			}
			live.AddManifest(Manifest(host))
			Record(t, dir, Manifest(host), all)
		}
		var got, wanted any
		Must(t, json.Unmarshal(JSONOf(t, live), &got))
		Must(t, json.Unmarshal(JSONOf(t, Load(t, dir)), &wanted))
		wantSameJSON(t, "", got, wanted)
	})
}

// wantSameJSON allows only the last digit of a scaled sum to depend on the order of its terms.
func wantSameJSON(t Failer, path string, got, wanted any) {
	switch wanted := wanted.(type) {
	case map[string]any:
		for key := range wanted {
			wantSameJSON(t, path+"."+key, got.(map[string]any)[key], wanted[key])
		}
	case []any:
		Want(t, path+" length", len(got.([]any)), len(wanted))
		for i := range wanted {
			wantSameJSON(t, fmt.Sprintf("%s[%d]", path, i), got.([]any)[i], wanted[i])
		}
	case float64:
		if !strings.HasPrefix(path, ".calls") || math.Abs(got.(float64)-wanted) > 1 {
			Want[any](t, path, got, wanted)
		}
	default:
		Want(t, path, got, wanted)
	}
}
