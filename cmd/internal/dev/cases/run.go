//go:build linux && cgo

package cases

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Header is a fixture's first line. A journal follows it.
type Header struct {
	// Card is cpu, simulated-card or real-card.
	Card string
	// Output is the job's standard output, and Clock is the file in which it timed itself.
	Output, Clock string
	// Lines has the text of the job's lines that are in any stack, by FILE:LINE.
	Lines map[string]string
}

// Run is a finished run, whether live or replayed.
type Run struct {
	Header
	Dir  string
	Rows trace.Rows
	// Report is the decoded JSON report, and Text is any warnings and then the report as it is printed.
	Report map[string]any
	Text   string
}

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// Open reads a run's directory.
func Open(t testing.TB, dir string) *Run {
	t.Helper()
	run := &Run{Dir: dir}
	files, err := trace.Open(dir)
	must(t, err)
	must(t, files.Scan(run.Rows.Append)...)
	summary, err := report.Load(dir)
	must(t, err)
	var asJSON, asText bytes.Buffer
	must(t, summary.WriteJSON(&asJSON), summary.WriteText(&asText))
	must(t, json.Unmarshal(asJSON.Bytes(), &run.Report))
	run.Text = asText.String()
	return run
}

// ReplayJournal replays a journal that is not compressed, into a directory of the test's.
func ReplayJournal(t testing.TB, journal io.Reader) *Run {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "run")
	warnings, err := tracer.Replay(journal, dir)
	must(t, err)
	run := Open(t, dir)
	run.Text = strings.Join(append(warnings, run.Text), "\n")
	return run
}

// Unpack gives a fixture's lines.
func Unpack(t testing.TB, path string) []byte {
	t.Helper()
	packed, err := os.ReadFile(path)
	must(t, err)
	fixture, err := io.ReadAll(bzip2.NewReader(bytes.NewReader(packed)))
	must(t, err)
	return fixture
}

// Replay replays a fixture's lines, and adds to the report what answers may check.
func Replay(t testing.TB, fixture []byte) *Run {
	t.Helper()
	lines := bufio.NewReader(bytes.NewReader(fixture))
	header, err := lines.ReadBytes('\n')
	must(t, err)
	run := ReplayJournal(t, lines)
	must(t, json.Unmarshal(header, &run.Header))
	run.Report["text"] = strings.Join(strings.Fields(run.Text), " ")
	for _, where := range LookUp(run.Report, "findings.*.where").([]any) {
		if where, isSet := where.(map[string]any); isSet {
			where["source"] = run.Lines[fmt.Sprint(filepath.Base(where["file"].(string)), ":", where["line"])]
		}
	}
	return run
}

// Want holds the report to an answer.
func (r *Run) Want(t testing.TB, answer Answer) {
	t.Helper()
	for _, line := range answer.Differences(r.Report) {
		t.Error(line)
	}
}

// WantPhasesToAddUp holds for every step of every run.
func (r *Run) WantPhasesToAddUp(t testing.TB) {
	t.Helper()
	for _, step := range r.Rows.Steps {
		if sum, _ := total(step.Phases()); sum != step.DurationNS {
			t.Errorf("%s step %d of pid %d took %d ns, and its phases %d",
				step.Kind, step.Step, step.PID, step.DurationNS, sum)
		}
		if sum, isSampled := total(step.DevicePhases()); isSampled && sum != *step.DeviceDurationNS {
			t.Errorf("%s step %d of pid %d took the GPU %d ns, and its phases %d",
				step.Kind, step.Step, step.PID, *step.DeviceDurationNS, sum)
		}
	}
}

func total(phases []trace.Phase) (ns int64, isKnown bool) {
	for _, phase := range phases {
		if phase.NS != nil {
			ns, isKnown = ns+*phase.NS, true
		}
	}
	return ns, isKnown
}
