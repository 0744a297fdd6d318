package gpus

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/series"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A card is idle if it was under idlePct busy, over at least idleEvidence.
	idlePct      = 1
	idleEvidence = time.Second
	maxXids      = 32
)

// The values of a card's samples. One for each throttle reason follows.
const (
	busy = iota
	memoryBusy
	power
	powerLimit
	temperature
	smClock
	pcieTX
	pcieRX
	nvlinkTX
	nvlinkRX
	energy
	eccCorrected
	eccUncorrected
	pcieReplays
	memoryUsed
	firstReason
)

var (
	throttleReasons = [...]string{"app_clocks", "power_cap", "hw_slowdown", "sync_boost", "sw_thermal", "hw_thermal", "power_brake"}
	// remapStates go from best to worst.
	remapStates = []string{"none", "pending", "failed"}
)

type card struct {
	// seen has what needs no history: names, peaks and Xids.
	seen figures.GPU
	// work is apart because its readings may cover longer times than the rest.
	samples, work series.Series
}

func (c *card) add(row *trace.GPU) {
	c.note(row)
	span := series.Before(row.Time, row.IntervalNS)
	values := [firstReason + len(throttleReasons)]*float64{
		busy: row.BusyPct, memoryBusy: row.MemoryBusyPct, power: row.PowerW, powerLimit: row.PowerLimitW,
		temperature: row.TemperatureC, smClock: row.SMClockMHz, memoryUsed: figures.Float(row.MemoryUsedBytes),
		pcieTX: row.PCIeTXBytesPerS, pcieRX: row.PCIeRXBytesPerS, nvlinkTX: row.NVLinkTXBytesPerS, nvlinkRX: row.NVLinkRXBytesPerS,
		energy: series.Rate(row.EnergyJ, span), pcieReplays: series.Rate(row.PCIeReplays, span),
		eccCorrected: series.Rate(row.ECCCorrected, span), eccUncorrected: series.Rate(row.ECCUncorrected, span),
	}
	if row.ThrottleReasons != nil {
		never, always := 0.0, 100.0
		for r, reason := range throttleReasons {
			if values[firstReason+r] = &never; strings.Contains(*row.ThrottleReasons, reason) {
				values[firstReason+r] = &always
			}
		}
	}
	c.samples.Add(span, values[:]...)
	if cmp.Or(row.SMActivePct, row.SMOccupancyPct, row.TensorActivePct, row.DRAMActivePct) != nil {
		span = series.Before(row.Time, *cmp.Or(row.WorkIntervalNS, &row.IntervalNS))
		c.work.Add(span, row.SMActivePct, row.SMOccupancyPct, row.TensorActivePct, row.DRAMActivePct)
	}
}

