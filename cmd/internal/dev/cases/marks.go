//go:build linux && cgo

package cases

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// wantMarks checks what some loops leave beside their steps.
func (r *Run) wantMarks(t testing.TB, way string, loops []string) {
	t.Helper()
	if slices.Contains(loops, "ranges") {
		r.wantNamedRanges(t)
	}
	if slices.Contains(loops, "fsdp") {
		byRank := func(s trace.Step) string { return keyIf(s.Kind == trace.Train, ptr.Deref(s.Rank, -1)) }
		wantCounts(t, r.Rows.Steps, byRank, map[string]int{"0": 36, "1": 36})
		r.wantFSDPRanges(t)
	}
	// Only the hook sees what a job logs.
	if slices.Contains(loops, "with_lightning") && way != EBPF {
		r.Want(t, Answer{"job.total_steps": 12.0})
		wantCounts(t, r.Rows.Metrics, func(m trace.Metric) string {
			return keyIf(m.Name == "loss" || m.Name == "train_loss" && ptr.Deref(m.Step, 11) < 11, m.Name)
		}, map[string]int{"loss": 3, "train_loss": 2})
	}
}

func (r *Run) wantNamedRanges(t testing.TB) {
	t.Helper()
	want := map[string]int{}
	for _, name := range []string{"decorated", "forward", "whole step"} {
		for step := range 12 {
			want[fmt.Sprint(name, " ", step)] = 1
		}
	}
	wantCounts(t, r.Rows.Spans, func(s trace.Span) string {
		return keyIf(s.Kind == trace.RangeSpan && s.Name != "scripted", s.Name, ptr.Deref(s.Step, -1))
	}, want)
}

func (r *Run) wantFSDPRanges(t testing.TB) {
	t.Helper()
	wantCounts(t, r.Rows.Spans, func(s trace.Span) string {
		step := ptr.Deref(s.Step, -1)
		switch {
		case s.Kind == trace.FrameworkSpan && s.Name == "FSDP::all_gather" && step >= 1 && step <= 8:
			return fmt.Sprint(*s.Count, " all-gathers")
		case s.Kind == trace.FrameworkSampleSpan && strings.HasPrefix(s.Name, "FSDP::pre_forward ("):
			return fmt.Sprint(s.Name, " in step ", step)
		}
		return ""
	}, map[string]int{"2 all-gathers": 16, "FSDP::pre_forward (layer) in step 8": 2})
}

// wantCounts counts rows by the key that each is given, and leaves out those that are given none.
func wantCounts[Row any](t testing.TB, rows []Row, keyOf func(Row) string, want map[string]int) {
	t.Helper()
	got := map[string]int{}
	for _, row := range rows {
		got[keyOf(row)]++
	}
	if delete(got, ""); !maps.Equal(got, want) {
		t.Errorf("the rows are %v, want %v", got, want)
	}
}

func keyIf(condition bool, parts ...any) string {
	if !condition {
		return ""
	}
	return strings.TrimSpace(fmt.Sprintln(parts...))
}
