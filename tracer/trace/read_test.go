package trace_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/parquet-go/parquet-go"
	"pgregory.net/rapid"
)

const manifest = `{"format_version": 1, "run_id": "run"}`

func directory(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func encode[T any](t *testing.T, rows []T, options ...parquet.WriterOption) string {
	var file bytes.Buffer
	if err := parquet.Write(&file, rows, options...); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

func scanSteps(t interface{ Fatal(...any) }, dir string) (steps []trace.Step, damaged []error) {
	run, err := trace.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	damaged = run.Scan(func(rows trace.Rows) { steps = append(steps, rows.Steps...) })
	return steps, damaged
}

func TestOpenRefusesWhatItCannotRead(t *testing.T) {
	for _, c := range []struct {
		files      map[string]string
		path, says string
	}{
		{nil, "missing", "no such file"},
		{nil, "", "is not a gpuprof run"},
		{map[string]string{"file": ""}, "file", "not a directory"},
		{map[string]string{"manifest-a.json": "{"}, "", "manifest-a.json"},
		{map[string]string{"manifest-a.json": "{}"}, "", "no format_version"},
		{map[string]string{"manifest-a.json": manifest, "manifest-b.json": `{"format_version": 2}`}, "", "use a newer gpuprof"},
		{map[string]string{"manifest-a.json": `{"started_at": 5, "command": 5, "format_version": 2}`}, "", "use a newer gpuprof"},
	} {
		path := filepath.Join(directory(t, c.files), c.path)
		_, err := trace.Open(path)
		if text := fmt.Sprint(err); !strings.Contains(text, c.says) || !strings.Contains(text, path) || strings.Contains(text, "\n") {
			t.Errorf("%v: got %q, want one line with the path and %q", c.files, text, c.says)
		}
	}
}

func TestScanNamesBadFilesAndReadsTheRest(t *testing.T) {
	type foreign struct{ Loss float64 }
	good := encode(t, make([]trace.Step, 3))
	for name, text := range map[string]string{
		"manifest-0.json":           "not JSON",
		"steps/0-empty.parquet":     "",
		"steps/0-cut.parquet":       good[:len(good)/2],
		"steps/0-foreign.parquet":   encode(t, []foreign{{1}}),
		"steps/0-misplaced.parquet": encode(t, make([]trace.Span, 2)),
		"steps/0-newer.parquet":     encode(t, make([]trace.Step, 2), parquet.KeyValueMetadata("gpuprof.format_version", "2")),
		"calls":                     "a file where a folder should be",
	} {
		steps, damaged := scanSteps(t, directory(t, map[string]string{
			"manifest-a.json": manifest, "steps/a.parquet": good, "steps/.b.parquet.b.tmp": "half", "steps/._a.parquet": "a copier's litter", name: text,
		}))
		if len(steps) != 3 || len(damaged) != 1 || !strings.Contains(damaged[0].Error(), name) {
			t.Errorf("%s: %d steps, damaged: %v", name, len(steps), damaged)
		}
	}
}

func TestAddedColumnsAreIgnoredAndMissingOnesAreNull(t *testing.T) {
	type later struct {
		trace.Step
		Tokens int64 `parquet:"tokens"`
	}
	type earlier struct {
		trace.Process
		Kind          string `parquet:"kind"`
		Step          int64  `parquet:"step"`
		Start         int64  `parquet:"start,timestamp(microsecond)"`
		DurationNS    int64  `parquet:"duration_ns"`
		BackwardCalls int32  `parquet:"backward_calls"`
	}
	steps, damaged := scanSteps(t, directory(t, map[string]string{
		"manifest-a.json": manifest,
		"steps/a.parquet": encode(t, []later{{trace.Step{DurationNS: 7}, 1}}),
		"steps/b.parquet": encode(t, []earlier{{DurationNS: 8}}),
	}))
	if len(steps) != 2 || damaged != nil || steps[0].DurationNS != 7 || steps[1].DurationNS != 8 || steps[1].DataNS != nil {
		t.Errorf("steps: %+v, damaged: %v", steps, damaged)
	}
}

func TestATruncatedOrZeroedFileIsNamedOrIntact(t *testing.T) {
	written := make([]trace.Step, 50)
	for i := range written {
		written[i].DurationNS = int64(i + 1)
	}
	good := encode(t, written)
	dir := directory(t, map[string]string{"manifest-a.json": manifest, "steps/a.parquet": ""})
	rapid.Check(t, func(t *rapid.T) {
		data, at := []byte(good), rapid.IntRange(0, len(good)-1).Draw(t, "at")
		if rapid.Bool().Draw(t, "truncate") {
			data = data[:at]
		} else {
			clear(data[at:min(at+512, len(data))])
		}
		if err := os.WriteFile(filepath.Join(dir, "steps", "a.parquet"), data, 0o666); err != nil {
			t.Fatal(err)
		}
		steps, damaged := scanSteps(t, dir)
		if damaged == nil && len(steps) != len(written) {
			t.Fatalf("%d steps and no complaint", len(steps))
		}
		for i, s := range steps {
			if s.DurationNS != written[i].DurationNS {
				t.Fatalf("step %d lasts %d", i, s.DurationNS)
			}
		}
	})
}
