package memory_test

import (
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/memory"
	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestTheRunHasTheWorstOfEachFigure(t *testing.T) {
	crowded, unread := WithMemory(0, 10*GiB), CardJob{Rank: 2}.Rows()
	later := crowded.Peaks[0]
	later.Time, later.Step, later.Phase = At(9*Sec), nil, nil
	later.HeadroomBytes, later.LimitBytes = new(GiB), new(11*GiB)
	crowded.Peaks = append([]trace.Peak{later}, crowded.Peaks...)
	summary := Summarise(crowded, WithMemory(1, 30*GiB), unread)
	WantText(t, summary,
		"GPU memory: peak 30.0 GiB in backward of step 3 on rank 1; headroom 1.00 GiB; reserved 31.0 GiB.")

	r := FiguresOf(t, summary)
	Want(t, "the limit with the least headroom", *r.Memory.LimitBytes, 11*GiB)
	Want(t, "rank 0's peak", r.Ranks[0].Memory.PeakAt.When(), "in backward of step 3")
	Want(t, "its latest step", *r.Ranks[0].Memory.AllocatedBytes, GiB+100<<20)
	Want(t, "a rank that was not read", r.Ranks[2].Memory, nil)
	Want(t, "a run that was not", FiguresOf(t, Summarise(unread)).Memory, nil)
}

func TestAHistoryIsBoundedAndMerges(t *testing.T) {
	var whole, rest memory.Summary
	for step := range int64(10_000) {
		row := trace.Step{Process: Process("node1", 0), Kind: trace.Train, Step: step, Start: At(step * Ms)}
		row.AllocatedBytes = new(2 * step)
		map[bool]*memory.Summary{true: &whole, false: &rest}[step < 100].Add(trace.Rows{Steps: []trace.Step{row}})
	}
	whole.Merge(&rest)
	var r model.Report
	whole.Describe(&r, nil)
	p := r.Memory.Others[0]
	Want(t, "cells", len(p.History), 79)
	Want(t, "the first", p.History[0], model.MemoryCell{LastStep: 127, Count: 128, AllocatedBytes: 127})
	Want(t, "the latest step", *p.AllocatedBytes, 19_998)
	Want(t, "a peak that never came", r.Memory.HasPeak(), false)
}
