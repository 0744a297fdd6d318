package steps

import (
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// readings sums each of trace.Readings, by name, over the training steps of all processes.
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
	for name, value := range row.All() {
		if *value == nil {
			continue
		}
		if *all == nil {
			*all = readings{}
		}
		if (*all)[name] == nil {
			(*all)[name] = &reading{}
		}
		(*all)[name].merge(&reading{Count: 1, Max: **value, Sum: float64(**value)})
	}
}

func (all *readings) merge(other readings) {
	stats.MergeMaps((*map[string]*reading)(all), other, (*reading).merge)
}

func (all readings) figures() map[string]*model.Reading {
	figures := map[string]*model.Reading{}
	for name := range new(trace.Readings).All() {
		figures[name] = nil
		if r := all[name]; r != nil {
			figures[name] = &model.Reading{Mean: r.Sum / float64(r.Count), Max: r.Max}
		}
	}
	return figures
}
