package model_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestFailureGivesTheMostTellingCause(t *testing.T) {
	t.Parallel()
	told := func(state, code string) *trace.Job { return &trace.Job{State: &state, ExitCode: &code} }
	for _, c := range []struct {
		exit      *trace.Exit
		scheduled *trace.Job
		want      string
	}{
		{nil, nil, ""},
		{nil, &trace.Job{}, ""},
		{&trace.Exit{Code: new(0)}, told("COMPLETED", "0:0"), ""},
		{&trace.Exit{Code: new(3)}, told("TIMEOUT", "0:15"), "exited 3"},
		{&trace.Exit{Signal: new("SIGKILL")}, told("FAILED", "1:0"), "killed by SIGKILL"},
		{&trace.Exit{Code: new(0), StopSignal: new("SIGTERM")}, nil, "stopped by SIGTERM"},
		{&trace.Exit{Code: new(0), StopSignal: new("SIGTERM")}, told("TIMEOUT", "0:0"), "ended as TIMEOUT"},
		{nil, told("FAILED", "2:0"), "exited 2"},
		{nil, told("FAILED", "0:9"), "killed by signal 9"},
		{nil, told("FAILED", "0:0"), "ended as FAILED"},
	} {
		if got := (model.Attempt{Exit: c.exit, Scheduled: c.scheduled}).Failure(); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestWorldSizeCountsARestartedRankOnce(t *testing.T) {
	t.Parallel()
	rank := func(n int32) model.Rank { return model.Rank{Rank: &n} }
	for name, c := range map[string]struct {
		ranks []model.Rank
		want  int
	}{
		"no process":             {nil, 1},
		"processes with no rank": {[]model.Rank{{}, {}, {}}, 1},
		"a restart":              {[]model.Rank{rank(0), rank(1), rank(0), rank(1)}, 2},
		"one rank of eight":      {[]model.Rank{{Rank: new(int32(3)), WorldSize: new(int32(8))}}, 8},
	} {
		if got := (&model.Report{Ranks: c.ranks}).WorldSize(); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestAPhaseOfNoStepsTakesNoTime(t *testing.T) {
	t.Parallel()
	steps := model.Steps{Phases: map[string]*model.Phase{"data": {SharePct: 25}}}
	got := []float64{steps.PhaseNS("data"), model.Rank{}.MeanNS("data")}
	steps.HostDuration = &model.Distribution{MeanNS: 200}
	if got = append(got, steps.PhaseNS("data"), steps.PhaseNS("comm")); !slices.Equal(got, []float64{0, 0, 50, 0}) {
		t.Errorf("got %v", got)
	}
}

func TestTheTrainingLossComesFirst(t *testing.T) {
	t.Parallel()
	var metrics []model.Metric
	for name := range strings.FieldsSeq("accuracy losses/entropy val_loss losses/value_loss train/loss Loss") {
		metrics = append(metrics, model.Metric{Name: name})
	}
	var got []string
	for _, m := range model.LossesFirst(metrics) {
		got = append(got, m.Name)
	}
	const want = "Loss train/loss val_loss losses/value_loss accuracy losses/entropy"
	if strings.Join(got, " ") != want || metrics[0].Name != "accuracy" {
		t.Errorf("got %q, and left %s first", got, metrics[0].Name)
	}
}
