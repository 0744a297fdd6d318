package text

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	// minCalls are listed however little room there is.
	minCalls     = 5
	maxFailing   = 4
	maxAPIWidth  = 27
	maxDirection = 5
)

// callsSection lists the costliest functions that fit in room lines.
func callsSection(r *figures.Report, room int) (l lines) {
	var notes lines
	if len(r.Calls) > 0 {
		notes.callNotes(r.Calls)
	}
	notes.deviceMemory(r.DeviceMemory)
	if len(r.Calls) == 0 {
		return notes
	}
	shown := r.Calls
	if fit := room - len(notes) - 1; len(shown) > max(fit, minCalls+1) {
		shown = shown[:max(fit-1, minCalls)]
	}
	rows := [][]string{{"Calls", "count", "95% interval", "p50", "p99", "total", "bytes", ""}}
	for _, c := range shown {
		rows = append(rows, CallRow(c))
	}
	align := "lrrrrrrl"
	if !slices.ContainsFunc(shown, func(c figures.Call) bool { return c.Estimated }) {
		const intervalColumn = 2
		align = align[:intervalColumn] + align[intervalColumn+1:]
		for i := range rows {
			rows[i] = slices.Delete(rows[i], intervalColumn, intervalColumn+1)
		}
	}
	l.table(align, rows)
	l.more(len(r.Calls) - len(shown))
	return append(l, notes...)
}

// CallRow has the name, count, interval, p50, p99, total, bytes and direction.
func CallRow(c figures.Call) []string {
	interval := "exact"
	if c.Estimated {
		interval = dash
	}
	if c.CountLow != nil {
		interval = roughCount(*c.CountLow) + "-" + roughCount(*c.CountHigh)
	}
	bytes := units.Or(c.Bytes, size)
	if c.BytesPartial {
		bytes = ">" + bytes
	}
	direction := ""
	if c.Direction != nil {
		direction = clip(*c.Direction, maxDirection)
	}
	return []string{
		indent + clip(c.API, maxAPIWidth), callCount(c, c.Count), interval,
		units.Or(c.P50NS, latency), units.Or(c.P99NS, latency), duration(c.TotalNS), bytes, direction,
	}
}

func callCount(c figures.Call, n int64) string {
	switch {
	case c.Estimated:
		return "~" + roughCount(n)
	case n >= 1e9: // Too wide to spell out.
		return roughCount(n)
	}
	return count(n)
}

func (l *lines) callNotes(calls []figures.Call) {
	var failing []string
	var captured figures.Call
	sampled := ""
	for _, c := range calls {
		if c.Failures > 0 {
			failing = append(failing, callCount(c, c.Failures)+" "+c.API)
		}
		if c.Captured > 0 {
			captured.Count += c.Captured
			captured.Estimated = captured.Estimated || c.Estimated
		}
		if c.Estimated {
			sampled = " ~ is estimated from samples."
		}
	}
	l.sayf("These are host latencies: a launch returns once it is queued.%s", sampled)
	if len(failing) > maxFailing {
		failing = append(failing[:maxFailing], fmt.Sprintf("and calls to %d more", len(failing)-maxFailing))
	}
	if len(failing) > 0 {
		l.sayf("Failed calls: %s.", strings.Join(failing, ", "))
	}
	if captured.Count > 0 {
		l.sayf("Calls captured into CUDA graphs, which ran nothing and are counted apart: %s.", callCount(captured, captured.Count))
	}
}

func (l *lines) deviceMemory(processes []figures.DeviceMemory) {
	var peak, live *int64
	for _, p := range processes {
		peak, live = stats.Larger(peak, p.PeakBytes), stats.Larger(live, p.LiveBytes)
	}
	if peak == nil && live == nil {
		return
	}
	whose := ""
	if len(processes) > 1 {
		whose = ", the most of any process"
	}
	l.sayf("Device memory allocated%s: %s at peak, %s still live.", whose, units.Or(peak, size), units.Or(live, size))
}

// latency is 0 for a call that was quicker than the error in the probe's own share.
func latency(ns int64) string {
	if ns == 0 {
		return "<1 µs"
	}
	return duration(ns)
}
