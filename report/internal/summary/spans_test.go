package summary_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestRangesLeaveAFirstStepOutOfTheirPercentiles(t *testing.T) {
	t.Parallel()
	summary := Summarise(NamedRows())
	spans := FiguresOf(t, summary).Spans
	Want(t, "names", len(spans), 3)
	Want(t, "the family's count", spans[0].Count, 101*32)
	Want(t, "total", spans[1].TotalNS, 9*Sec+5050*Ms)
	WantNear(t, "p50", spans[1].P50NS, 50*Ms)
	WantNear(t, "p99", spans[1].P99NS, 99*Ms)
	WantText(t, summary, "Checkpoints held training up 1 time, for 4.00 s", "total loss 101",
		"FSDP::all_gather, a step's sum 3,232 200 ms")
}

func TestRangeNamesAreBounded(t *testing.T) {
	t.Parallel()
	var rows trace.Rows
	for n := range 1000 {
		rows.Spans = append(rows.Spans, trace.Span{Kind: trace.RangeSpan, Name: fmt.Sprint("step ", n), DurationNS: Ms})
	}
	spans := FiguresOf(t, Summarise(rows)).Spans
	Want(t, "names", len(spans), 257)
	Want(t, "the rest", fmt.Sprint(spans[0].Name, spans[0].Count), "(other names)744")
}

func TestValuesThatAreNotFiniteAreNull(t *testing.T) {
	t.Parallel()
	summary := Summarise(NamedRows())
	m := FiguresOf(t, summary).Metrics[0]
	Want(t, "the figures", fmt.Sprint(m.Count, m.NotFinite, *m.First, m.Last, *m.Min, *m.Max), "4 1 2 <nil> 1 5")
	WantText(t, summary, "The job reported: loss 2, last not finite (1 of 4 NaN or infinite).")
}

func TestMergedMetricsAreThoseOfAllValuesInTimeOrder(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Float64Range(-9, 9), 1, 20).Draw(t, "values")
		var parts [2]summary.Metrics
		for second, value := range values {
			row := trace.Metric{Name: "loss", Time: At(int64(second) * Sec), Value: value}
			parts[rapid.IntRange(0, 1).Draw(t, "recorder")].Add(trace.Rows{Metrics: []trace.Metric{row}})
		}
		parts[0].Merge(&parts[1])
		var r model.Report
		parts[0].Describe(&r, nil)
		m := r.Metrics[0]
		Want(t, "count", int(m.Count), len(values))
		Want(t, "first, last, least and most", [4]float64{*m.First, *m.Last, *m.Min, *m.Max},
			[4]float64{values[0], values[len(values)-1], slices.Min(values), slices.Max(values)})
	})
}

func TestARangeHasTheCardsTimeFromItsSampledSteps(t *testing.T) {
	t.Parallel()
	spans := FiguresOf(t, Summarise(CardJob{SampledEvery: 10}.Rows())).Spans
	Want(t, "spans, of which phases are none", len(spans), 1)
	Want(t, "its count", spans[0].Count, 101)
	Want(t, "on the host", spans[0].MeanNS, Ms/2)
	Want(t, "on the GPU's clock", spans[0].DeviceDuration.MeanNS, 30*Ms)
	Want(t, "with no such clock", FiguresOf(t, Summarise(CardJob{Clocks: HostWithHook}.Rows())).Spans[0].DeviceDuration, nil)
}
