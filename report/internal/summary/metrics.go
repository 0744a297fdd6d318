package summary

import (
	"maps"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// maxMetricNames is several times what one recorder takes.
const maxMetricNames, maxPoints = 4096, 128

// metrics accumulates the metrics table. Its zero value is empty.
type metrics struct {
	ByName map[string]*metric
}

type metric struct {
	model.Metric
	Earliest, Latest time.Time
	BySteps          stats.Buckets[mean, *mean]
}

type mean struct{ Sum, Count float64 }

func (m *mean) Merge(o *mean) { m.Sum, m.Count = m.Sum+o.Sum, m.Count+o.Count }

// Add takes a batch.
func (s *metrics) Add(rows trace.Rows) {
	for i := range rows.Metrics {
		if row := &rows.Metrics[i]; stats.HasRoom(s.ByName, row.Name, maxMetricNames) {
			stats.Entry(&s.ByName, row.Name).add(row)
		}
	}
}

func (m *metric) add(row *trace.Metric) {
	value := stats.Finite(new(row.Value))
	one := metric{
		Metric:   model.Metric{Name: row.Name, Count: 1, First: value, Last: value, Min: value, Max: value},
		Earliest: row.Time, Latest: row.Time,
	}
	if value == nil {
		one.NotFinite = 1
	}
	if m.Count == 0 {
		*m = one
	} else {
		m.merge(&one)
	}
	if value != nil && row.Step != nil {
		m.BySteps.At(*row.Step, maxPoints).Merge(&mean{*value, 1})
	}
}

// Merge takes over the values of another recorder.
func (s *metrics) Merge(other *metrics) { stats.MergeMaps(&s.ByName, other.ByName, (*metric).merge) }

func (m *metric) merge(other *metric) {
	if other.Earliest.Before(m.Earliest) {
		m.Earliest, m.First = other.Earliest, other.First
	}
	if !other.Latest.Before(m.Latest) {
		m.Latest, m.Last = other.Latest, other.Last
	}
	m.Count, m.NotFinite, m.Max = m.Count+other.Count, m.NotFinite+other.NotFinite, stats.Larger(m.Max, other.Max)
	m.BySteps.Merge(&other.BySteps, maxPoints)
	m.Min = stats.Smaller(m.Min, other.Min)
}

// Describe lists them by name.
func (s *metrics) Describe(r *model.Report, _ []trace.Manifest) {
	for _, name := range slices.Sorted(maps.Keys(s.ByName)) {
		described := s.ByName[name].Metric
		s.ByName[name].BySteps.Each(func(first, last int64, m *mean) {
			if value := stats.Finite(new(m.Sum / m.Count)); value != nil {
				described.Curve = append(described.Curve, model.StepValue{FirstStep: first, LastStep: last, Value: *value})
			}
		})
		r.Metrics = append(r.Metrics, described)
	}
}
