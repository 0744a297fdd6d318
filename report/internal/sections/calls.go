package sections

import (
	"fmt"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	// minCalls are listed however little room there is.
	minCalls     = 3
	maxFailing   = 4
	maxAPIWidth  = 27
	maxDirection = 5
	exact        = "exact"
	tooFew       = "too few samples"
)

// callsSection lists the functions, the costliest first.
func callsSection(l *section, r *model.Report) {
	if len(r.Calls) > 0 {
		table := l.Table("lrrrrrrl", "Calls", "count", "95% interval", "p50", "p99", "total", "bytes", "")
		table.MinRows, table.Obvious = minCalls, exact
		nameWidth := maxAPIWidth
		if slices.ContainsFunc(r.Calls, func(c model.Call) bool { return c.TooFewSamples }) {
			nameWidth -= len(tooFew) - len("95% interval")
		}
		for _, c := range r.Calls {
			table.Add(l.callCells(c, nameWidth)...).Histogram = c.Histogram
		}
		l.callNotes(r.Calls)
	}
	// The allocator's own figures say more.
	if !r.Memory.HasPeak() {
		l.deviceMemory(r.DeviceMemory)
	}
}

func (l *section) callCells(c model.Call, nameWidth int) []string {
	interval := exact
	switch {
	case c.TooFewSamples:
		interval = tooFew
	case c.CountLow != nil:
		interval = roughCount(*c.CountLow) + "-" + roughCount(*c.CountHigh)
	case c.Estimated:
		interval = dash
	}
	bytes := lo.Ternary(c.BytesPartial, ">", "") + units.Or(c.Bytes, size)
	direction := l.fit(ptr.Deref(c.Direction, ""), maxDirection)
	return []string{
		indent + l.fit(c.API, nameWidth), callCount(c, c.Count), interval,
		units.Or(c.P50NS, latency), units.Or(c.P99NS, latency), duration(c.TotalNS), bytes, direction,
	}
}

func callCount(c model.Call, n int64) string {
	switch {
	case c.Estimated:
		return "~" + roughCount(n)
	case n >= 1e9: // Too wide to spell out.
		return roughCount(n)
	}
	return count(n)
}

func (l *section) callNotes(calls []model.Call) {
	var failing []string
	var captured model.Call
	for _, c := range calls {
		if c.Failures > 0 {
			failing = append(failing, callCount(c, c.Failures)+" "+c.API)
		}
		if c.Captured > 0 {
			captured.Count += c.Captured
			captured.Estimated = captured.Estimated || c.Estimated
		}
	}
	isSampled := slices.ContainsFunc(calls, func(c model.Call) bool { return c.Estimated })
	l.Sayf("These are host latencies: a launch returns once it is queued.%s",
		lo.Ternary(isSampled, " ~ is estimated from samples.", ""))
	if len(failing) > maxFailing {
		failing = append(failing[:maxFailing], fmt.Sprintf("and calls to %d more", len(failing)-maxFailing))
	}
	l.sayList("Failed calls: %s.", failing, ", ")
	if captured.Count > 0 {
		l.Sayf("Calls captured into CUDA graphs, which ran nothing and are counted apart: %s.", callCount(captured, captured.Count))
	}
}

func (l *section) deviceMemory(processes []model.DeviceMemory) {
	var peak, live *int64
	for _, p := range processes {
		peak, live = stats.Larger(peak, p.PeakBytes), stats.Larger(live, p.LiveBytes)
	}
	if peak == nil && live == nil {
		return
	}
	whose := lo.Ternary(len(processes) > 1, ", the most of any process", "")
	l.Sayf("Device memory allocated%s: %s at peak, %s still live.", whose, units.Or(peak, size), units.Or(live, size))
}

// latency is 0 for a call that was quicker than the error in the probe's own share.
func latency(ns int64) string {
	if ns == 0 {
		return "<1 µs"
	}
	return duration(ns)
}
