// Package named summarises what a job gives names to: its ranges and its values.
package named

import (
	"cmp"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	maxSpanNames = 256
	otherNames   = "(other names)"
)

// Spans accumulates the spans that are no phase. Its zero value is empty.
type Spans struct {
	byName map[spanID]*span
}

type spanID struct{ name, kind string }

type span struct {
	count int64
	// A first step is all start-up, so it stays out of the percentiles unless there is nothing else.
	first, later stats.Durations
}

// Add takes any row of the spans table.
func (s *Spans) Add(row *trace.Span) {
	if row.Kind != trace.RangeSpan && row.Kind != trace.FrameworkSpan && row.Kind != trace.CheckpointSpan {
		return
	}
	id := spanID{row.Name, row.Kind}
	if s.byName[id] == nil && len(s.byName) >= maxSpanNames && row.Kind != trace.CheckpointSpan {
		id.name = otherNames
	}
	if s.byName[id] == nil {
		if s.byName == nil {
			s.byName = map[spanID]*span{}
		}
		s.byName[id] = &span{}
	}
	sums := s.byName[id]
	if sums.count++; row.Count != nil {
		sums.count += *row.Count - 1
	}
	if row.Step != nil && *row.Step == 0 && row.Kind != trace.CheckpointSpan {
		sums.first.Add(row.DurationNS)
	} else {
		sums.later.Add(row.DurationNS)
	}
}

// Merge takes over the spans of another recorder.
func (s *Spans) Merge(other *Spans) {
	stats.MergeMaps(&s.byName, other.byName, func(into, from *span) {
		into.count += from.count
		into.first.Merge(&from.first)
		into.later.Merge(&from.later)
	})
}

// Figures lists them, the longest in all first.
func (s *Spans) Figures() []figures.Span {
	list := []figures.Span{}
	for id, sums := range s.byName {
		if d := cmp.Or(sums.later.Distribution(), sums.first.Distribution()); d != nil {
			list = append(list, figures.Span{
				Name: id.name, Kind: id.kind, Count: sums.count, TotalNS: stats.Round(sums.first.Sum() + sums.later.Sum()), Distribution: *d,
			})
		}
	}
	slices.SortFunc(list, func(a, b figures.Span) int {
		return cmp.Or(cmp.Compare(b.TotalNS, a.TotalNS), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	return list
}
