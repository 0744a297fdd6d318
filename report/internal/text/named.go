package text

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	maxRanges     = 6
	maxRangeWidth = 48
	maxMetrics    = 4
)

func (l *lines) checkpoints(spans []figures.Span) {
	for _, s := range spans {
		if s.Kind == trace.CheckpointSpan {
			l.sayf("Checkpoints held training up %s, for %s in all: p50 %s, max %s.", units.Counted(s.Count, "time"), duration(s.TotalNS), duration(s.P50NS), duration(s.MaxNS))
		}
	}
}

func (l *lines) metrics(metrics []figures.Metric) {
	var parts []string
	number := func(value *float64) string {
		if value == nil {
			return "not finite"
		}
		return fmt.Sprintf("%.4g", *value)
	}
	for _, m := range metrics[:min(len(metrics), maxMetrics)] {
		parts = append(parts, fmt.Sprintf("%s %s, last %s", clip(m.Name, maxRangeWidth), number(m.First), number(m.Last)))
		if m.NotFinite > 0 {
			parts[len(parts)-1] += fmt.Sprintf(" (%s of %s NaN or infinite)", count(m.NotFinite), count(m.Count))
		}
	}
	if len(parts) > 0 {
		l.sayf("The job reported: %s.", strings.Join(parts, "; "))
	}
	l.more(len(metrics) - maxMetrics)
}

// rangesSection puts the user's own ranges before a framework's.
func rangesSection(r *figures.Report) (l lines) {
	ofKind := func(kind string) []figures.Span {
		return slices.DeleteFunc(slices.Clone(r.Spans), func(s figures.Span) bool { return s.Kind != kind })
	}
	spans := append(ofKind(trace.RangeSpan), ofKind(trace.FrameworkSpan)...)
	if len(spans) == 0 {
		return nil
	}
	rows := [][]string{{"Named ranges", "count", "p50", "p99", "total"}}
	for _, s := range spans[:min(len(spans), maxRanges)] {
		name := clip(s.Name, maxRangeWidth)
		if s.Kind == trace.FrameworkSpan {
			name += ", a step's sum"
		}
		rows = append(rows, []string{indent + name, count(s.Count), duration(s.P50NS), duration(s.P99NS), duration(s.TotalNS)})
	}
	l.table("lrrrr", rows)
	l.more(len(spans) - maxRanges)
	return l
}
