package tracer

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// record has a job make three steps under a list of sources, and gives what was written.
func record(t *testing.T, list []source.Starter) (m trace.Manifest, rows trace.Rows) {
	defer func(usual []source.Starter) { sources = usual }(sources)
	sources = list
	job := exec.Command("sleep", "60")
	if err := job.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = job.Process.Kill(), job.Wait() }()
	dir := filepath.Join(t.TempDir(), "run")
	recorder, err := Start(Options{PID: job.Process.Pid, Dir: dir, Probes: "python", Capture: "20:23", GPUs: "none"})
	if err != nil {
		t.Fatal(err)
	}
	defer recorder.Close()
	var marks string
	for range 3 {
		marks += fmt.Sprintf("%[1]d %[3]d begin step\n%[2]d %[3]d end step\n", bpf.Now(), bpf.Now()+1, job.Process.Pid)
	}
	_, pipe, _ := strings.Cut(recorder.Environment()[0], "=")
	if err := os.WriteFile(pipe, []byte(marks), 0); err != nil {
		t.Fatal(err)
	}
	m = recorder.Stop(nil, nil)
	run, err := trace.Open(dir)
	if err == nil {
		err = errors.Join(run.Scan(rows.Append)...)
	}
	if err != nil {
		t.Fatal(err)
	}
	return m, rows
}

func TestTheOrderOfTheSourcesDoesNotMatter(t *testing.T) {
	account := func(list []source.Starter) string {
		m, rows := record(t, list)
		var ids []string
		for _, u := range m.Unmeasured {
			ids = append(ids, u.ID)
		}
		slices.Sort(ids)
		if len(rows.Steps) != 3 || len(m.Captures) != 1 {
			t.Fatalf("%d steps, and the captures %+v", len(rows.Steps), m.Captures)
		}
		return fmt.Sprint(m.Sources, m.Losses, m.CanCapture, *m.Captures[0].Problem, ids)
	}
	backward := slices.Clone(sources)
	slices.Reverse(backward)
	if want, got := account(sources), account(backward); got != want {
		t.Errorf("backward:\n%s\nforward:\n%s", got, want)
	}
}

// everyTable is a source that ends with one row in each field of trace.Rows.
type everyTable struct {
	source.Base
	job *source.Job
}

func (everyTable) Describe(*trace.Manifest) {}

func (s everyTable) Collect(int64, trace.Rows) (rows trace.Rows) {
	if s.job.IsOver {
		for _, table := range reflect.ValueOf(&rows).Elem().Fields() {
			table.Set(reflect.MakeSlice(table.Type(), 1, 1))
		}
	}
	return rows
}

func TestASourcesRowsOfAnyTableAreWritten(t *testing.T) {
	_, before := record(t, sources)
	start := func(job *source.Job) (source.Source, error) { return everyTable{job: job}, nil }
	_, rows := record(t, append([]source.Starter{start}, sources...))
	for field, table := range reflect.ValueOf(rows).Fields() {
		if table.Len() == 0 {
			t.Errorf("the run has no %s", field.Name)
		}
	}
	if len(rows.Steps) != len(before.Steps)+1 {
		t.Errorf("%d steps became %d", len(before.Steps), len(rows.Steps))
	}
}
