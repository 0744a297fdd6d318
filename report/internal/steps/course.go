package steps

import (
	"math"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

const maxPeriods, maxCells = 256, 64

// timed is a step, or a stretch of them, with its times for one step.
type timed struct {
	// step is the number of the last.
	step, steps, durationNS int64
	phases                  [phaseCount]int64
	afterEval               bool
	process                 processID
	rank                    *int32
}

func (t *timed) ownNS() int64 { return t.durationNS - t.phases[commPhase] - t.phases[gpuWaitPhase] }

// course is how steps went from the first to the last, over all processes.
type course struct {
	periods stats.Buckets[period, *period]
	// The slowest by duration, without and with a sampling window's cost, and by own time.
	clean, slowed, causes slowest
}

type period struct {
	steps, sum, logs, max float64
	phases                [phaseCount]float64
}

func (p *period) Merge(o *period) {
	p.steps, p.sum, p.logs, p.max = p.steps+o.steps, p.sum+o.sum, p.logs+o.logs, max(p.max, o.max)
	for i := range p.phases {
		p.phases[i] += o.phases[i]
	}
}

func (c *course) add(t *timed, logNS float64, slowed bool) {
	p, n := c.periods.At(t.step, maxPeriods), float64(t.steps)
	p.steps, p.sum, p.logs, p.max = p.steps+n, p.sum+n*float64(t.durationNS), p.logs+n*logNS, max(p.max, float64(t.durationNS))
	for i, ns := range &t.phases {
		p.phases[i] += n * float64(ns)
	}
	if c.causes.add(t, t.ownNS()); slowed {
		c.slowed.add(t, t.durationNS)
	} else {
		c.clean.add(t, t.durationNS)
	}
}

func (c *course) merge(other *course) {
	c.periods.Merge(&other.periods, maxPeriods)
	c.clean.merge(other.clean)
	c.slowed.merge(other.slowed)
	c.causes.merge(other.causes)
}

func (c *course) history() (periods []figures.Period) {
	c.periods.Each(func(first, last int64, p *period) {
		if p.steps == 0 {
			return
		}
		phases := make([]float64, phaseCount)
		for i := range phases {
			phases[i] = p.phases[i] / p.steps
		}
		periods = append(periods, figures.Period{
			FirstStep: first, LastStep: last, MeanNS: p.sum / p.steps, TypicalNS: math.Exp(p.logs / p.steps), MaxNS: p.max, PhasesNS: phases,
		})
	})
	return periods
}

// medianErrorPct is nil for too short a history.
func medianErrorPct(history []figures.Period) *float64 {
	var logs []float64
	for _, p := range history {
		logs = append(logs, math.Log(p.TypicalNS))
	}
	if standard, ok := stats.MedianError(logs); ok {
		return new(math.Round(1e5*standard) / 1e3)
	}
	return nil
}

type cell struct{ steps, stepNS, ownNS float64 }

func (c *cell) Merge(o *cell) {
	c.steps, c.stepNS, c.ownNS = c.steps+o.steps, c.stepNS+o.stepNS, c.ownNS+o.ownNS
}

func (p *process) history() (cells []figures.Cell) {
	p.cells.Each(func(first, last int64, c *cell) {
		if c.steps > 0 {
			cells = append(cells, figures.Cell{FirstStep: first, LastStep: last, StepNS: float32(c.stepNS / c.steps), OwnNS: float32(c.ownNS / c.steps)})
		}
	})
	return cells
}
