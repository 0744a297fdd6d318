// Package steps summarises the steps table.
package steps

import (
	"cmp"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary accumulates steps. Its zero value is empty.
type Summary struct {
	Processes []*process
	current   map[trace.ProcessID]*process `cbor:"-"`
	// Unranked pools the processes beyond model.MaxProcesses.
	Unranked process
	// Firsts counts the steps with which a process began.
	Firsts int64
	// BackwardCalls is the sum over training steps.
	BackwardCalls int64
	Pool          pool
	// Eval and DeviceEval have the evaluation batches, on each clock.
	Eval, DeviceEval batches
}

// Add takes a batch.
func (s *Summary) Add(rows trace.Rows) {
	for i := range rows.Steps {
		s.addStep(&rows.Steps[i])
	}
}

// addStep takes the next row of its process.
func (s *Summary) addStep(row *trace.Step) {
	id := row.ID()
	p := s.current[id]
	switch row.Kind {
	case trace.Eval:
		batch := newStep(row)
		s.Eval.add(&batch.times)
		s.DeviceEval.add(&batch.Device)
		if p != nil {
			p.EvalSinceLastStep = new(batch.Sync)
		}
	case trace.Train:
		// Numbers that start again mean a new process with an old PID.
		if p == nil || row.Step < p.LastNumber || row.Step == 0 {
			p = s.follow(id)
		}
		if row.Step == 0 {
			s.Firsts++
		}
		s.BackwardCalls += int64(row.BackwardCalls)
		cmp.Or(p, &s.Unranked).Readings.add(&row.Readings)
		next := newStep(row)
		if row.Step < model.OpeningSteps {
			next.Readings.add(&row.Readings)
		}
		if p == nil {
			s.addUnranked(row.Step, next)
			return
		}
		if row.Rank != nil && (p.Rank == nil || *p.Rank != *row.Rank) {
			p.Rank = new(*row.Rank)
		}
		if p.Steps == 0 {
			p.StartUS, p.FirstNumber = next.StartUS, row.Step
			p.WorldSize = stats.Larger(nil, row.WorldSize)
			p.Restart = stats.Larger(nil, row.Restart)
		}
		p.LastNumber = row.Step
		p.add(next, &s.Pool)
	}
}

// Merge takes over the processes of another recorder.
func (s *Summary) Merge(other *Summary) {
	for _, p := range other.Processes {
		s.adopt(p)
	}
	s.Unranked.Steps += other.Unranked.Steps
	s.Unranked.LastNumber = max(s.Unranked.LastNumber, other.Unranked.LastNumber)
	s.Unranked.Captured += other.Unranked.Captured
	if other.Unranked.Steady != nil {
		s.Unranked.widen(*other.Unranked.Steady)
	}
	s.Unranked.Own.merge(&other.Unranked.Own.split)
	s.Unranked.Device.Own.merge(&other.Unranked.Device.Own.split)
	s.Unranked.RunsAhead = s.Unranked.RunsAhead || other.Unranked.RunsAhead
	s.Unranked.Readings.merge(other.Unranked.Readings)
	s.Firsts += other.Firsts
	s.BackwardCalls += other.BackwardCalls
	s.Pool.merge(&other.Pool)
	s.Eval.merge(&other.Eval)
	s.DeviceEval.merge(&other.DeviceEval)
}

// follow starts a process, or gives nil if there are too many.
func (s *Summary) follow(id trace.ProcessID) *process {
	if len(s.Processes) >= model.MaxProcesses {
		delete(s.current, id)
		return nil
	}
	return s.adopt(&process{ID: id})
}

func (s *Summary) adopt(p *process) *process {
	if s.current == nil {
		s.current = map[trace.ProcessID]*process{}
	}
	s.current[p.ID] = p
	s.Processes = append(s.Processes, p)
	return p
}

// addUnranked does what can be done with no memory of the process: its first
// step is warm-up, and each of the rest stands alone.
func (s *Summary) addUnranked(number int64, next step) {
	s.Unranked.Steps++
	s.Unranked.LastNumber = max(s.Unranked.LastNumber, number)
	if number > 0 {
		s.Unranked.addSteady(&next, &s.Pool)
		s.Unranked.Queue = queue{}
	}
}

// step is what is needed of a training row, with no pointer into it.
type step struct {
	Number, StartUS, SamplingCostNS, GPULagNS int64
	// These are on the host's clock, and on the GPU's.
	times
	Device times
	Sync   syncState
	// A Captured step was slowed by the profiler. An Imported one is all that there is, so it is never warm-up.
	Captured, Imported bool
	StartsEpoch        bool
	Stretch            int32
	// EvalBefore is that of the last eval row since the previous step, if any.
	EvalBefore *syncState
	// Readings is only for a step that may turn out to be warm-up.
	Readings readings
}

func newStep(row *trace.Step) step {
	s := step{Number: row.Step, StartUS: row.Start.UnixMicro(), GPULagNS: max(ptr.Deref(row.GPULagNS, 0), 0), Sync: syncOf(row)}
	s.times = timesOf(max(row.DurationNS, 0), row.Phases())
	s.Device = timesOf(ptr.Deref(row.DeviceDurationNS, -1), row.DevicePhases())
	profiled := lo.FromPtr(row.Profiled)
	s.Captured, s.Imported = profiled == trace.Captured, profiled == trace.Imported
	s.StartsEpoch, s.Stretch = ptr.Deref(row.StartsEpoch, false), ptr.Deref(row.Stretch, 0)
	s.SamplingCostNS = ptr.Deref(row.SamplingCostNS, 0)
	return s
}

func timesOf(durationNS int64, phases []trace.Phase) times {
	t := times{DurationNS: durationNS}
	for i, phase := range phases {
		t.Phases[i] = ptr.Deref(phase.NS, -1)
	}
	return t
}

func (s *step) isOnDevice() bool { return s.Device.DurationNS >= 0 }

// timeNS is as trace.Step's.
func (s *step) timeNS() int64 {
	if s.isOnDevice() {
		return s.Device.DurationNS
	}
	return s.DurationNS
}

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

func (all readings) sums() map[string]model.Sum {
	return lo.MapValues(all, func(r *reading, _ string) model.Sum { return model.Sum{Count: r.Count, Total: r.Sum} })
}

// figures leaves warm-up out of the mean of a total, since the first steps allocate and search more than all the rest.
func (all readings) figures(warmup readings) map[string]*model.Reading {
	figures := map[string]*model.Reading{}
	for name := range new(trace.Readings).EachReading() {
		figures[name] = nil
		r := all[name]
		if r == nil {
			continue
		}
		sum, count := r.Sum, r.Count
		if w := warmup[name]; w != nil && trace.IsTotal(name) && w.Count < count {
			sum, count = sum-w.Sum, count-w.Count
		}
		figures[name] = &model.Reading{Mean: sum / float64(count), Max: r.Max}
	}
	return figures
}
