package check

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var began = time.Unix(1e9, 0)

type node struct {
	trace.Manifest
	steps []trace.Step
}

// twoNodes saves the report of a sound job with a rank on each, after prepare on both and edit on the second.
func twoNodes(t *testing.T, prepare, edit func(*node)) []string {
	s := summary.New()
	for rank, host := range []string{"node1", "node2"} {
		m := node{Manifest: trace.Manifest{
			Host: host, Recorder: host, Closed: true, Exit: &trace.Exit{Code: new(0)},
			StartedAt: began, UpdatedAt: began.Add(time.Minute),
		}}
		for n := range int64(150) {
			m.steps = append(m.steps, trace.Step{
				Process:   trace.Process{Origin: trace.Origin{Host: host}, PID: 7, Rank: new(int32(rank))},
				WorldSize: new(int32(2)),
				Kind:      trace.Train, Step: n, Start: began.Add(time.Duration(n * 200e6)), DurationNS: 200e6,
			})
		}
		if prepare(&m); rank == 1 {
			edit(&m)
		}
		s.AddManifest(m.Manifest)
		s.Add(trace.Rows{Steps: m.steps})
	}
	data, err := json.Marshal(s.Figures())
	if err != nil {
		t.Fatal(err)
	}
	return []string{write(t, data)}
}

func wrapped(*node) {}

func attached(m *node) { m.Attached, m.Exit = true, nil }

func hooked(m *node) {
	attached(m)
	m.Job = &trace.Job{Scheduler: "slurm", ID: "1", ExitCode: new("0:0"), State: new(model.Completed)}
}

func unedited(*node) {}

func TestAJobThatDidNotEndWellNeverPasses(t *testing.T) {
	t.Parallel()
	type edit = func(*node)
	dies := func(death trace.Death) edit {
		return func(m *node) { m.Deaths = []trace.Death{death} }
	}
	loses := func(n int64, cause string) edit {
		return func(m *node) { m.Losses = map[string]int64{cause: n} }
	}
	type ending struct {
		recorded func(*node)
		edit     edit
	}
	endings := map[string]ending{
		"killed by SIGTERM":       {wrapped, func(m *node) { m.Exit = &trace.Exit{Signal: new("SIGTERM")} }},
		"stopped by SIGTERM":      {wrapped, func(m *node) { m.Exit.StopSignal = new("SIGTERM") }},
		"end was not seen":        {wrapped, func(m *node) { m.Exit = nil }},
		"recorder was killed":     {wrapped, func(m *node) { m.Closed = false }},
		"that hung":               {attached, func(m *node) { m.Hang = &trace.Hang{StalledNS: 60e9} }},
		"missing_ranks":           {wrapped, func(m *node) { m.steps = nil }},
		"truncated_rank":          {attached, func(m *node) { m.steps = m.steps[:90] }},
		"lacks 3 rows":            {wrapped, loses(3, "rows_not_written")},
		"lacks 9 steps":           {wrapped, loses(9, "broken_steps")},
		"7 on node2 exited 1":     {wrapped, dies(trace.Death{PID: 7, Role: trace.MainProcess, Code: new(1)})},
		"node2 was killed by SIG": {attached, dies(trace.Death{PID: 7, Role: trace.MainProcess, Signal: new("SIGINT")})},
		"a process died":          {wrapped, dies(trace.Death{PID: 8, Role: trace.LoaderWorker, Signal: new("SIGKILL")})},
		"exited 2":                {hooked, func(m *node) { m.Job.ExitCode, m.Job.State = new("2:0"), new("FAILED") }},
		"killed by signal 9":      {hooked, func(m *node) { m.Job.ExitCode = new("0:9") }},
		"Slurm may have stopped":  {func(m *node) { hooked(m); m.Job.State = nil }, unedited},
	}
	for state := range strings.FieldsSeq("CANCELLED TIMEOUT PREEMPTED NODE_FAIL OUT_OF_MEMORY REQUEUED FAILED") {
		endings["ended as "+state] = ending{hooked, func(m *node) { m.Job.State = &state }}
	}
	sound := twoNodes(t, wrapped, unedited)
	for says, c := range endings {
		run := twoNodes(t, c.recorded, c.edit)
		wantOutcome(t, Options{Runs: run, Max: []string{"step.p99=1s"}}, 3, says)
		wantOutcome(t, Options{Runs: sound, Baselines: run}, 3, says)
	}
	for _, c := range []ending{
		{wrapped, unedited},
		{attached, loses(2, "broken_steps")},
		{hooked, unedited},
		{hooked, func(m *node) { m.Job.State = nil }},
		{attached, func(m *node) { m.Hang = &trace.Hang{Resumed: true} }},
		// It waited quietly after training, or its ranks had unequal shares, and then it exited 0.
		{wrapped, func(m *node) { m.Hang = &trace.Hang{StalledNS: 60e9} }},
		{hooked, func(m *node) { m.steps = m.steps[:90] }},
		// A pool ends its workers, and a script may ask PyTorch a question.
		{wrapped, dies(trace.Death{PID: 7, Role: trace.ChildProcess, Signal: new("SIGTERM")})},
		{wrapped, dies(trace.Death{PID: 9, Role: trace.MainProcess, Code: new(1)})},
	} {
		wantOutcome(t, Options{Runs: twoNodes(t, c.recorded, c.edit), Baselines: sound}, 0, "PASS")
	}
}

