package steps

import (
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// readings sums each of trace.Readings, by name, over training steps.
type readings map[string]*reading

type reading struct {
	Count, Max int64
	Sum        float64
}

func (r *reading) merge(other *reading) {
	if r.Count == 0 || other.Max > r.Max {
		r.Max = other.Max
	}
	r.Count, r.Sum = r.Count+other.Count, r.Sum+other.Sum
}

func (all *readings) add(row *trace.Readings) {
	for name, value := range row.EachReading() {
		if *value != nil {
			stats.Entry(all, name).merge(&reading{Count: 1, Max: **value, Sum: float64(**value)})
		}
	}
}

func (all *readings) merge(other readings) {
	for name, r := range other {
		stats.Entry(all, name).merge(r)
	}
}

// readings has those of all processes.
func (s *Summary) readings() (all readings) {
	all.merge(s.Unranked.Readings)
	for _, p := range s.Processes {
		all.merge(p.Readings)
	}
	return all
}

func (all readings) sums() map[string]model.Sum {
	sums := map[string]model.Sum{}
	for name, r := range all {
		sums[name] = model.Sum{Count: r.Count, Total: r.Sum}
	}
	return sums
}

func (all readings) figures() map[string]*model.Reading {
	figures := map[string]*model.Reading{}
	for name := range new(trace.Readings).EachReading() {
		figures[name] = nil
		if r := all[name]; r != nil {
			figures[name] = &model.Reading{Mean: r.Sum / float64(r.Count), Max: r.Max}
		}
	}
	return figures
}
