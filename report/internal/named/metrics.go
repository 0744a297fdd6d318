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
	m := s.byName[row.Name]
	if m == nil && len(s.byName) == maxMetricNames {
		return
	}
	value := stats.Finite(new(row.Value))
	if m == nil {
		if s.byName == nil {
			s.byName = map[string]*metric{}
		}
		m = &metric{Metric: figures.Metric{Name: row.Name, First: value}, earliest: row.Time}
		s.byName[row.Name] = m
	}
	if row.Time.Before(m.earliest) {
		m.earliest, m.First = row.Time, value
	}
	if !row.Time.Before(m.latest) {
		m.latest, m.Last = row.Time, value
	}
	if m.Count++; value == nil {
		m.NotFinite++
	} else if m.Max = stats.Larger(m.Max, value); m.Min == nil || *value < *m.Min {
		m.Min = value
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
