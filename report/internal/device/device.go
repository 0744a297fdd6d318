// Package device summarises what captures saw: the kernels, idle and operators tables.
package device

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Whatever is beyond these still counts in the totals, but has no entry of its own.
const (
	maxNames              = 4096
	maxOperatorsPerKernel = 16
	maxSizes              = 512
	maxTimedCalls         = 256
)

// otherKernels is the name of all beyond maxNames.
const otherKernels = "(other kernels)"

// Summary accumulates captures. Its zero value is empty.
type Summary struct {
	Processes map[trace.ProcessID]*process
	Kernels   map[string]*kernel
}

type tally struct{ Count, NS, Bytes int64 }

func (t *tally) merge(other *tally) {
	t.Count += other.Count
	t.NS += other.NS
	t.Bytes += other.Bytes
}

// kernel is kept by name and then by process, since names are long.
type kernel struct {
	Kind, Class string
	TensorCores *bool
	ByOperator  map[string]*tally
	ByProcess   map[trace.ProcessID]*tally
}

type idleKey struct{ Cause, Phase string }

type idle struct{ NS, LongNS int64 }

func (i *idle) merge(o *idle) { i.NS, i.LongNS = i.NS+o.NS, i.LongNS+o.LongNS }

type process struct {
	Rank *int32
	// Steps counts those that launched anything, for when no manifest says.
	Steps, LastStep                         int64
	ComputeNS, ExposedCommNS, ExposedCopyNS int64
	CommNS, CommUntilNS                     int64
	Tiny                                    tally
	Phases                                  map[string]*tally
	Idle                                    map[idleKey]*idle
	Collectives                             map[collectiveKey]*collective
}

func (s *Summary) process(who *trace.Process) (trace.ProcessID, *process) {
	id := who.ID()
	p := stats.Entry(&s.Processes, id)
	p.Rank = stats.Larger(p.Rank, who.Rank)
	return id, p
}

// Add takes a batch.
func (s *Summary) Add(rows trace.Rows) {
	for i := range rows.Kernels {
		row := &rows.Kernels[i]
		id, p := s.process(&row.Process)
		p.add(row)
		s.addByName(id, row)
	}
	for _, row := range rows.Idle {
		_, p := s.process(&row.Process)
		stats.Entry(&p.Idle, idleKey{row.Cause, row.Phase}).merge(&idle{row.DurationNS, row.LongNS})
	}
}

func (p *process) add(row *trace.Kernel) {
	if row.Step != nil && (p.Steps == 0 || *row.Step > p.LastStep) {
		p.Steps++
		p.LastStep = *row.Step
	}
	stats.Entry(&p.Phases, row.Phase).NS += row.ExposedNS
	switch {
	case row.Kind != trace.ComputeKernel:
		p.ExposedCopyNS += row.ExposedNS
	case ptr.Deref(row.Class, "") == trace.CommunicationClass:
		p.ExposedCommNS += row.ExposedNS
		p.addCollective(row)
	default:
		p.ComputeNS += row.ExposedNS
		if row.DurationNS < model.TinyKernelNS {
			p.Tiny.merge(&tally{Count: 1, NS: row.ExposedNS})
		}
	}
}

func (s *Summary) addByName(id trace.ProcessID, row *trace.Kernel) {
	name := row.Name
	if !stats.HasRoom(s.Kernels, name, maxNames) {
		name = otherKernels
	}
	k := stats.Entry(&s.Kernels, name)
	switch {
	case k.Kind != "":
	case name == otherKernels:
		k.Kind, k.Class = trace.ComputeKernel, "other"
	default:
		k.Kind, k.Class = row.Kind, ptr.Deref(row.Class, "other")
		if row.TensorCores != nil {
			k.TensorCores = new(*row.TensorCores)
		}
	}
	one := tally{1, row.DurationNS, ptr.Deref(row.Bytes, 0)}
	stats.Entry(&k.ByProcess, id).merge(&one)
	if row.Operator != nil && stats.HasRoom(k.ByOperator, *row.Operator, maxOperatorsPerKernel) {
		stats.Entry(&k.ByOperator, *row.Operator).merge(&one)
	}
}

// Merge takes over the captures of another recorder.
func (s *Summary) Merge(other *Summary) {
	stats.MergeMaps(&s.Processes, other.Processes, (*process).merge)
	stats.MergeMaps(&s.Kernels, other.Kernels, func(k, o *kernel) {
		stats.MergeMaps(&k.ByOperator, o.ByOperator, (*tally).merge)
		stats.MergeMaps(&k.ByProcess, o.ByProcess, (*tally).merge)
	})
}

func (p *process) merge(o *process) {
	p.Steps += o.Steps
	p.ComputeNS += o.ComputeNS
	p.ExposedCommNS += o.ExposedCommNS
	p.ExposedCopyNS += o.ExposedCopyNS
	p.CommNS += o.CommNS
	p.Tiny.merge(&o.Tiny)
	stats.MergeMaps(&p.Phases, o.Phases, (*tally).merge)
	stats.MergeMaps(&p.Idle, o.Idle, (*idle).merge)
	stats.MergeMaps(&p.Collectives, o.Collectives, func(c, o *collective) { c.merge(&o.tally) })
}

// member is a process among those that are described together.
type member struct {
	trace.ProcessID
	*process
	steps int64
	// weight makes its totals its part of the mean, over the same number of steps as the others.
	weight float64
}

// members are in the order of ranks, which also fixes the order of sums of floats.
func (s *Summary) members(captures []trace.Capture) (all team, steps int64) {
	captured := map[trace.ProcessID]int64{}
	for _, c := range captures {
		captured[trace.ProcessID{Host: c.Host, PID: c.PID}] += c.Steps - c.LostSteps
	}
	for _, id := range slices.SortedFunc(maps.Keys(s.Processes), trace.ProcessID.Compare) {
		p := s.Processes[id]
		all = append(all, member{ProcessID: id, process: p, steps: max(captured[id], p.Steps, 1)})
		steps = max(steps, all[len(all)-1].steps)
	}
	for i := range all {
		all[i].weight = float64(steps) / float64(all[i].steps) / float64(len(all))
	}
	slices.SortStableFunc(all, func(a, b member) int {
		return cmp.Compare(ptr.Deref(a.Rank, math.MaxInt32), ptr.Deref(b.Rank, math.MaxInt32))
	})
	return all, steps
}
