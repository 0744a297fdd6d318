package summary

import (
	"github.com/gpuprof/gpuprof/report/internal/calls"
	"github.com/gpuprof/gpuprof/report/internal/device"
	"github.com/gpuprof/gpuprof/report/internal/gpus"
	"github.com/gpuprof/gpuprof/report/internal/hosts"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stacks"
	"github.com/gpuprof/gpuprof/report/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// accumulator sums up some tables, in memory that does not grow with the run. Its zero value is
// empty, and its fields are exported so that a snapshot has them.
type accumulator interface {
	// Add takes its tables' rows from a batch, and keeps no reference to them.
	Add(trace.Rows)
	// Describe fills in its part of a report, and leaves it as it was.
	Describe(r *model.Report, manifests []trace.Manifest)
}

// accumulators lists them all. Each may use what those before it have described.
var accumulators = []func() part{
	partOf[steps.Summary],
	partOf[spans],
	partOf[metrics],
	partOf[gpus.Summary],
	partOf[calls.Summary],
	partOf[device.Summary],
	partOf[device.Operators],
	partOf[hosts.Summary],
	partOf[wallTime],
	partOf[stacks.Summary],
}

type part struct {
	accumulator
	// merge takes over the same accumulator of another recorder.
	merge func(other accumulator)
}

func partOf[T any, P interface {
	*T
	accumulator
	Merge(*T)
}]() part {
	own := P(new(T))
	return part{own, func(other accumulator) { own.Merge(other.(P)) }}
}

func (s *Summary) accumulators() []part {
	if s.parts == nil {
		for _, newPart := range accumulators {
			s.parts = append(s.parts, newPart())
		}
	}
	return s.parts
}

func (s *Summary) merge(other *Summary) {
	for i, p := range s.accumulators() {
		p.merge(other.accumulators()[i].accumulator)
	}
}

// snapshotted gives what a snapshot holds.
func (s *Summary) snapshotted() (values []any) {
	for _, p := range s.accumulators() {
		values = append(values, p.accumulator)
	}
	return values
}
