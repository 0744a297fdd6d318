package report_test

import (
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// eightRanks gives a function that makes the next step of 8 ranks, with its
// calls and samples, in the same memory each time.
func eightRanks() func() trace.Rows {
	var rows trace.Rows
	for rank := range int32(8) {
		row := NewLoop("node1", rank).Add(trace.Train, Sec)
		row.DataNS, row.BackwardNS, row.OptimizerNS, row.OtherNS = row.ForwardNS, row.ForwardNS, row.ForwardNS, row.ForwardNS
		rows.Steps = append(rows.Steps, *row)
		rows.Calls = append(rows.Calls, Call("cuLaunchKernel", 30, 0.01, 5*Us))
		rows.Windows = append(rows.Windows, Window("cuLaunchKernel", 30))
	}
	rows.GPU = []trace.GPU{Sample("node1", "GPU-a", 0, 90)}
	random, step := rand.New(rand.NewPCG(1, 2)), int64(0)
	return func() trace.Rows {
		for i := range rows.Steps {
			row := &rows.Steps[i]
			row.Step, row.Start, row.DurationNS = step, At(step*Sec), random.Int64N(Sec)
			*row.ForwardNS = row.DurationNS / 5
		}
		step++
		rows.GPU[0].Time = At(step * Sec)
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
	// Not parallel, since it measures the whole heap.
	if testing.Short() {
		t.Skip("a million steps are for `make test`")
	}
	summary, next, before := report.New(), eightRanks(), liveHeap()
	for range 125_000 {
		summary.Add(next())
	}
	if grown := liveHeap() - before; grown > 1<<20 {
		t.Errorf("the summary takes %d bytes", grown)
	}
	Want(t, "total", FiguresOf(t, summary).Steps.Total, 1_000_000)
}

func BenchmarkAddAStepOfEightRanks(b *testing.B) {
	summary, next := report.New(), eightRanks()
	for b.Loop() {
		summary.Add(next())
	}
}

func TestMemoryIsFlatOverADayOfHostRows(t *testing.T) {
	// Not parallel, since it measures the whole heap.
	summary, before := report.New(), liveHeap()
	for second := range int64(86_400) {
		summary.Add(Watched("node1", "a", second*Sec, 1))
	}
	if grown := liveHeap() - before; grown > 1<<20 {
		t.Errorf("the summary takes %d bytes", grown)
	}
	Want(t, "CPU time", *FiguresOf(t, summary).Hosts[0].CPUNS, 3*86_400*Sec)
}
