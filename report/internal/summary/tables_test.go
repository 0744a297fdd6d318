package summary

import (
	"context"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/explore"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// rowOfEachTable has one of a rank in a step, whatever tables there are. Each rank has a node of its own.
func rowOfEachTable(rank int32, step int64) (rows trace.Rows) {
	at := epoch.Add(time.Duration(step) * time.Second)
	values := map[string]any{
		"Host": string('a' + rank), "PID": 100 + rank, "TrainerPID": 100 + rank, "Rank": &rank,
		"Start": at, "Time": at, "DurationNS": int64(time.Second),
		"Kind": trace.Train, "StepKind": new(trace.Train), "Step": &step, "LastStep": &step,
	}
	for _, table := range reflect.ValueOf(&rows).Elem().Fields() {
		table.Set(reflect.MakeSlice(table.Type(), 1, 1))
		for name, value := range values {
			if field, v := table.Index(0).FieldByName(name), reflect.ValueOf(value); field.IsValid() {
				if field.Kind() != reflect.Pointer {
					v = reflect.Indirect(v)
				}
				field.Set(v)
			}
		}
	}
	return rows
}

func recordEachTable(t *testing.T, ranks int32, steps int64) string {
	dir := t.TempDir()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	for rank := range ranks {
		var rows trace.Rows
		for step := range steps {
			rows.Append(rowOfEachTable(rank, step))
		}
		host := rows.Steps[0].Host
		for _, table := range trace.Tables {
			must(os.MkdirAll(filepath.Join(dir, table.Name), 0o755))
			file, err := os.Create(filepath.Join(dir, table.Name, host+"-000000.parquet"))
			must(err)
			buffer := table.NewBuffer(nil)
			buffer.Add(&rows, 0, table.Count(&rows))
			must(buffer.Encode(file, nil))
			must(file.Close())
		}
		m := trace.Manifest{FormatVersion: 1, Host: host, Recorder: host, StartedAt: epoch, UpdatedAt: epoch}
		manifest, err := json.Marshal(m)
		must(err)
		must(os.WriteFile(filepath.Join(dir, "manifest-"+host+".json"), manifest, 0o644))
	}
	return dir
}

// counter is an accumulator that counts each table's rows.
type counter struct{ Rows map[string]int }

func (c *counter) Add(rows trace.Rows) {
	for _, table := range trace.Tables {
		c.Merge(&counter{map[string]int{table.Name: table.Count(&rows)}})
	}
}

func (c *counter) Merge(other *counter) {
	if c.Rows == nil {
		c.Rows = map[string]int{}
	}
	for name, n := range other.Rows {
		c.Rows[name] += n
	}
}

func (*counter) Describe(*model.Report, []trace.Manifest) {}

func TestNoTableVanishesInASelection(t *testing.T) {
	usual := accumulators
	t.Cleanup(func() { accumulators = usual })
	accumulators = append(slices.Clone(usual), partOf[counter])
	dir, rank := recordEachTable(t, 2, 4), new(int32(1))
	var names []string
	for _, table := range trace.Tables {
		names = append(names, table.Name)
	}
	// docs/report.md says that a report on a part omits captures. Operators have neither a step nor a time.
	captures, stepless := []string{"kernels", "idle", "operators"}, []string{"operators"}
	for name, c := range map[string]struct {
		load              func() (*Summary, error)
		rows              int
		unsummed, unshown []string
	}{
		"the whole run": {func() (*Summary, error) { return Load(dir) }, 8, nil, nil},
		"an attempt":    {func() (*Summary, error) { return LoadAttempt(1, dir) }, 8, nil, nil},
		"a rank":        {func() (*Summary, error) { return LoadPart(rank, "", dir) }, 4, captures, nil},
		"some steps":    {func() (*Summary, error) { return LoadPart(nil, "1:4", dir) }, 6, captures, stepless},
		"both":          {func() (*Summary, error) { return LoadPart(rank, "1:3", dir) }, 2, captures, stepless},
	} {
		s, err := c.load()
		if err != nil {
			t.Fatal(err)
		}
		var scanned, ofLaunch counter
		r := s.Figures()
		r.Scan(context.Background(), 0, math.MaxInt64, scanned.Add, names...)
		explore.Launches(r)[0].Of(r).Scan(context.Background(), 0, math.MaxInt64, ofLaunch.Add, names...)
		want := func(use string, got *counter, omitted []string) {
			for _, table := range names {
				rows := c.rows
				if slices.Contains(omitted, table) {
					rows = 0
				}
				if got.Rows[table] != rows {
					t.Errorf("%s: %s has %d rows of %s, want %d", name, use, got.Rows[table], table, rows)
				}
			}
		}
		want("the summary", s.parts[len(usual)].accumulator.(*counter), c.unsummed)
		want("a scan", &scanned, c.unshown)
		want("a launch's scan", &ofLaunch, c.unshown)
	}
}
