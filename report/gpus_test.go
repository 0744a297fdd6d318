package report_test

import (
	"math"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestGPUMeansLeaveOutStartUpAndShutdown(t *testing.T) {
	for _, seconds := range []int64{12, 600, 86_400} {
		// The card works in the middle third, which starts and ends within a sample.
		l := newLoop("node1", 0).train(seconds*s/3+s/2, seconds*s/6, seconds*s/6)
		rows := trace.Rows{Steps: l.rows}
		for end := s; end <= seconds*s; end += s {
			busy := 0.0
			if end-s >= l.rows[0].DurationNS && end <= l.now {
				busy = 92
			}
			rows.GPU = append(rows.GPU, sample("node1", "GPU-a", end, busy))
		}
		g := figuresOf(t, summarise(rows)).GPUs[0]
		want(t, "window", g.Window, model.Steady)
		want(t, "busy", *g.BusyPct, 92)
	}
}

func TestGPUMeansWeighByIntervalAndSkipNulls(t *testing.T) {
	long, null, nan := sample("node1", "GPU-a", 4*s, 100), sample("node1", "GPU-a", 5*s, 0), sample("node1", "GPU-a", 6*s, math.NaN())
	long.IntervalNS, null.BusyPct = 3*s, nil
	summary := summarise(trace.Rows{GPU: []trace.GPU{sample("node1", "GPU-a", s, 20), long, null, nan}})
	g := figuresOf(t, summary).GPUs[0]
	want(t, "window", g.Window, model.WholeRun)
	want(t, "busy", *g.BusyPct, 80)
	want(t, "SM active", g.SMActivePct, nil)
	wantText(t, summary, "whole run", "GPU-a 80% - - - - - -")
}

func TestACardThatTwoRecordersSampledCountsOnce(t *testing.T) {
	var first, second trace.Rows
	for end := s; end <= 10*s; end += s {
		first.GPU = append(first.GPU, sample("node1", "GPU-a", end, 0), sample("node1", "GPU-a", 10*s+end, 100))
		if end < 10*s {
			second.GPU = append(second.GPU, sample("node1", "GPU-a", 10*s+end+s/2, 100))
		}
	}
	gpus := figuresOf(t, summarise(first, second)).GPUs
	want(t, "cards", len(gpus), 1)
	wantNear(t, "busy", *gpus[0].BusyPct, 50)
}

func TestStepsShorterThanASampleFallBackToTheWholeRun(t *testing.T) {
	rows := trace.Rows{Steps: newLoop("node1", 0).train(ms, ms, ms).rows, GPU: []trace.GPU{sample("node1", "GPU-a", s, 5)}}
	g := figuresOf(t, summarise(rows)).GPUs[0]
	want(t, "window", g.Window, model.WholeRun)
	want(t, "busy", *g.BusyPct, 5)
}

func TestCardsWithLikeUUIDsAreToldApart(t *testing.T) {
	rows := trace.Rows{GPU: []trace.GPU{sample("node1", "GPU-00000000-000000001", s, 10), sample("node1", "GPU-00000000-000000002", s, 20)}}
	wantText(t, summarise(rows), "...000000001 10%", "...000000002 20%")
}

func healthySample(uuid string, end int64) trace.GPU {
	g, none := sample("node1", uuid, end, 92), new(int64(0))
	g.Name, g.SMActivePct, g.SMOccupancyPct, g.TensorActivePct, g.DRAMActivePct = new("NVIDIA H100 80GB HBM3"), new(69.0), new(31.5), new(44.0), new(27.0)
	g.WorkSource, g.WorkIntervalNS, g.MemoryBusyPct = new("nvml gpm"), new(s), new(38.0)
	g.PowerW, g.PowerLimitW, g.EnergyJ, g.MemoryUsedBytes, g.MemoryTotalBytes = new(512.0), new(700.0), new(512.0), new(int64(61<<30)), new(int64(80<<30))
	g.TemperatureC, g.MemoryTemperatureC, g.SMClockMHz, g.ThrottleReasons, g.Xids = new(61.0), new(72.0), new(1980.0), new(""), new("")
	g.ECCCorrected, g.ECCUncorrected, g.PCIeReplays, g.RemappedRows, g.RemapState = none, none, none, none, new("none")
	g.PCIeRXBytesPerS, g.PCIeTXBytesPerS, g.NVLinkRXBytesPerS, g.NVLinkTXBytesPerS = new(160e6), new(2e6), new(31e9), new(31e9)
	return g
}

// minute is 20 s of start-up, then 40 s of half-second steps, with a healthy sample each second.
func minute(change func(second int64, g *trace.GPU)) trace.Rows {
	rows := trace.Rows{Steps: newLoop("node1", 0).train(20 * s).train(times(80, s/2)...).rows}
	for second := int64(1); second <= 60; second++ {
		g := healthySample("GPU-a", second*s)
		change(second, &g)
		rows.GPU = append(rows.GPU, g)
	}
	return rows
}

func TestEnergyAndErrorsCoverTheRunAndAStepOnlyTheSteadyPart(t *testing.T) {
	rows := minute(func(second int64, g *trace.GPU) {
		if second <= 20 {
			g.EnergyJ, g.ThrottleReasons = new(100.0), new("hw_slowdown")
		}
		if second == 3 {
			g.Xids, g.ECCCorrected, g.PCIeReplays, g.TemperatureC = new("63,13"), new(int64(7)), new(int64(1)), new(88.0)
		}
		if second > 30 && second <= 40 {
			g.ThrottleReasons = new("power_cap,sw_thermal")
		}
	})
	// A second recorder's samples of the same card add nothing.
	summary := summarise(rows, trace.Rows{GPU: rows.GPU})
	g := figuresOf(t, summary).GPUs[0]
	want(t, "energy", *g.EnergyJ, 20*100+40*512)
	want(t, "sampled", *g.SampledNS, 60*s)
	want(t, "energy a step", *g.EnergyPerStepJ, 256)
	want(t, "reasons", len(g.Throttled), 2)
	wantNear(t, "time throttled", g.Throttled["power_cap"].NS, 10*s)
	wantText(t, summary, "Energy 22.5 kJ, 256 J a step; peak 88°C", "Throttled by sw_thermal for 25% of the time (10.0 s): GPU-a.",
		"Errors on GPU-a: Xid 13; Xid 63; 7 corrected ECC errors; 1 PCIe replay.")
}

func TestAnExportersReadingCountsOnlyIfAllOfItIsSteady(t *testing.T) {
	exported := func(readings map[int64]float64) *report.Summary {
		return summarise(minute(func(second int64, g *trace.GPU) {
			g.SMActivePct, g.SMOccupancyPct, g.TensorActivePct, g.DRAMActivePct, g.WorkSource, g.WorkIntervalNS = nil, nil, nil, nil, nil, nil
			if pct, ok := readings[second]; ok {
				g.SMActivePct, g.WorkSource, g.WorkIntervalNS = &pct, new("dcgm-exporter"), new(15*s)
			}
		}))
	}
	wantText(t, exported(map[int64]float64{30: 40, 45: 70, 59: 70}), "92% 70% -", "Work (dcgm-exporter) is")
	wantText(t, exported(map[int64]float64{30: 40}), "92% *40% -", "* Over the whole run")
	wantText(t, exported(nil), "92% - -", "The only hint of it is power, at 73% of the limit.")
}

func TestIdleNeedsEvidence(t *testing.T) {
	short, instance := sample("node1", "GPU-c", s, 0), sample("node1", "MIG-d", s, 0)
	short.IntervalNS, instance.BusyPct, instance.SMActivePct = s/5, nil, new(0.0)
	summary := summarise(trace.Rows{GPU: []trace.GPU{sample("node1", "GPU-a", s, 0), sample("node1", "GPU-b", s, 3), short, instance}})
	gpus := figuresOf(t, summary).GPUs
	want(t, "working card", *gpus[1].Idle, false)
	want(t, "card seen briefly", gpus[2].Idle, nil)
	wantText(t, summary, "Allocated and idle: GPU-a, MIG-d.")
}

func TestManifestsSayWhoseACardIs(t *testing.T) {
	first, second := manifest("node1"), manifest("node1")
	second.Recorder += "-2"
	first.GPUs = []trace.JobGPU{
		{UUID: "GPU-a", PIDs: []int32{1}, Ranks: []int32{0}, Shared: new(true), OtherPIDs: []int32{2}},
		{UUID: "GPU-b", PIDs: []int32{1}, Shared: new(true), OtherPIDs: []int32{2, 99}},
	}
	second.GPUs = []trace.JobGPU{{UUID: "GPU-a", PIDs: []int32{2}, Ranks: []int32{1}, Shared: new(true), OtherPIDs: []int32{1}}}
	summary := ofManifests(first, second)
	summary.Add(trace.Rows{GPU: []trace.GPU{sample("node1", "GPU-a", s, 10), sample("node1", "GPU-b", s, 20), sample("node1", "GPU-theirs", s, 30)}})
	want(t, "cards", len(figuresOf(t, summary).GPUs), 2)
	wantText(t, summary, "GPU-a 0,1 10%", "in these figures: GPU-b.")

	second.Closed = false
	summary.AddManifest(second)
	want(t, "cards while a recorder may yet claim one", len(figuresOf(t, summary).GPUs), 3)
}

func TestPhasesCarryGPUFiguresFromSteadyStepsOnly(t *testing.T) {
	rows := minute(func(int64, *trace.GPU) {})
	for start, busy := range map[int64]float64{s: 90, 30 * s: 4, 40 * s: 8} {
		rows.Spans = append(rows.Spans, trace.Span{Kind: trace.PhaseSpan, Start: at(start), DurationNS: 2 * s, Name: "forward", StepKind: new(trace.Train), GPUUse: trace.GPUUse{GPUBusyPct: &busy}})
	}
	wantText(t, summarise(rows), "hold a sample: forward 6%/-.")
}
