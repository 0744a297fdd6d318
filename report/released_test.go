package report_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/check"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// tally counts each column's values and adds up its numbers.
func tally(into map[string][2]float64, table string, row reflect.Value) {
	for _, field := range reflect.VisibleFields(row.Type()) {
		name, _, _ := strings.Cut(field.Tag.Get("parquet"), ",")
		if value := reflect.Indirect(row.FieldByIndex(field.Index)); name != "" && value.IsValid() {
			sums := into[table+"."+name]
			if sums[0]++; value.CanInt() || value.CanFloat() {
				sums[1] += value.Convert(reflect.TypeFor[float64]()).Float()
			}
			into[table+"."+name] = sums
		}
	}
}

// The runs in testdata/vN were written by a release, and must never be changed. Beside each is what
// DuckDB counted and added up in its columns, and the JSON report of that release.
func TestReleasedRunsAreReadWhole(t *testing.T) {
	t.Parallel()
	tallies, _ := filepath.Glob("testdata/v*/*.columns.json")
	Want(t, "there are runs", len(tallies) >= 2, true)
	for _, path := range tallies {
		dir := strings.TrimSuffix(path, ".columns.json")
		var wanted map[string][2]float64
		data, err := os.ReadFile(path)
		Must(t, err)
		Must(t, json.Unmarshal(data, &wanted))
		run, err := trace.Open(dir)
		Must(t, err)
		got := map[string][2]float64{}
		damaged := run.Scan(func(rows trace.Rows) {
			for table, batch := range reflect.ValueOf(rows).Fields() {
				for i := range batch.Len() {
					tally(got, strings.ToLower(table.Name), batch.Index(i))
				}
			}
		})
		Want(t, dir+" damage", fmt.Sprint(damaged), "[]")
		for column, sums := range wanted {
			if got[column][0] != sums[0] || math.Abs(got[column][1]-sums[1]) > 1e-9*math.Abs(sums[1]) {
				t.Errorf("%s: the count and sum of %s are %v, want %v", dir, column, got[column], sums)
			}
		}

		// A snapshot that an earlier build left must be right or be passed over.
		summary, err := report.Gather(dir)
		Must(t, err)
		r := FiguresOf(t, summary)
		Want(t, dir+" is complete", r.Complete, true)
		Want(t, dir+" rows", float64(r.Steps.Total+r.Steps.Eval.Total), wanted["steps.step"][0])
		var compared strings.Builder
		_, err = check.Run(&compared, check.Options{Runs: []string{dir}, Baselines: []string{dir + ".report.json"}, Format: "json"})
		Must(t, err)
		var outcome struct {
			Checks []struct{ Value, Baseline float64 }
		}
		Must(t, json.Unmarshal([]byte(compared.String()), &outcome))
		Want(t, dir+" has a baseline", outcome.Checks[0].Baseline > 0, true)
		WantNear(t, dir+" p50", outcome.Checks[0].Value, outcome.Checks[0].Baseline)
	}
}
