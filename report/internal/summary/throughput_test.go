package summary_test

import (
	"testing"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestThroughput(t *testing.T) {
	t.Parallel()
	named := func(name string) *report.Summary {
		summary := Planted{Card: func(_ int64, g *trace.GPU) { g.Name = &name }}.Summary()
		summary.SetWorkload(trace.Workload{TokensPerStep: new(8000.0), FLOPsPerStep: new(30e12)})
		return summary
	}
	for name, tflops := range map[string]float64{"NVIDIA H100 80GB HBM3": 989, "NVIDIA H100 PCIe": 756, "NVIDIA A100-SXM4-80GB": 312, "NVIDIA L40S": 362} {
		got := FiguresOf(t, named(name)).Throughput
		WantNear(t, "tokens a second", *got.TokensPerS, 80_000)
		WantNear(t, "MFU of "+name, *got.MFUPct, 100*300/tflops)
	}
	unknown := named("NVIDIA L40")
	WantText(t, unknown, "k tokens/s, 300T FLOP/s.", "MFU: the peak of NVIDIA L40 is not known", "--peak-flops")
	unknown.SetWorkload(trace.Workload{FLOPsPerStep: new(30e12), PeakFLOPs: new(600e12)})
	WantText(t, unknown, "MFU 50.0% of a peak of 600T")
}
