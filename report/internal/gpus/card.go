package gpus

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A card is idle if it was under idlePct busy, over at least idleEvidence.
	idlePct      = 1
	idleEvidence = time.Second
	maxXids      = 32
)

// These are the indices of a card's values. The gauges come first, and one for each throttle reason last.
var (
	busy, power, temperature = gauges.index("BusyPct"), gauges.index("PowerW"), gauges.index("TemperatureC")
	smActive                 = workFigures.index("SMActivePct")

	energy, pcieReplays, eccCorrected       = len(gauges), energy + 1, energy + 2
	eccUncorrected, memoryUsed, firstReason = energy + 3, energy + 4, energy + 5
)

var (
	throttleReasons = [...]string{
		"app_clocks", "power_cap", "hw_slowdown", "sync_boost", "sw_thermal", "hw_thermal", "power_brake", "board_limit", "reliability",
	}
	// remapStates go from best to worst.
	remapStates = []string{"none", "pending", "failed"}
)

type card struct {
	// Seen has what needs no history: names, peaks and Xids.
	Seen          model.GPU
	Samples, Work stats.Series
}

func (c *card) add(row *trace.GPU) {
	c.note(row)
	span := model.EndingAt(row.Time, row.IntervalNS)
	values := append(gauges.appendValues(make([]*float64, 0, 32), row),
		stats.Rate(row.EnergyJ, span), stats.Rate(row.PCIeReplays, span), stats.Rate(row.ECCCorrected, span),
		stats.Rate(row.ECCUncorrected, span), stats.Float(row.MemoryUsedBytes))
	never, always := 0.0, 100.0
	for _, reason := range throttleReasons {
		switch {
		case row.ThrottleReasons == nil:
			values = append(values, nil)
		case strings.Contains(*row.ThrottleReasons, reason):
			values = append(values, &always)
		default:
			values = append(values, &never)
		}
	}
	c.Samples.Add(span, values...)
	if work := workFigures.appendValues(values[:0], row); cmp.Or(work...) != nil {
		c.Work.Add(model.EndingAt(row.Time, ptr.Deref(row.WorkIntervalNS, row.IntervalNS)), work...)
	}
}

func (c *card) note(row *trace.GPU) {
	g := &c.Seen
	if g.Name == nil && row.Name != nil {
		g.Name = new(*row.Name)
	}
	if g.WorkSource == nil && row.WorkSource != nil {
		g.WorkSource = new(*row.WorkSource)
	}
	g.MemoryPeakBytes = stats.Larger(g.MemoryPeakBytes, row.MemoryUsedBytes)
	g.MemoryTotalBytes = stats.Larger(g.MemoryTotalBytes, row.MemoryTotalBytes)
	g.TemperaturePeakC = stats.Larger(g.TemperaturePeakC, row.TemperatureC)
	g.MemoryTemperaturePeakC = stats.Larger(g.MemoryTemperaturePeakC, row.MemoryTemperatureC)
	g.SMClockPeakMHz = stats.Larger(g.SMClockPeakMHz, row.SMClockMHz)
	g.RemappedRows = stats.Larger(g.RemappedRows, row.RemappedRows)
	if row.RemapState != nil &&
		(g.RemapState == nil || slices.Index(remapStates, *row.RemapState) > slices.Index(remapStates, *g.RemapState)) {
		g.RemapState = new(*row.RemapState)
	}
	if row.Xids == nil {
		return
	}
	if g.Xids == nil {
		g.Xids = []int{}
	}
	for text := range strings.SplitSeq(*row.Xids, ",") {
		if text == "" || len(g.Xids) == maxXids {
			return
		}
		if xid, err := strconv.Atoi(text); err == nil && !slices.Contains(g.Xids, xid) {
			g.Xids = append(g.Xids, xid)
			slices.Sort(g.Xids)
		}
	}
}

func (c *card) merge(other *card) {
	c.Samples.Merge(&other.Samples)
	c.Work.Merge(&other.Work)
	g := &other.Seen
	worst := trace.GPU{
		Name:               g.Name,
		WorkSource:         g.WorkSource,
		MemoryUsedBytes:    g.MemoryPeakBytes,
		MemoryTotalBytes:   g.MemoryTotalBytes,
		TemperatureC:       g.TemperaturePeakC,
		MemoryTemperatureC: g.MemoryTemperaturePeakC,
		RemappedRows:       g.RemappedRows,
		RemapState:         g.RemapState,
		SMClockMHz:         g.SMClockPeakMHz,
	}
	if g.Xids != nil {
		worst.Xids = new(units.Joined(g.Xids, ","))
	}
	c.note(&worst)
}

func (c *card) describe(steady []model.Interval, step *model.Distribution) model.GPU {
	g := c.Seen
	g.Xids = slices.Clone(g.Xids)
	means, window := c.Samples.SteadyOrWhole(steady)
	g.Window = window
	gauges.set(&g, means.Mean)
	g.Throttled = throttled(means)
	if watts := means.Mean(energy); watts != nil && step != nil && window == model.Steady {
		g.EnergyPerStepJ = stats.Finite(new(math.Round(*watts*float64(step.MeanNS)/1e5) / 1e4))
	}

	work, workWindow := c.Work.SteadyOrWhole(steady)
	if work != nil {
		g.WorkWindow = &workWindow
		workFigures.set(&g, work.Mean)
	}
	// A MIG instance has no busy figure.
	g.Idle = cmp.Or(isIdle(means, busy), isIdle(work, smActive))

	g.History = model.GPUHistory{
		BusyPct: c.Samples.Curve(busy), SMActivePct: c.Work.Curve(smActive), PowerW: c.Samples.Curve(power),
		MemoryBytes: c.Samples.Curve(memoryUsed), TemperatureC: c.Samples.Curve(temperature),
	}
	run := c.Samples.Whole()
	g.RunBusyPct, g.RunSMActivePct = run.Mean(busy), c.Work.Whole().Mean(smActive)
	g.EnergyJ = run.Total(energy)
	if g.EnergyJ != nil {
		g.SampledNS = new(run.MeasuredNS(energy))
	}
	g.ECCCorrected = errorCount(run, eccCorrected)
	g.ECCUncorrected = errorCount(run, eccUncorrected)
	g.PCIeReplays = errorCount(run, pcieReplays)
	return g
}

func isIdle(sums stats.Sums, v int) *bool {
	if mean := sums.Mean(v); mean != nil && (*mean >= idlePct || time.Duration(sums.MeasuredNS(v)) >= idleEvidence) {
		return new(*mean < idlePct)
	}
	return nil
}

// errorCount never rounds an error away, as it might one that only one of two recorders saw.
func errorCount(sums stats.Sums, v int) *int64 {
	total := sums.Total(v)
	if total == nil {
		return nil
	}
	return new(int64(max(math.Round(*total), min(math.Ceil(*total), 1))))
}

func throttled(sums stats.Sums) map[string]model.Throttling {
	if sums.Mean(firstReason) == nil {
		return nil
	}
	reasons := map[string]model.Throttling{}
	for r, reason := range throttleReasons {
		if pct := *sums.Mean(firstReason + r); pct > 0 {
			reasons[reason] = model.Throttling{Pct: pct, NS: int64(math.Round(pct / 100 * float64(sums.MeasuredNS(firstReason+r))))}
		}
	}
	return reasons
}
