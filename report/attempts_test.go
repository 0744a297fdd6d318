package report_test

import (
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// requeued has 50 steps of 100 ms and, an hour later and with the same pid, 60 of 200 ms that wait for data.
func requeued(t *testing.T) string {
	first, second := manifest("node1"), manifest("node1")
	first.Exit = &trace.Exit{Signal: new("SIGTERM"), WallNS: 60 * s}
	second.Recorder, second.StartedAt, second.UpdatedAt = "node1-2", epoch.Add(time.Hour), at(3660*s)
	later := newLoop("node1", 0)
	later.now = 3600 * s
	for range 60 {
		row := later.add(trace.Train, 200*ms)
		row.DataNS, row.ForwardNS = new(100*ms), new(100*ms)
	}
	dir := record(t, t.TempDir(), first, trace.Rows{Steps: newLoop("node1", 0).train(times(50, 100*ms)...).rows})
	return record(t, dir, second, trace.Rows{Steps: later.rows})
}

func TestAttemptsAreReportedTogether(t *testing.T) {
	summary := load(t, requeued(t))
	wantText(t, summary, "The job had 2 attempts", "Attempt 1: Killed by SIGTERM", "50 steps, p50 100 ms", "60 steps, p50 200 ms")
	r := figuresOf(t, summary)
	want(t, "steps", r.Steps.Total, 110)
	want(t, "exit", *r.Job.Exit.Code, 0)
	want(t, "the time, less the hour between them", r.Time.WallNS, 120*s)
	want(t, "processes", len(r.Ranks), 2)
	want(t, "the second one's attempt", *r.Ranks[1].Attempt, 2)
	// Taken as one stretch, the steps would seem to drift.
	want(t, "findings", len(r.Findings), 1)
	want(t, "finding", r.Findings[0].ID, "input_bound")
	want(t, "its attempt", *r.Findings[0].Attempt, 2)
}

func TestAnAttemptIsReportedApart(t *testing.T) {
	dir := requeued(t)
	first, err := report.LoadAttempt(1, dir)
	must(t, err)
	r := figuresOf(t, first)
	want(t, "steps", r.Steps.Total, 50)
	want(t, "signal", *r.Job.Exit.Signal, "SIGTERM")
	want(t, "findings", len(r.Findings), 0)
	for _, number := range []int{-1, 0, 3} {
		_, err := report.LoadAttempt(number, dir)
		want(t, "refused", err != nil, true)
	}
}