func (c *card) note(row *trace.GPU) {
	g := &c.seen
	if g.Name == nil && row.Name != nil {
		g.Name = new(*row.Name)
	}
	if g.WorkSource == nil && row.WorkSource != nil {
		g.WorkSource = new(*row.WorkSource)
	}
	g.MemoryPeakBytes = stats.Larger(g.MemoryPeakBytes, row.MemoryUsedBytes)
	g.MemoryTotalBytes = stats.Larger(g.MemoryTotalBytes, row.MemoryTotalBytes)
	g.TemperaturePeakC = stats.Larger(g.TemperaturePeakC, stats.Finite(row.TemperatureC))
	g.MemoryTemperaturePeakC = stats.Larger(g.MemoryTemperaturePeakC, stats.Finite(row.MemoryTemperatureC))
	g.SMClockPeakMHz = stats.Larger(g.SMClockPeakMHz, stats.Finite(row.SMClockMHz))
	g.RemappedRows = stats.Larger(g.RemappedRows, row.RemappedRows)
	if row.RemapState != nil && (g.RemapState == nil || slices.Index(remapStates, *row.RemapState) > slices.Index(remapStates, *g.RemapState)) {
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
	c.samples.Merge(&other.samples)
	c.work.Merge(&other.work)
	g := &other.seen
	worst := trace.GPU{
		Name: g.Name, WorkSource: g.WorkSource, MemoryUsedBytes: g.MemoryPeakBytes, MemoryTotalBytes: g.MemoryTotalBytes,
		TemperatureC: g.TemperaturePeakC, MemoryTemperatureC: g.MemoryTemperaturePeakC, RemappedRows: g.RemappedRows, RemapState: g.RemapState,
		SMClockMHz: g.SMClockPeakMHz,
	}
	if g.Xids != nil {
		worst.Xids = new(strings.ReplaceAll(strings.Trim(fmt.Sprint(g.Xids), "[]"), " ", ","))
	}
	c.note(&worst)
}

func steadyOrWhole(samples *series.Series, steady series.Span) (series.Sums, figures.Window) {
	if sums := samples.Within(steady); sums != nil {
		return sums, figures.Steady
	}
	return samples.Whole(), figures.WholeRun
}

func (c *card) describe(steady series.Span, step *figures.Distribution) figures.GPU {
	g := c.seen
	g.Xids = slices.Clone(g.Xids)
	means, window := steadyOrWhole(&c.samples, steady)
	g.Window, g.BusyPct, g.MemoryBusyPct = window, means.Mean(busy), means.Mean(memoryBusy)
	g.PowerW, g.PowerLimitW, g.TemperatureC, g.SMClockMHz = means.Mean(power), means.Mean(powerLimit), means.Mean(temperature), means.Mean(smClock)
	g.PCIeTXBytesPerS, g.PCIeRXBytesPerS = means.Mean(pcieTX), means.Mean(pcieRX)
	g.NVLinkTXBytesPerS, g.NVLinkRXBytesPerS = means.Mean(nvlinkTX), means.Mean(nvlinkRX)
	g.Throttled = throttled(means)
	if watts := means.Mean(energy); watts != nil && step != nil && window == figures.Steady {
		g.EnergyPerStepJ = new(math.Round(*watts*float64(step.MeanNS)/1e5) / 1e4)
	}

	work, workWindow := steadyOrWhole(&c.work, steady)
	if work != nil {
		g.WorkWindow = &workWindow
		g.SMActivePct, g.SMOccupancyPct, g.TensorActivePct, g.DRAMActivePct = work.Mean(0), work.Mean(1), work.Mean(2), work.Mean(3)
	}
	// A MIG instance has no busy figure.
	g.Idle = cmp.Or(isIdle(means, busy), isIdle(work, 0))

	g.History = figures.GPUHistory{
		BusyPct: c.samples.Curve(busy), SMActivePct: c.work.Curve(0), PowerW: c.samples.Curve(power),
		MemoryBytes: c.samples.Curve(memoryUsed), TemperatureC: c.samples.Curve(temperature),
	}
	run := c.samples.Whole()
	g.RunBusyPct, g.RunSMActivePct = run.Mean(busy), c.work.Whole().Mean(0)
	if g.EnergyJ = run.Total(energy); g.EnergyJ != nil {
		g.SampledNS = new(run.MeasuredNS(energy))
	}
	g.ECCCorrected, g.ECCUncorrected, g.PCIeReplays = errorCount(run, eccCorrected), errorCount(run, eccUncorrected), errorCount(run, pcieReplays)
	return g
}

func isIdle(sums series.Sums, v int) *bool {
	if mean := sums.Mean(v); mean != nil && (*mean >= idlePct || time.Duration(sums.MeasuredNS(v)) >= idleEvidence) {
		return new(*mean < idlePct)
	}
	return nil
}

// errorCount never rounds an error away, as it might one that only one of two recorders saw.
func errorCount(sums series.Sums, v int) *int64 {
	total := sums.Total(v)
	if total == nil {
		return nil
	}
	return new(int64(max(math.Round(*total), min(math.Ceil(*total), 1))))
}

func throttled(sums series.Sums) map[string]figures.Throttling {
	if sums.Mean(firstReason) == nil {
		return nil
	}
	reasons := map[string]figures.Throttling{}
	for r, reason := range throttleReasons {
		if pct := *sums.Mean(firstReason + r); pct > 0 {
			reasons[reason] = figures.Throttling{Pct: pct, NS: int64(math.Round(pct / 100 * float64(sums.MeasuredNS(firstReason+r))))}
		}
	}
	return reasons
}
