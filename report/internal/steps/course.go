package steps

import (
	"math"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

const maxPeriods, maxCells = 256, 64

// timed is a step, or a stretch of them, with its times for one step.
type timed struct {
	// step is the number of the last.
	Step, Steps, DurationNS int64
	Phases                  [phaseCount]int64
	AfterEval, StartsEpoch  bool
	Process                 processID
	Rank                    *int32
}

func (t *timed) ownNS() int64 { return t.DurationNS - t.Phases[commPhase] - t.Phases[gpuWaitPhase] }

// waitNS is where a rank may be waiting for the others, whichever source marked it.
func (t *timed) waitNS() int64 {
	return t.Phases[backwardPhase] + t.Phases[commPhase] + t.Phases[gpuWaitPhase]
}

func (t *timed) leadNS() int64 { return t.DurationNS - t.waitNS() - t.Phases[checkpointPhase] }

// course is how steps went from the first to the last, over all processes.
type course struct {
	Periods stats.Buckets[period, *period]
	// The slowest by duration, without and with a sampling window's cost, and by own time.
	Clean, Slowed, Causes slowest
}

type period struct {
	Steps, Sum, Logs float64
	Extremes         stats.Extremes
	Phases           [phaseCount]float64
}

func (p *period) Merge(o *period) {
	p.Steps, p.Sum, p.Logs = p.Steps+o.Steps, p.Sum+o.Sum, p.Logs+o.Logs
	p.Extremes.Merge(&o.Extremes)
	for i := range p.Phases {
		p.Phases[i] += o.Phases[i]
	}
}

func (c *course) add(t *timed, logNS float64, slowed bool) {
	p, n := c.Periods.At(t.Step, maxPeriods), float64(t.Steps)
	p.Steps = p.Steps + n
	p.Sum = p.Sum + n*float64(t.DurationNS)
	p.Logs = p.Logs + n*logNS
	at := model.StepOf{Step: t.Step, Host: t.Process.Host, PID: t.Process.PID}
	p.Extremes.Add(stats.Extreme{StepOf: at, NS: t.DurationNS, LeadNS: t.DurationNS - t.waitNS()})
	for i, ns := range &t.Phases {
		p.Phases[i] += n * float64(ns)
	}
	c.Causes.add(t, t.ownNS())
	if slowed {
		c.Slowed.add(t, t.DurationNS)
	} else {
		c.Clean.add(t, t.DurationNS)
	}
}

func (c *course) merge(other *course) {
	c.Periods.Merge(&other.Periods, maxPeriods)
	c.Clean.merge(other.Clean)
	c.Slowed.merge(other.Slowed)
	c.Causes.merge(other.Causes)
}

func (c *course) history() (periods []model.Period) {
	c.Periods.Each(func(first, last int64, p *period) {
		if p.Steps == 0 {
			return
		}
		phases := make([]float64, phaseCount)
		for i := range phases {
			phases[i] = p.Phases[i] / p.Steps
		}
		periods = append(periods, model.Period{
			FirstStep: first,
			LastStep:  last,
			MeanNS:    p.Sum / p.Steps,
			TypicalNS: math.Exp(p.Logs / p.Steps),
			Extremes:  p.Extremes.Describe(),
			PhasesNS:  phases,
		})
	})
	return periods
}

// medianErrorPct is nil for too short a history.
func medianErrorPct(history []model.Period) *float64 {
	var logs []float64
	for _, p := range history {
		logs = append(logs, math.Log(p.TypicalNS))
	}
	if standard, ok := stats.MedianError(logs); ok {
		return new(math.Round(1e5*standard) / 1e3)
	}
	return nil
}

type cell struct{ Steps, StepNS, OwnNS, LeadNS float64 }

func (c *cell) Merge(o *cell) {
	c.Steps, c.StepNS, c.OwnNS = c.Steps+o.Steps, c.StepNS+o.StepNS, c.OwnNS+o.OwnNS
	c.LeadNS += o.LeadNS
}

func (p *process) history() (cells []model.Cell) {
	p.Cells.Each(func(first, last int64, c *cell) {
		if c.Steps > 0 {
			cells = append(cells, model.Cell{
				FirstStep: first, LastStep: last,
				StepNS: float32(c.StepNS / c.Steps), OwnNS: float32(c.OwnNS / c.Steps), LeadNS: float32(c.LeadNS / c.Steps),
			})
		}
	})
	return cells
}
