package steps

import (
	"math"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxPeriods, maxCells = 256, 64

// timed is a step, or a stretch of them, with its times for one step.
type timed struct {
	// Step is the number of the last.
	Step, Steps, DurationNS int64
	Phases                  [phaseCount]int64
	AfterEval, StartsEpoch  bool
	Process                 trace.ProcessID
	Rank                    *int32
	// IsUnsampled says that Phases were not measured on the clock of DurationNS.
	IsUnsampled bool
}

func (t *timed) logNS() float64 { return math.Log(float64(max(t.DurationNS, 1))) }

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

// period sums some steps of any processes.
type period struct {
	Steps, Sum, Logs float64
	Phases           [phaseCount]float64
	// These leave out the steps that were not sampled.
	Sampled       float64
	SampledPhases [phaseCount]float64

	FirstStep, LastStep, MinNS int64
	// Latest is the step that had the most LeadNS.
	Slowest, Latest extreme
}

// extreme is one step of one process. LeadNS is the part of it before the process could be waiting for others.
type extreme struct {
	model.StepOf
	NS, LeadNS int64
}

func (p *period) add(t *timed, logNS float64) {
	at := model.StepOf{Step: t.Step, Host: t.Process.Host, PID: t.Process.PID}
	step := extreme{at, t.DurationNS, t.DurationNS - t.waitNS()}
	p.widen(t.Step, t.Step, t.DurationNS, &step, &step)
	n, sampled := float64(t.Steps), float64(t.Steps)
	if t.IsUnsampled {
		sampled = 0
	}
	p.Steps, p.Sum, p.Logs, p.Sampled = p.Steps+n, p.Sum+n*float64(t.DurationNS), p.Logs+n*logNS, p.Sampled+sampled
	for i, ns := range &t.Phases {
		p.Phases[i] += n * float64(ns)
		p.SampledPhases[i] += sampled * float64(ns)
	}
}

func (p *period) Merge(o *period) {
	if o.Steps == 0 {
		return
	}
	p.widen(o.FirstStep, o.LastStep, o.MinNS, &o.Slowest, &o.Latest)
	p.Steps, p.Sum, p.Logs, p.Sampled = p.Steps+o.Steps, p.Sum+o.Sum, p.Logs+o.Logs, p.Sampled+o.Sampled
	for i := range p.Phases {
		p.Phases[i] += o.Phases[i]
		p.SampledPhases[i] += o.SampledPhases[i]
	}
}

// widen takes the extremes of some steps, before they are counted.
func (p *period) widen(first, last, minNS int64, slowest, latest *extreme) {
	if p.Steps == 0 {
		p.FirstStep, p.LastStep, p.MinNS, p.Slowest, p.Latest = first, last, minNS, *slowest, *latest
	}
	p.FirstStep, p.LastStep, p.MinNS = min(p.FirstStep, first), max(p.LastStep, last), min(p.MinNS, minNS)
	if slowest.NS > p.Slowest.NS {
		p.Slowest = *slowest
	}
	if latest.LeadNS > p.Latest.LeadNS {
		p.Latest = *latest
	}
}

// extremes names the slowest step. Ranks in lock step all take about as long over it, so of those it names the one
// that the others waited for.
func (p *period) extremes() model.Extremes {
	named := p.Slowest
	if p.Latest.Step == named.Step && p.Latest.NS >= named.NS-named.NS/10 {
		named = p.Latest
	}
	return model.Extremes{From: p.FirstStep, To: p.LastStep, MinNS: p.MinNS, MaxNS: p.Slowest.NS, Slowest: named.StepOf}
}

// Range sums the steps from First on, on one clock and in at most so many periods, for the chart that zooms.
type Range struct {
	First      int64
	MaxPeriods int
	IsOnDevice bool
	course     course
}

// Add takes a training step, unless it was not timed on that clock.
func (r *Range) Add(row *trace.Step) {
	ns, phases := &row.DurationNS, row.Phases()
	if r.IsOnDevice {
		if ns, phases = row.DeviceDurationNS, row.DevicePhases(); ns == nil {
			return
		}
	}
	t := timed{Step: row.Step, Steps: 1, DurationNS: *ns, Process: row.ID()}
	t.IsUnsampled = r.IsOnDevice && row.DeviceOtherNS == nil
	for i, phase := range phases {
		t.Phases[i] = ptr.Deref(phase.NS, 0)
	}
	r.course.Periods.At(row.Step-r.First, r.MaxPeriods).add(&t, 0)
}

// Periods gives those that have steps, and how many steps wide each is.
func (r *Range) Periods() (_ []model.Period, width int64) {
	return r.course.history(), 1 << r.course.Periods.Shift
}

func (c *course) add(t *timed, logNS float64, slowed bool) {
	c.Periods.At(t.Step, maxPeriods).add(t, logNS)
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
		periods = append(periods, model.Period{
			FirstStep: first,
			LastStep:  last,
			MeanNS:    p.Sum / p.Steps,
			TypicalNS: math.Exp(p.Logs / p.Steps),
			Extremes:  p.extremes(),
			PhasesNS:  lo.Map(p.Phases[:], func(ns float64, _ int) float64 { return ns / p.Steps }),
			Steps:     int64(p.Steps),
			Sampled:   int64(p.Sampled),
			SampledNS: lo.Map(p.SampledPhases[:], func(ns float64, _ int) float64 { return ns / max(p.Sampled, 1) }),
		})
	})
	return periods
}

// cell sums one process's steps. OwnNS and LeadNS are of the Sampled ones.
type cell struct{ Steps, StepNS, Sampled, OwnNS, LeadNS float64 }

func (c *cell) Merge(o *cell) {
	c.Steps, c.StepNS = c.Steps+o.Steps, c.StepNS+o.StepNS
	c.Sampled, c.OwnNS, c.LeadNS = c.Sampled+o.Sampled, c.OwnNS+o.OwnNS, c.LeadNS+o.LeadNS
}

// cells is how one process's steps went from the first to the last, on one clock.
type cells struct{ Buckets stats.Buckets[cell, *cell] }

func (all *cells) add(t *timed) {
	next := cell{Steps: 1, StepNS: float64(t.DurationNS)}
	if !t.IsUnsampled {
		next.Sampled, next.OwnNS, next.LeadNS = 1, float64(t.ownNS()), float64(t.leadNS())
	}
	all.Buckets.At(t.Step, maxCells).Merge(&next)
}

func (all *cells) history() (history []model.Cell) {
	all.Buckets.Each(func(first, last int64, c *cell) {
		if c.Steps > 0 {
			history = append(history, model.Cell{
				FirstStep: first, LastStep: last, StepNS: float32(c.StepNS / c.Steps), IsUnsampled: c.Sampled == 0,
				OwnNS: float32(c.OwnNS / max(c.Sampled, 1)), LeadNS: float32(c.LeadNS / max(c.Sampled, 1)),
			})
		}
	})
	return history
}
