// Package steps summarises the steps table.
package steps

import (
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// maxProcesses bounds the processes that are followed one by one, at a few
// kilobytes each.
const maxProcesses = 1 << 14

// Summary accumulates steps. Its zero value is empty.
type Summary struct {
	processes []*process
	current   map[processID]*process `snapshot:"-"`
	// unranked pools the processes beyond maxProcesses.
	unranked process
	pool     pool
	eval     stats.Durations
	evalPool pool
}

type processID struct {
	host string
	pid  int32
}

// Add takes the next row of its process.
func (s *Summary) Add(row *trace.Step) {
	id := processID{row.Host, row.PID}
	p := s.current[id]
	switch row.Kind {
	case trace.Eval:
		s.eval.Add(row.DurationNS)
		s.evalPool.add(new(newStep(row)), false)
		if p != nil {
			p.evaluated(syncOf(row))
		}
	case trace.Train:
		// Numbers that start again mean a new process with an old PID.
		if p == nil || row.Step < p.lastNumber || row.Step == 0 {
			p = s.follow(id)
		}
		next := newStep(row)
		if p == nil {
			s.addUnranked(row.Step, next)
			return
		}
		if row.Rank != nil && (p.rank == nil || *p.rank != *row.Rank) {
			p.rank = new(*row.Rank)
		}
		if p.steps == 0 {
			p.startUS, p.worldSize, p.restart = next.startUS, stats.Larger(nil, row.WorldSize), stats.Larger(nil, row.Restart)
		}
		p.lastNumber = row.Step
		p.add(next, &s.pool)
	}
}

// Merge takes over the processes of another recorder.
func (s *Summary) Merge(other *Summary) {
	for _, p := range other.processes {
		s.adopt(p)
	}
	s.unranked.steps, s.unranked.lastNumber = s.unranked.steps+other.unranked.steps, max(s.unranked.lastNumber, other.unranked.lastNumber)
	s.unranked.own.merge(&other.unranked.own)
	s.unranked.runsAhead = s.unranked.runsAhead || other.unranked.runsAhead
	s.pool.merge(&other.pool)
	s.eval.Merge(&other.eval)
	s.evalPool.merge(&other.evalPool)
}

// follow starts a process, or gives nil if there are too many.
func (s *Summary) follow(id processID) *process {
	if len(s.processes) >= maxProcesses {
		delete(s.current, id)
		return nil
	}
	return s.adopt(&process{id: id})
}

func (s *Summary) adopt(p *process) *process {
	if s.current == nil {
		s.current = map[processID]*process{}
	}
	s.current[p.id] = p
	s.processes = append(s.processes, p)
	return p
}

// addUnranked does what can be done with no memory of the process: its first
// step is warm-up, and each of the rest stands alone.
func (s *Summary) addUnranked(number int64, next step) {
	s.unranked.steps++
	s.unranked.lastNumber = max(s.unranked.lastNumber, number)
	if number > 0 {
		s.unranked.addSteady(&next, &s.pool)
		s.unranked.queue = queue{}
	}
}

// step is what is needed of a training row, with no pointer into it.
type step struct {
	number, startUS, durationNS, samplingCostNS int64
	// phases are in the order of figures.PhaseNames, and negative for null.
	phases [phaseCount]int64
	sync   syncState
	// evalBefore is that of the last eval row since the previous step, if any.
	evalBefore *syncState
}

func newStep(row *trace.Step) step {
	s := step{number: row.Step, startUS: row.Start.UnixMicro(), durationNS: max(row.DurationNS, 0), sync: syncOf(row)}
	if row.SamplingCostNS != nil {
		s.samplingCostNS = *row.SamplingCostNS
	}
	for i, phase := range row.Phases() {
		if s.phases[i] = -1; phase.NS != nil {
			s.phases[i] = *phase.NS
		}
	}
	return s
}
