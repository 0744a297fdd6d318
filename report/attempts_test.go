package report_test

import (
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// requeued has 50 steps of 100 ms and, an hour later and with the same pid, 60 of 200 ms that wait for data.
func requeued(t *testing.T) string {
	first, second := Manifest("node1"), Manifest("node1")
	first.Exit = &trace.Exit{Signal: new("SIGTERM"), WallNS: 60 * Sec}
	second.Recorder, second.StartedAt, second.UpdatedAt = "node1-2", Epoch.Add(time.Hour), At(3660*Sec)
	later := NewLoop("node1", 0)
	later.Now = 3600 * Sec
	for range 60 {
		row := later.Add(trace.Train, 200*Ms)
		row.DataNS, row.ForwardNS = new(100*Ms), new(100*Ms)
	}
	dir := Record(t, t.TempDir(), first, trace.Rows{Steps: NewLoop("node1", 0).Train(Times(50, 100*Ms)...).Rows})
	return Record(t, dir, second, trace.Rows{Steps: later.Rows})
}

func TestAttemptsAreReportedTogether(t *testing.T) {
	t.Parallel()
	summary := Load(t, requeued(t))
	WantText(t, summary, "The job had 2 attempts", "Attempt 1: Killed by SIGTERM", "50 steps, p50 100 ms", "60 steps, p50 200 ms")
	r := FiguresOf(t, summary)
	Want(t, "steps", r.Steps.Total, 110)
	Want(t, "exit", *r.Job.Exit.Code, 0)
	Want(t, "the time, less the hour between them", r.Time.WallNS, 120*Sec)
	Want(t, "processes", len(r.Ranks), 2)
	Want(t, "the second one's attempt", *r.Ranks[1].Attempt, 2)
	// Taken as one stretch, the steps would seem to drift.
	Want(t, "findings", len(r.Findings), 1)
	Want(t, "finding", r.Findings[0].ID, "input_bound")
	Want(t, "its attempt", *r.Findings[0].Attempt, 2)
}

func TestAnAttemptIsReportedApart(t *testing.T) {
	t.Parallel()
	dir := requeued(t)
	first, err := report.LoadAttempt(1, dir)
	Must(t, err)
	r := FiguresOf(t, first)
	Want(t, "steps", r.Steps.Total, 50)
	Want(t, "signal", *r.Job.Exit.Signal, "SIGTERM")
	Want(t, "findings", len(r.Findings), 0)
	for _, number := range []int{-1, 0, 3} {
		_, err := report.LoadAttempt(number, dir)
		Want(t, "refused", err != nil, true)
	}
}
