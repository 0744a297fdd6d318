package findings_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func gib(n float64) *int64 { return new(int64(n * (1 << 30))) }

// ranOut is rank 1's fatal error on a card of 80 GiB, in a step that needed no more than earlier ones.
func ranOut(step int64, requested, live, unused, others float64, edit func(*trace.OutOfMemory)) trace.OutOfMemory {
	e := trace.OutOfMemory{Count: 1, Streak: 1, Fatal: true, Step: &step, Time: At(4 * Sec), EarlierBytes: gib(live + requested)}
	e.CardUser = trace.CardUser{PID: 101, Rank: new(int32(1)), WorldSize: new(int32(2))}
	e.FailedRequest = trace.FailedRequest{
		Phase: "forward", Frames: trace.Frames{{Function: "train", File: "/job/train.py", Line: 7}},
		RequestedBytes: gib(requested), AllocatedBytes: gib(live), ReservedBytes: gib(live + unused), SplitBytes: gib(unused),
		FreeBytes: gib(79.5 - live - unused - others), TotalBytes: gib(80), LimitBytes: gib(80),
	}
	if others > 0 {
		e.OthersBytes, e.OtherPID = gib(others), new(int32(7))
	}
	if edit != nil {
		edit(&e)
	}
	return e
}

func reportWith(t *testing.T, edit func(*trace.Manifest)) model.Report {
	summary := OfLoops(NewLoop("node1", 0).Train(Times(20, 100*Ms)...), NewLoop("node1", 1).Train(Times(20, 100*Ms)...))
	m := Manifest("node1")
	edit(&m)
	summary.AddManifest(m)
	return FiguresOf(t, summary)
}

func idsOf(r model.Report) string {
	return strings.Join(lo.Map(r.Findings, func(f model.Finding, _ int) string { return f.ID }), " ")
}

func TestEachKindOfFullCardGetsItsOwnAdvice(t *testing.T) {
	t.Parallel()
	type failure = *trace.OutOfMemory
	grew := func(by float64) func(failure) {
		return func(e failure) { e.Rise = &trace.Rise{Bytes: *gib(by), Count: 10, Unit: "step"} }
	}
	neededOnly := func(before float64, more func(failure)) func(failure) {
		return func(e failure) { e.EarlierBytes = gib(before); more(e) }
	}
	for name, c := range map[string]struct {
		trace.OutOfMemory
		cause, advice string
	}{
		"a leak":                     {ranOut(10, 1, 79, 0, 0, grew(40)), "leak", "kept from each step"},
		"a leak beside a neighbour":  {ranOut(10, 1, 29, 0, 50, grew(20)), "leak", "kept from each step"},
		"a trickle and a neighbour":  {ranOut(10, 1, 19, 0, 60, grew(1)), "other_process", "End that process"},
		"a trickle and many holes":   {ranOut(10, 1, 3, 76, 0, grew(2)), "fragmentation", "expandable_segments"},
		"a trickle and a long batch": {ranOut(10, 1, 79, 0, 0, neededOnly(40, grew(1))), "large_batch", "Cap the size"},
		"a long batch and holes":     {ranOut(10, 1, 76, 3, 0, neededOnly(40, grew(0))), "large_batch", "Cap the size"},
		"a long batch and a context": {ranOut(10, 1, 76, 0, 3, neededOnly(40, grew(0))), "large_batch", "Cap the size"},
		"too large, with some holes": {ranOut(0, 1, 77, 2, 0, nil), "never_fitted", "smaller batch"},
		"too large for a free card":  {ranOut(0, 90, 1, 0, 20, nil), "never_fitted", "smaller batch"},
		"expandable already": {
			ranOut(10, 9, 60, 19, 0, func(e failure) { e.Expandable, e.SplitBytes = true, gib(0) }), "fragmentation", "pad batches",
		},
		"a graph's pool": {ranOut(10, 9, 60, 19, 0, func(e failure) { e.SplitBytes = gib(0) }), "", "do not tell"},
		"a fraction": {
			ranOut(0, 30, 1, 0, 20, func(e failure) { e.LimitBytes = gib(20) }), "never_fitted", "set_per_process_memory_fraction",
		},
		"another rank": {
			ranOut(0, 30, 1, 0, 60, func(e failure) { e.OtherRank = new(int32(0)) }), "other_process", "set_device",
		},
		"its own library": {
			ranOut(0, 30, 1, 0, 60, func(e failure) { e.OthersBytes, e.OtherPID = gib(0), nil }), "", "library in this process",
		},
		"no word from NVML": {
			ranOut(0, 30, 1, 0, 60, func(e failure) { e.OthersBytes, e.OtherPID = nil, nil }), "", "nvidia-smi",
		},
		"a checkpoint": {
			ranOut(10, 50, 40, 0, 0, neededOnly(60, func(e failure) { e.Phase = "checkpoint" })), "", "smaller pieces",
		},
		"no figures": {ranOut(0, 1, 1, 0, 0, func(e failure) { e.FailedRequest = trace.FailedRequest{} }), "", "do not tell"},
	} {
		r := reportWith(t, func(m *trace.Manifest) { m.OutOfMemory = []trace.OutOfMemory{c.OutOfMemory} })
		Want(t, name, lo.FromPtr(r.OutOfMemory.Errors[0].Cause), c.cause)
		if advice := r.Findings[0].Advice; !strings.Contains(advice, c.advice) {
			t.Errorf("%s: the advice is %q", name, advice)
		}
	}
}

