package summary

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// draw fills a row with small values, so that rows share names, cards and nodes.
func draw(t *rapid.T, v reflect.Value) {
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(1e9+rapid.Int64Range(0, 3000).Draw(t, "time"), 0).UTC()))
	case kind == reflect.Struct:
		for _, field := range v.Fields() {
			draw(t, field)
		}
	case kind == reflect.Pointer && rapid.IntRange(0, 3).Draw(t, "null") > 0:
		v.Set(reflect.New(v.Type().Elem()))
		draw(t, v.Elem())
	case kind == reflect.Slice:
		n := rapid.IntRange(0, 3).Draw(t, "length")
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			draw(t, v.Index(i))
		}
	case kind == reflect.String:
		v.SetString(rapid.SampledFrom([]string{"1", "2"}).Draw(t, "text"))
	case kind == reflect.Bool:
		v.SetBool(rapid.Bool().Draw(t, "flag"))
	case v.CanInt():
		v.SetInt(rapid.Int64Range(0, 9).Draw(t, "number") * 1e8)
	case v.CanFloat():
		v.SetFloat(rapid.SampledFrom([]float64{0, 0.5, 1, 70}).Draw(t, "figure"))
	}
}

// recorded is some rows of every table from one recorder, whose processes are its own.
func recorded(t *rapid.T, n int32) (rows trace.Rows) {
	draw(t, reflect.ValueOf(&rows).Elem())
	id, name := trace.Process{Origin: trace.Origin{Host: fmt.Sprint(n % 2)}, PID: n, Rank: &n}, fmt.Sprint(n)
	for i := range rows.Steps {
		rows.Steps[i].Process, rows.Steps[i].Step = id, int64(i)
		rows.Steps[i].Kind = rapid.SampledFrom([]string{trace.Train, trace.Train, trace.Eval}).Draw(t, "kind")
	}
	for i := range rows.Spans {
		rows.Spans[i].Kind = rapid.SampledFrom([]string{trace.RangeSpan, trace.FrameworkSpan}).Draw(t, "kind")
	}
	for i := range rows.Calls {
		rows.Calls[i].Kind = "launch"
	}
	for i := range rows.Kernels {
		rows.Kernels[i].Process = id
	}
	for i := range rows.Idle {
		rows.Idle[i].Process = id
	}
	for i := range rows.Operators {
		rows.Operators[i].Process = id
	}
	for i := range rows.Host {
		rows.Host[i].Recorder = name
	}
	for i := range rows.Ports {
		rows.Ports[i].Recorder = name
	}
	return rows
}

func near(a, b any) bool {
	switch a := a.(type) {
	case float64:
		other, ok := b.(float64)
		return ok && math.Abs(a-other) <= 1e-3+1e-6*math.Abs(a)
	case []any:
		other, _ := b.([]any)
		return slices.EqualFunc(a, other, near)
	case map[string]any:
		other, _ := b.(map[string]any)
		return maps.EqualFunc(a, other, near)
	}
	return a == b
}

func TestMergedSnapshotsGiveWhatTheRowsDo(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		fromRows, merged := New(), New()
		for n := range rapid.Int32Range(1, 4).Draw(t, "recorders") {
			rows, own := recorded(t, n), New()
			fromRows.Add(rows)
			own.Add(rows)
			merged.merge(Restore(own.AppendSnapshot(nil)))
		}
		var texts [2]bytes.Buffer
		var reports [2]any
		for i, summary := range []*Summary{fromRows, merged} {
			if err := errors.Join(json.NewEncoder(&texts[i]).Encode(summary.Figures()), json.Unmarshal(texts[i].Bytes(), &reports[i])); err != nil {
				t.Fatal(err)
			}
		}
		if !near(reports[0], reports[1]) {
			t.Fatalf("the rows give\n%s\nand the snapshots\n%s", &texts[0], &texts[1])
		}
	})
}

func TestADamagedOrForeignSnapshotIsRefused(t *testing.T) {
	t.Parallel()
	summary := New()
	summary.Add(trace.Rows{Steps: []trace.Step{{Kind: trace.Train, DurationNS: 5}}})
	whole := summary.AppendSnapshot(nil)
	flipped := bytes.Clone(whole)
	flipped[len(flipped)/2] ^= 1
	for name, data := range map[string][]byte{"none": nil, "cut": whole[:len(whole)-1], "flipped": flipped, "foreign": appendSnapshot(nil, new(struct{ steps int }))} {
		if Restore(data) != nil {
			t.Errorf("%s was taken", name)
		}
	}
}
