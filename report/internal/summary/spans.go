package summary

import (
	"cmp"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	maxSpanNames = 256
	otherNames   = "(other names)"
)

// spans accumulates the spans that are no phase. Its zero value is empty.
type spans struct {
	ByName map[spanID]*span
}

type spanID struct{ Name, Kind string }

type span struct {
	Count int64
	// A first step is all start-up, so it stays out of the percentiles unless there is nothing else.
	First, Later stats.Durations
	// OnDevice is of the later ones.
	OnDevice stats.Durations
}

// Add takes a batch.
func (s *spans) Add(rows trace.Rows) {
	for i := range rows.Spans {
		s.add(&rows.Spans[i])
	}
}

// add takes any row of the spans table.
func (s *spans) add(row *trace.Span) {
	if row.Kind != trace.RangeSpan && row.Kind != trace.FrameworkSpan && row.Kind != trace.CheckpointSpan {
		return
	}
	id := spanID{row.Name, row.Kind}
	if !stats.HasRoom(s.ByName, id, maxSpanNames) && row.Kind != trace.CheckpointSpan {
		id.Name = otherNames
	}
	sums := stats.Entry(&s.ByName, id)
	sums.Count += ptr.Deref(row.Count, 1)
	if row.Step != nil && *row.Step == 0 && row.Kind != trace.CheckpointSpan {
		sums.First.Add(row.DurationNS)
	} else {
		sums.Later.Add(row.DurationNS)
		sums.OnDevice.Add(ptr.Deref(row.DeviceDurationNS, -1))
	}
}

// Merge takes over the spans of another recorder.
func (s *spans) Merge(other *spans) {
	stats.MergeMaps(&s.ByName, other.ByName, func(into, from *span) {
		into.Count += from.Count
		into.First.Merge(&from.First)
		into.Later.Merge(&from.Later)
		into.OnDevice.Merge(&from.OnDevice)
	})
}

// Describe lists them, the longest in all first.
func (s *spans) Describe(r *model.Report, _ []trace.Manifest) {
	for id, sums := range s.ByName {
		if d := cmp.Or(sums.Later.Distribution(), sums.First.Distribution()); d != nil {
			r.Spans = append(r.Spans, model.Span{
				Name:           id.Name,
				Kind:           id.Kind,
				Count:          sums.Count,
				TotalNS:        stats.Round(sums.First.Total + sums.Later.Total),
				Distribution:   *d,
				DeviceDuration: sums.OnDevice.Distribution(),
			})
		}
	}
	slices.SortFunc(r.Spans, func(a, b model.Span) int {
		return cmp.Or(cmp.Compare(b.TotalNS, a.TotalNS), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
}