func TestRunningOutOfMemoryReplacesTheDeathsThatFollow(t *testing.T) {
	t.Parallel()
	caught := func(streak int64) func(*trace.OutOfMemory) {
		return func(e *trace.OutOfMemory) { e.Fatal, e.Count, e.Streak = false, 30, streak }
	}
	for name, c := range map[string]struct {
		edit   func(*trace.OutOfMemory)
		deaths []trace.Death
		want   string
	}{
		"its peer aborts":       {nil, []trace.Death{rankEnds(0, "SIGABRT", 5), rankEnds(1, "1", 6)}, "out_of_memory"},
		"its peer died earlier": {nil, []trace.Death{rankEnds(0, "SIGSEGV", 2), rankEnds(1, "1", 6)}, "out_of_memory process_died"},
		"caught, then a crash":  {caught(1), []trace.Death{rankEnds(1, "SIGSEGV", 5)}, "process_died"},
		"caught":                {caught(1), nil, ""},
		"caught in every batch": {caught(30), nil, "out_of_memory"},
	} {
		r := reportWith(t, func(m *trace.Manifest) {
			m.OutOfMemory, m.Deaths = []trace.OutOfMemory{ranOut(10, 1, 79, 0, 0, c.edit)}, c.deaths
		})
		Want(t, name, idsOf(r), c.want)
		Want(t, name+" has a note", r.OutOfMemory.Note() != "", !strings.Contains(c.want, "out_of_memory"))
	}
}

func TestOnlyACardThatAnotherRankWorksOnHasStrays(t *testing.T) {
	t.Parallel()
	// Each word is a rank and a card, with + if it works there.
	for words, want := range map[string]string{
		"0a+ 1b+ 1a":        "Rank 1 holds 1.00 GiB on card 0, which is rank 0's.",
		"0a+ 1b+ 1a 2c+ 2a": "2 ranks hold 2.00 GiB on card 0, which is rank 0's.",
		"0a+ 1a+":           "",
		"0a+ 1b+ 1a+":       "",
		"0a+ 1b+ 1c":        "",
		"0a+ 1b 1a":         "",
	} {
		r := reportWith(t, func(m *trace.Manifest) {
			for word := range strings.FieldsSeq(words) {
				rank := int32(word[0] - '0')
				m.Contexts = append(m.Contexts, trace.CardContext{
					CardUser: trace.CardUser{PID: 100 + rank, Rank: &rank}, Card: int32(word[1] - 'a'),
					UUID: new(fmt.Sprintf("GPU-%c", word[1])), Works: len(word) > 2, HeldBytes: gib(1),
				})
			}
		})
		Want(t, words, lo.FirstOrEmpty(r.Findings).Summary, want)
	}
}
