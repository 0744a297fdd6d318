package report_test

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	us = int64(time.Microsecond)
	ms = int64(time.Millisecond)
	s  = int64(time.Second)
)

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func at(ns int64) time.Time { return epoch.Add(time.Duration(ns)).Truncate(time.Microsecond) }

func process(host string, rank int32) trace.Process {
	return trace.Process{Origin: trace.Origin{RunID: "run-1", Host: host}, PID: 100 + rank, Rank: &rank}
}

// loop makes one process's consecutive rows.
type loop struct {
	id      trace.Process
	now     int64
	numbers map[string]int64
	rows    []trace.Step
}

func newLoop(host string, rank int32) *loop {
	return &loop{id: process(host, rank), numbers: map[string]int64{}}
}

// add appends a row that is all forward, and returns it to be edited.
func (l *loop) add(kind string, ns int64) *trace.Step {
	l.rows = append(l.rows, trace.Step{Process: l.id, Kind: kind, Step: l.numbers[kind], Start: at(l.now), DurationNS: ns, ForwardNS: &ns})
	l.numbers[kind]++
	l.now += ns
	return &l.rows[len(l.rows)-1]
}

func (l *loop) train(durations ...int64) *loop {
	for _, ns := range durations {
		l.add(trace.Train, ns)
	}
	return l
}

func times(n int, ns int64) []int64 { return slices.Repeat([]int64{ns}, n) }

func manifest(host string) trace.Manifest {
	return trace.Manifest{
		FormatVersion: trace.FormatVersion, RunID: "run-1", Host: host, Recorder: host + "-1",
		Command: []string{"python", "train.py"}, StartedAt: epoch, UpdatedAt: at(60 * s), Closed: true,
		Exit:      &trace.Exit{Code: new(0), WallNS: 60 * s, CPUNS: 95 * s, MaxRSSBytes: 3 << 30},
		Processes: 1,
	}
}

// sample is the second of a card that ends at end.
func sample(host, uuid string, end int64, busy float64) trace.GPU {
	return trace.GPU{Origin: process(host, 0).Origin, Time: at(end), IntervalNS: s, UUID: uuid, BusyPct: &busy}
}

func call(api string, count int64, coverage float64, latencyNS int64) trace.Call {
	return trace.Call{
		Process: process("node1", 0), Start: epoch, API: api, Kind: "launch", Count: count, Coverage: coverage,
		TotalNS: count * latencyNS, LatencyNS: []int64{latencyNS}, LatencyCount: []int64{count},
	}
}

func window(api string, count int64) trace.Window {
	return trace.Window{
		Process: process("node1", 0), Start: epoch, DurationNS: 3 * ms, PeriodNS: 300 * ms,
		API: api, Count: count, EstimatedCount: 100 * float64(count),
	}
}

// summarise gives a finished run the rows.
func summarise(batches ...trace.Rows) *report.Summary {
	summary := report.New()
	summary.AddManifest(manifest("node1"))
	for _, rows := range batches {
		summary.Add(rows)
	}
	return summary
}

func ofLoops(loops ...*loop) *report.Summary {
	summary := summarise()
	for _, l := range loops {
		summary.Add(trace.Rows{Steps: l.rows})
	}
	return summary
}

func jsonOf(t failer, summary *report.Summary) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := summary.WriteJSON(&out); err != nil {
		t.Fatalf("WriteJSON: %v", err)
	}
	return out.Bytes()
}

func figuresOf(t failer, summary *report.Summary) (r model.Report) {
	t.Helper()
	if err := json.Unmarshal(jsonOf(t, summary), &r); err != nil {
		t.Fatalf("the report is not JSON: %v", err)
	}
	return r
}

func textOf(t failer, summary *report.Summary) string {
	t.Helper()
	var out strings.Builder
	if err := summary.WriteText(&out); err != nil {
		t.Fatalf("WriteText: %v", err)
	}
	return out.String()
}

func wantText(t failer, summary *report.Summary, phrases ...string) {
	t.Helper()
	text := textOf(t, summary)
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Fatalf("no %q in:\n%s", phrase, text)
		}
	}
}

func want[T comparable](t failer, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("%s = %v, want %v", what, got, wanted)
	}
}

// wantNear allows 1%.
func wantNear[T int64 | float64](t failer, what string, got, wanted T) {
	t.Helper()
	if math.Abs(float64(got-wanted)) > 0.01*float64(wanted) {
		t.Fatalf("%s = %v, want %v within 1%%", what, got, wanted)
	}
}
