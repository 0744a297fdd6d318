package report_test

import (
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// eightRanks gives a function that makes the next step of 8 ranks, with its
// calls and samples, in the same memory each time.
func eightRanks() func() trace.Rows {
	var rows trace.Rows
	for rank := range int32(8) {
		row := newLoop("node1", rank).add(trace.Train, s)
		row.DataNS, row.BackwardNS, row.OptimizerNS, row.OtherNS = row.ForwardNS, row.ForwardNS, row.ForwardNS, row.ForwardNS
		rows.Steps = append(rows.Steps, *row)
		rows.Calls = append(rows.Calls, call("cuLaunchKernel", 30, 0.01, 5*us))
		rows.Windows = append(rows.Windows, window("cuLaunchKernel", 30))
	}
	rows.GPU = []trace.GPU{sample("node1", "GPU-a", 0, 90)}
	random, step := rand.New(rand.NewPCG(1, 2)), int64(0)
	return func() trace.Rows {
		for i := range rows.Steps {
			row := &rows.Steps[i]
			row.Step, row.Start, row.DurationNS = step, at(step*s), random.Int64N(s)
			*row.ForwardNS = row.DurationNS / 5
		}
		step++
		rows.GPU[0].Time = at(step * s)
		return rows
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryIsFlatOverAMillionSteps(t *testing.T) {
	summary, next, before := report.New(), eightRanks(), liveHeap()
	for range 125_000 {
		summary.Add(next())
	}
	if grown := liveHeap() - before; grown > 1<<20 {
		t.Errorf("the summary takes %d bytes", grown)
	}
	want(t, "total", figuresOf(t, summary).Steps.Total, 1_000_000)
}

func TestMoreProcessesThanAreFollowed(t *testing.T) {
	const processes = 17_000
	summary := summarise()
	for rank := range int32(processes) {
		summary.Add(trace.Rows{Steps: newLoop("node1", rank).train(s, ms, ms).rows})
	}
	r := figuresOf(t, summary)
	want(t, "ranks", len(r.Ranks), 16_384)
	want(t, "unranked", r.Steps.Unranked, 3*(processes-16_384))
	want(t, "count", r.Steps.Count, 3)
	want(t, "total", r.Steps.Total, 3*processes)
	want(t, "max", r.Steps.Duration.MaxNS, ms)
}

func BenchmarkAddAStepOfEightRanks(b *testing.B) {
	summary, next := report.New(), eightRanks()
	for b.Loop() {
		summary.Add(next())
	}
}
