package stats

import "github.com/gpuprof/gpuprof/report/internal/model"

// Extremes keeps the quickest and the slowest of some steps of any processes. Its zero value is empty.
type Extremes struct {
	IsSet               bool
	FirstStep, LastStep int64
	MinNS               int64
	// Latest is the step that had the most LeadNS.
	Slowest, Latest Extreme
}

// Extreme is one step of one process. LeadNS is the part of it before the process could be waiting for others.
type Extreme struct {
	model.StepOf
	NS, LeadNS int64
}

// Add takes a step.
func (e *Extremes) Add(step Extreme) {
	e.Merge(&Extremes{true, step.Step, step.Step, step.NS, step, step})
}

// Merge takes the steps of another.
func (e *Extremes) Merge(other *Extremes) {
	if !other.IsSet {
		return
	}
	if !e.IsSet {
		*e = *other
	}
	e.FirstStep, e.LastStep = min(e.FirstStep, other.FirstStep), max(e.LastStep, other.LastStep)
	e.MinNS = min(e.MinNS, other.MinNS)
	if other.Slowest.NS > e.Slowest.NS {
		e.Slowest = other.Slowest
	}
	if other.Latest.LeadNS > e.Latest.LeadNS {
		e.Latest = other.Latest
	}
}

// Describe names the slowest step. Ranks in lock step all take about as long over it, so of those it names the one that the others waited for.
func (e *Extremes) Describe() model.Extremes {
	named := e.Slowest
	if e.Latest.Step == named.Step && e.Latest.NS >= named.NS-named.NS/10 {
		named = e.Latest
	}
	return model.Extremes{From: e.FirstStep, To: e.LastStep, MinNS: e.MinNS, MaxNS: e.Slowest.NS, Slowest: named.StepOf}
}
