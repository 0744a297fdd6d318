package report_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

func namedRows() (rows trace.Rows) {
	id := process("node1", 0)
	for step := range int64(101) {
		loss := step * ms
		if step == 0 {
			loss = 9 * s
		}
		rows.Spans = append(rows.Spans,
			trace.Span{Process: id, Kind: trace.RangeSpan, Name: "loss", DurationNS: loss, Step: &step},
			trace.Span{Process: id, Kind: trace.FrameworkSpan, Name: "FSDP::all_gather", DurationNS: 200 * ms, Step: &step, Count: new(int64(32))},
			trace.Span{Process: id, Kind: trace.FrameworkSampleSpan, Name: "FSDP::all_gather (0)", DurationNS: ms, Step: &step},
			trace.Span{Process: id, Kind: trace.PhaseSpan, Name: "forward", DurationNS: ms, Step: &step})
	}
	rows.Spans = append(rows.Spans, trace.Span{Process: id, Kind: trace.CheckpointSpan, Name: "checkpoint", DurationNS: 4 * s})
	for n, value := range []float64{2, 5, 1, math.NaN()} {
		rows.Metrics = append(rows.Metrics, trace.Metric{Process: id, Name: "loss", Time: at(int64(n) * s), Value: value})
	}
	return rows
}

func TestRangesLeaveAFirstStepOutOfTheirPercentiles(t *testing.T) {
	summary := summarise(namedRows())
	spans := figuresOf(t, summary).Spans
	want(t, "names", len(spans), 3)
	want(t, "the family's count", spans[0].Count, 101*32)
	want(t, "total", spans[1].TotalNS, 9*s+5050*ms)
	wantNear(t, "p50", spans[1].P50NS, 50*ms)
	wantNear(t, "p99", spans[1].P99NS, 99*ms)
	wantText(t, summary, "Checkpoints held training up 1 time, for 4.00 s", "total loss 101", "FSDP::all_gather, a step's sum 3,232 200 ms")
}

func TestRangeNamesAreBounded(t *testing.T) {
	var rows trace.Rows
	for n := range 1000 {
		rows.Spans = append(rows.Spans, trace.Span{Kind: trace.RangeSpan, Name: fmt.Sprint("step ", n), DurationNS: ms})
	}
	spans := figuresOf(t, summarise(rows)).Spans
	want(t, "names", len(spans), 257)
	want(t, "the rest", fmt.Sprint(spans[0].Name, spans[0].Count), "(other names)744")
}

func TestValuesThatAreNotFiniteAreNull(t *testing.T) {
	summary := summarise(namedRows())
	m := figuresOf(t, summary).Metrics[0]
	want(t, "the figures", fmt.Sprint(m.Count, m.NotFinite, *m.First, m.Last, *m.Min, *m.Max), "4 1 2 <nil> 1 5")
	wantText(t, summary, "The job reported: loss 2, last not finite (1 of 4 NaN or infinite).")
}

func TestInferenceGetsItsPhases(t *testing.T) {
	l := newLoop("node1", 0)
	for range 10 {
		row := l.add(trace.Eval, 40*ms)
		row.DataNS, row.ForwardNS = new(10*ms), new(30*ms)
	}
	wantText(t, ofLoops(l), "10 batches of inference", "batch 40.0 ms", "data 10.0 ms 10.0 ms 10.0 ms 10.0 ms 25.0%")
}