func TestARequeuedJobIsJudgedByItsLastAttempt(t *testing.T) {
	t.Parallel()
	requeued := func(lastSteps int64) []string {
		return []string{reportOf(t, 150, func(r *model.Report) {
			r.Attempts = []model.Attempt{
				{Number: 1, StartedAt: &began, Steps: new(150 - lastSteps), Exit: &trace.Exit{Signal: new("SIGTERM")}},
				{Number: 2, StartedAt: new(began.Add(time.Hour)), Steps: &lastSteps, Exit: r.Job.Exit},
			}
			r.Deaths = []model.Death{{Death: trace.Death{Role: trace.MainProcess, Time: began, Signal: new("SIGTERM")}}}
		})}
	}
	limit := []string{"step.p99=1s"}
	wantOutcome(t, Options{Runs: requeued(100), Max: limit}, 0, "includes attempt 1: killed by SIGTERM")
	wantOutcome(t, Options{Runs: requeued(0), Max: limit}, 3, "only from attempts that did not end well")
}

func TestWhatChecksNothingIsRefused(t *testing.T) {
	t.Parallel()
	run := []string{reportOf(t, 150, nil)}
	empty := []string{
		"", " \r\n\t\n", "\ufeff", "# step.p99 <= 1s\n", "\ufeff\r\n# Ours\r\n", asPowerShellSaves("\r\n"), "\u200b\u00a0",
	}
	for _, text := range empty {
		file := write(t, []byte(text))
		for _, opts := range []Options{{}, {Baselines: run}, {Max: []string{"step.p99=1s"}}} {
			opts.Runs, opts.LimitsFile = run, file
			wantOutcome(t, opts, 2, "has no limit in it")
		}
	}
	onlyTolerance := write(t, []byte("tolerance = 7%"))
	wantOutcome(t, Options{Runs: run, LimitsFile: onlyTolerance}, 2, "nothing to check")
	wantOutcome(t, Options{Runs: run, LimitsFile: onlyTolerance, Baselines: run}, 0, "within 7%")
	wantOutcome(t, Options{Runs: run, LimitsFile: write(t, []byte("step.p99 <= 1s\ntolerance =\n"))}, 2, "file:2")
	wantOutcome(t, Options{Runs: run, Max: []string{"step.p99=1s"}, Tolerance: "1%"}, 0, "tolerance was not checked")
	wantOutcome(t, Options{Runs: run, Baselines: slices.Concat(run, []string{""})}, 2, "empty name")
}
