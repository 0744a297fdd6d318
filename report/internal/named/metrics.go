package named

import (
	"maps"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// maxMetricNames is several times what one recorder takes.
const maxMetricNames = 4096

// Metrics accumulates the metrics table. Its zero value is empty.
type Metrics struct {
	byName map[string]*metric
}

type metric struct {
	figures.Metric
	earliest, latest time.Time
}

// Add takes a row.
func (s *Metrics) Add(row *trace.Metric) {
	value := stats.Finite(new(row.Value))
	one := metric{figures.Metric{Name: row.Name, Count: 1, First: value, Last: value, Min: value, Max: value}, row.Time, row.Time}
	if value == nil {
		one.NotFinite = 1
	}
	if m := s.byName[row.Name]; m != nil {
		m.merge(&one)
	} else if len(s.byName) < maxMetricNames {
		s.Merge(&Metrics{map[string]*metric{row.Name: new(one)}})
	}
}

// Merge takes over the values of another recorder.
func (s *Metrics) Merge(other *Metrics) { stats.MergeMaps(&s.byName, other.byName, (*metric).merge) }

func (m *metric) merge(other *metric) {
	if other.earliest.Before(m.earliest) {
		m.earliest, m.First = other.earliest, other.First
	}
	if !other.latest.Before(m.latest) {
		m.latest, m.Last = other.latest, other.Last
	}
	m.Count, m.NotFinite, m.Max = m.Count+other.Count, m.NotFinite+other.NotFinite, stats.Larger(m.Max, other.Max)
	if other.Min != nil && (m.Min == nil || *other.Min < *m.Min) {
		m.Min = other.Min
	}
}

// Figures lists them by name.
func (s *Metrics) Figures() []figures.Metric {
	list := []figures.Metric{}
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		list = append(list, s.byName[name].Metric)
	}
	return list
}
