package gpus_test

import (
	"math"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func TestGPUMeansLeaveOutStartUpAndShutdown(t *testing.T) {
	t.Parallel()
	for _, seconds := range []int64{12, 600, 86_400} {
		// The card works in the middle third, which starts and ends within a sample.
		l := NewLoop("node1", 0).Train(seconds*Sec/3+Sec/2, seconds*Sec/6, seconds*Sec/6)
		rows := trace.Rows{Steps: l.Rows}
		for end := Sec; end <= seconds*Sec; end += Sec {
			busy := 0.0
			if end-Sec >= l.Rows[0].DurationNS && end <= l.Now {
				busy = 92
			}
			rows.GPU = append(rows.GPU, Sample("node1", "GPU-a", end, busy))
		}
		g := FiguresOf(t, Summarise(rows)).GPUs[0]
		Want(t, "window", g.Window, model.Steady)
		Want(t, "busy", *g.BusyPct, 92)
	}
}

func TestGPUMeansWeighByIntervalAndSkipNulls(t *testing.T) {
	t.Parallel()
	long, null, nan := Sample("node1", "GPU-a", 4*Sec, 100), Sample("node1", "GPU-a", 5*Sec, 0), Sample("node1", "GPU-a", 6*Sec, math.NaN())
	long.IntervalNS, null.BusyPct = 3*Sec, nil
	summary := Summarise(trace.Rows{GPU: []trace.GPU{Sample("node1", "GPU-a", Sec, 20), long, null, nan}})
	g := FiguresOf(t, summary).GPUs[0]
	Want(t, "window", g.Window, model.WholeRun)
	Want(t, "busy", *g.BusyPct, 80)
	Want(t, "SM active", g.SMActivePct, nil)
	WantText(t, summary, "whole run", "GPU-a 80% - - - - - -")
}

func TestACardThatTwoRecordersSampledCountsOnce(t *testing.T) {
	t.Parallel()
	var first, second trace.Rows
	for end := Sec; end <= 10*Sec; end += Sec {
		first.GPU = append(first.GPU, Sample("node1", "GPU-a", end, 0), Sample("node1", "GPU-a", 10*Sec+end, 100))
		if end < 10*Sec {
			second.GPU = append(second.GPU, Sample("node1", "GPU-a", 10*Sec+end+Sec/2, 100))
		}
	}
	gpus := FiguresOf(t, Summarise(first, second)).GPUs
	Want(t, "cards", len(gpus), 1)
	WantNear(t, "busy", *gpus[0].BusyPct, 50)
}

func TestStepsShorterThanASampleFallBackToTheWholeRun(t *testing.T) {
	t.Parallel()
	rows := trace.Rows{Steps: NewLoop("node1", 0).Train(Ms, Ms, Ms).Rows, GPU: []trace.GPU{Sample("node1", "GPU-a", Sec, 5)}}
	g := FiguresOf(t, Summarise(rows)).GPUs[0]
	Want(t, "window", g.Window, model.WholeRun)
	Want(t, "busy", *g.BusyPct, 5)
}

func TestCardsWithLikeUUIDsAreToldApart(t *testing.T) {
	t.Parallel()
	rows := trace.Rows{GPU: []trace.GPU{Sample("node1", "GPU-00000000-000000001", Sec, 10), Sample("node1", "GPU-00000000-000000002", Sec, 20)}}
	WantText(t, Summarise(rows), "...000000001 10%", "...000000002 20%")
}

// minute is 20 s of start-up, then 40 s of half-second steps, with a healthy sample each second.
func minute(change func(second int64, g *trace.GPU)) trace.Rows {
	rows := trace.Rows{Steps: NewLoop("node1", 0).Train(20 * Sec).Train(Times(80, Sec/2)...).Rows}
	for second := int64(1); second <= 60; second++ {
		g := HealthySample("GPU-a", second*Sec)
		change(second, &g)
		rows.GPU = append(rows.GPU, g)
	}
	return rows
}

func TestEnergyAndErrorsCoverTheRunAndAStepOnlyTheSteadyPart(t *testing.T) {
	t.Parallel()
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
	summary := Summarise(rows, trace.Rows{GPU: rows.GPU})
	g := FiguresOf(t, summary).GPUs[0]
	Want(t, "energy", *g.EnergyJ, 20*100+40*512)
	Want(t, "sampled", *g.SampledNS, 60*Sec)
	Want(t, "energy a step", *g.EnergyPerStepJ, 256)
	Want(t, "reasons", len(g.Throttled), 2)
	WantNear(t, "time throttled", g.Throttled["power_cap"].NS, 10*Sec)
	WantText(t, summary, "Energy 22.5 kJ, 256 J a step; peak 88°C", "Throttled by sw_thermal for 25% of the time (10.0 s): GPU-a.",
		"Errors on GPU-a: Xid 13; Xid 63; 7 corrected ECC errors; 1 PCIe replay.")
}

func TestAnExportersReadingCountsOnlyIfAllOfItIsSteady(t *testing.T) {
	t.Parallel()
	exported := func(readings map[int64]float64) *report.Summary {
		return Summarise(minute(func(second int64, g *trace.GPU) {
			g.SMActivePct, g.SMOccupancyPct, g.TensorActivePct, g.DRAMActivePct, g.WorkSource, g.WorkIntervalNS = nil, nil, nil, nil, nil, nil
			if pct, ok := readings[second]; ok {
				g.SMActivePct, g.WorkSource, g.WorkIntervalNS = &pct, new("dcgm-exporter"), new(15*Sec)
			}
		}))
	}
	WantText(t, exported(map[int64]float64{30: 40, 45: 70, 59: 70}), "92% 70% -", "Work (dcgm-exporter) is")
	WantText(t, exported(map[int64]float64{30: 40}), "92% *40% -", "* Over the whole run")
	WantText(t, exported(nil), "92% - -", "The only hint of it is power, at 73% of the limit.")
}

func TestIdleNeedsEvidence(t *testing.T) {
	t.Parallel()
	short, instance := Sample("node1", "GPU-c", Sec, 0), Sample("node1", "MIG-d", Sec, 0)
	short.IntervalNS, instance.BusyPct, instance.SMActivePct = Sec/5, nil, new(0.0)
	summary := Summarise(trace.Rows{GPU: []trace.GPU{Sample("node1", "GPU-a", Sec, 0), Sample("node1", "GPU-b", Sec, 3), short, instance}})
	gpus := FiguresOf(t, summary).GPUs
	Want(t, "working card", *gpus[1].Idle, false)
	Want(t, "card seen briefly", gpus[2].Idle, nil)
	WantText(t, summary, "Allocated and idle: GPU-a, MIG-d.")
}

func TestManifestsSayWhoseACardIs(t *testing.T) {
	t.Parallel()
	first, second := Manifest("node1"), Manifest("node1")
	second.Recorder += "-2"
	first.GPUs = []trace.JobGPU{
		{UUID: "GPU-a", PIDs: []int32{1}, Ranks: []int32{0}, Shared: new(true), OtherPIDs: []int32{2}},
		{UUID: "GPU-b", PIDs: []int32{1}, Shared: new(true), OtherPIDs: []int32{2, 99}},
	}
	second.GPUs = []trace.JobGPU{{UUID: "GPU-a", PIDs: []int32{2}, Ranks: []int32{1}, Shared: new(true), OtherPIDs: []int32{1}}}
	summary := OfManifests(first, second)
	summary.Add(trace.Rows{GPU: []trace.GPU{Sample("node1", "GPU-a", Sec, 10), Sample("node1", "GPU-b", Sec, 20), Sample("node1", "GPU-theirs", Sec, 30)}})
	Want(t, "cards", len(FiguresOf(t, summary).GPUs), 2)
	WantText(t, summary, "GPU-a 0,1 10%", "in these figures: GPU-b.")

	second.Closed = false
	summary.AddManifest(second)
	Want(t, "cards while a recorder may yet claim one", len(FiguresOf(t, summary).GPUs), 3)
}

func TestPhasesCarryGPUFiguresFromSteadyStepsOnly(t *testing.T) {
	t.Parallel()
	rows := minute(func(int64, *trace.GPU) {})
	for start, busy := range map[int64]float64{Sec: 90, 30 * Sec: 4, 40 * Sec: 8} {
		rows.Spans = append(rows.Spans, trace.Span{Kind: trace.PhaseSpan, Start: At(start), DurationNS: 2 * Sec, Name: "forward", StepKind: new(trace.Train), GPUUse: trace.GPUUse{GPUBusyPct: &busy}})
	}
	WantText(t, Summarise(rows), "hold a sample: forward 6%/-.")
}

func TestXidsThatNobodyCouldWatchForAreNotAnEmptyList(t *testing.T) {
	t.Parallel()
	unwatched, watched := Sample("node1", "GPU-a", Sec, 50), Sample("node1", "GPU-b", Sec, 50)
	watched.Xids = new("")
	cards := FiguresOf(t, Summarise(trace.Rows{GPU: []trace.GPU{unwatched, watched}})).GPUs
	Want(t, "the first is null", cards[0].Xids == nil, true)
	Want(t, "the second is empty", cards[1].Xids != nil && len(cards[1].Xids) == 0, true)
}
