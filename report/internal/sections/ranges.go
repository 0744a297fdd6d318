package sections

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	maxRangeWidth = 48
	maxMetrics    = 4
)

func (l *section) checkpoints(spans []model.Span) {
	for _, s := range spans {
		if s.Kind == trace.CheckpointSpan {
			// On the host, a save also waits for the steps before it.
			held := cmp.Or(s.DeviceDuration, &s.Distribution)
			l.Sayf("Checkpoints held training up %s, for %s in all: p50 %s, max %s.",
				units.Counted(s.Count, "time"), duration(s.LeadingTotalNS()), duration(held.P50NS), duration(held.MaxNS))
		}
	}
}

func (l *section) metrics(metrics []model.Metric) {
	var parts []string
	number := func(value *float64) string {
		if value == nil {
			return "not finite"
		}
		return units.Short(*value)
	}
	metrics = model.LossesFirst(metrics)
	for _, m := range metrics[:min(len(metrics), maxMetrics)] {
		parts = append(parts, fmt.Sprintf("%s %s, last %s", l.fit(m.Name, maxRangeWidth), number(m.First), number(m.Last)))
		if m.NotFinite > 0 {
			parts[len(parts)-1] += fmt.Sprintf(" (%s of %s NaN or infinite)", count(m.NotFinite), count(m.Count))
		}
	}
	l.sayList("The job reported: %s.", parts, "; ")
	l.More(len(metrics) - maxMetrics)
}

// rangesSection puts the user's own ranges before a framework's.
func rangesSection(l *section, r *model.Report) {
	byKind := lo.GroupBy(r.Spans, func(s model.Span) string { return s.Kind })
	spans := byKind[trace.RangeSpan]
	slices.SortStableFunc(spans, func(a, b model.Span) int { return cmp.Compare(b.LeadingTotalNS(), a.LeadingTotalNS()) })
	spans = append(spans, byKind[trace.FrameworkSpan]...)
	if len(spans) == 0 {
		return
	}
	shown := min(len(spans), l.limit(6, 24))
	onDevice := slices.ContainsFunc(spans[:shown], func(s model.Span) bool { return s.DeviceDuration != nil })
	head := []string{"Named ranges", "count", "p50", "p99", "total"}
	if onDevice {
		head = []string{"Named ranges", "count", "GPU p50", "GPU p99", "host p50", "host p99", "host total"}
	}
	table := l.figures(head...)
	for _, s := range spans[:shown] {
		name := l.fit(s.Name, maxRangeWidth-8*(len(head)-5))
		if s.Kind == trace.FrameworkSpan {
			name += ", a step's sum"
		}
		cells := []string{indent + name, count(s.Count)}
		if d := s.DeviceDuration; d != nil {
			cells = append(cells, duration(d.P50NS), duration(d.P99NS))
		} else if onDevice {
			cells = append(cells, dash, dash)
		}
		table.Add(append(cells, duration(s.P50NS), duration(s.P99NS), duration(s.TotalNS))...)
	}
	l.More(len(spans) - shown)
	if _, isSampled := r.Sources["ranges"]; isSampled && spans[shown-1].Kind == trace.FrameworkSpan {
		l.Sayf("A framework's ranges are marked in 1 step of 16, so their counts and totals cover only those steps.")
	}
}
