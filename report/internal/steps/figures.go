package steps

import (
	"cmp"
	"math"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Describe fills in the steps, the ranks and when the steady steps were.
func (s *Summary) Describe(r *model.Report, _ []trace.Manifest) {
	r.Steps.Eval = model.Eval{
		Total: s.Eval.Durations.Count(), Duration: s.Eval.Durations.Distribution(), Phases: s.Eval.Phases.figures(true),
		DeviceDuration: s.DeviceEval.Durations.Distribution(), DevicePhases: s.DeviceEval.Phases.deviceFigures(true),
	}
	r.Steps.Readings = s.readings().figures()
	r.Steps.Total, r.Steps.Unranked, r.Steps.Firsts = s.Unranked.Steps, s.Unranked.Steps, s.Firsts
	if s.Unranked.Steps > 0 {
		r.Steps.Count = s.Unranked.LastNumber + 1
	}

	// A process's only step is all start-up, so it stays out of the run's
	// figures unless there is nothing else.
	steady, lone := group{[]*process{&s.Unranked}, &pool{}}, group{pool: &pool{}}
	steady.pool.merge(&s.Pool)
	for _, p := range s.Processes {
		g := &steady
		if p.Steps == 1 && !r.Job.Imported {
			g = &lone
		}
		p = g.join(p)
		r.Steps.Total += p.Steps
		r.Steps.Captured = max(r.Steps.Captured, p.Captured)
		r.Steps.Count, r.Steps.Warmup = max(r.Steps.Count, p.Steps), max(r.Steps.Warmup, p.Warmup)
		r.Ranks = append(r.Ranks, p.describe())
	}
	slices.SortStableFunc(r.Ranks, compareRanks)
	r.Steps.Accumulates = 2*s.BackwardCalls > 3*r.Steps.Total

	if steady.pool.Phases == nil {
		r.Steps.FirstStepsOnly = len(lone.members) > 0
		lone.describe(&r.Steps)
		return
	}
	steady.describe(&r.Steps)
	for _, launch := range launches(steady.members) {
		r.SteadyTimes = append(r.SteadyTimes, launch.Interval)
	}
}

func (p *process) describe() model.Rank {
	rank := model.Rank{
		Rank: p.Rank, Host: p.ID.Host, PID: p.ID.PID, WorldSize: p.WorldSize, Restart: p.Restart,
		StartedAt: time.UnixMicro(p.StartUS).UTC(), FirstStep: p.FirstNumber,
		Steps: p.Steps, Warmup: p.Warmup, WarmupNS: p.WarmupNS, Captured: p.Captured,
		Basis: p.basis(), Duration: p.headline().distribution(), Timed: p.headline().kept().Count(),
		HostSteps: totalOf(p.Own.kept()), History: p.Cells.history(), Readings: p.Readings.sums(),
	}
	rank.PhasesNS, rank.Phases = phaseFigures(p.phase, p.RunsAhead)
	if rank.Basis == model.OnDevice {
		rank.DeviceHistory = p.Device.Cells.history()
		if p.devicePhase(otherPhase).Count() > 0 {
			rank.DevicePhasesNS, rank.DevicePhases = phaseFigures(p.devicePhase, false)
		}
	}
	return rank
}

func compareRanks(a, b model.Rank) int {
	const last = math.MaxInt32
	return cmp.Or(cmp.Compare(ptr.Deref(a.Rank, last), ptr.Deref(b.Rank, last)), a.ID().Compare(b.ID()))
}

// group is processes whose steps are described together.
type group struct {
	members []*process
	pool    *pool
}

// join adds p or, if its warm-up is still open, a copy that is judged now.
func (g *group) join(p *process) *process {
	if p.Opening != nil {
		p = new(*p)
		p.closeOpening(g.pool)
	}
	g.members = append(g.members, p)
	return p
}

// bases are in order of preference. Any process that runs ahead of its card rules out EachStep.
var bases = []model.Basis{model.OnDevice, model.BetweenSynchronizes, model.HostSide, model.EachStep}

func (g *group) basis(of func(*process) model.Basis) model.Basis {
	best := len(bases) - 1
	for _, p := range g.members {
		best = min(best, slices.Index(bases, of(p)))
	}
	return bases[best]
}

func (g *group) describe(steps *model.Steps) {
	basis := g.basis((*process).basis)
	// Times that omit the GPU's work would dilute those that include it.
	counts := func(p *process) bool {
		return p.basis() == basis || basis != model.OnDevice && p.basis() != model.HostSide
	}
	var own, headline split
	var ownSerial, serial neighbours
	for _, p := range g.members {
		own.merge(&p.Own)
		ownSerial.add(&p.OwnSerial)
		if counts(p) {
			headline.merge(p.headline())
			serial.add(p.serial())
		}
	}
	timed := func(p *process) int64 {
		if !counts(p) {
			return 0
		}
		return p.headline().durations(headline.mostlySlowed()).Count()
	}
	steps.Steady, steps.InTurn.Timed = g.most(timed), g.inTurn(timed)
	steps.InTurn.AfterWarmup = g.inTurn(func(p *process) int64 { return p.Steps - p.Warmup })
	if own.count() > 0 {
		steps.Basis = &basis
	}
	steps.Slowed, steps.SlowedKept = own.Slowed.Count(), own.mostlySlowed()
	steps.Duration, steps.HostDuration = headline.distribution(), own.distribution()
	steps.Phases = g.pool.Phases.figures(steps.SlowedKept)
	if steps.Duration == nil {
		return
	}
	course := &g.pool.Each
	switch basis {
	case model.BetweenSynchronizes:
		course = &g.pool.Stretches
	case model.OnDevice:
		course = &g.pool.Device
		g.describeDevicePhases(steps, &headline)
		steps.HostTiming = &model.Timing{
			Basis:     g.basis((*process).hostBasis),
			Steady:    g.most(func(p *process) int64 { return p.Own.durations(steps.SlowedKept).Count() }),
			Histogram: own.kept().Histogram(),
		}
		steps.HostTiming.P50ErrorPct, steps.HostTiming.Autocorrelation = ownSerial.noise(g.pool.Each.history())
	}
	steps.Histogram, steps.History, steps.Tail = headline.kept().Histogram(), course.history(), course.tail(steps)
	steps.Stretches, steps.Epochs, steps.Late = g.stretches(steps), g.epochs(), g.late()
	steps.Stalls = course.stalls(steps)
	steps.P50ErrorPct, steps.Autocorrelation = serial.noise(steps.History)
}

func (g *group) describeDevicePhases(steps *model.Steps, durations *split) {
	keepSlowed := durations.mostlySlowed()
	if steps.DevicePhases = g.pool.DevicePhases.deviceFigures(keepSlowed); steps.DevicePhases != nil {
		sampled := g.pool.DevicePhases[otherPhase].durations(keepSlowed).Count()
		steps.DeviceSampledPct = new(min(100*float64(sampled)/float64(durations.kept().Count()), 100))
	}
}

func (g *group) most(count func(*process) int64) (most int64) {
	for _, p := range g.members {
		most = max(most, count(p))
	}
	return most
}

// neighbours pools how much processes' steps differ from their means, and from the steps before them.
type neighbours struct{ fromMean, fromLast float64 }

func (n *neighbours) add(serial *stats.Serial) {
	fromMean, fromLast := serial.Spread()
	n.fromMean, n.fromLast = n.fromMean+fromMean, n.fromLast+fromLast
}

// noise gives nil for too short a history.
func (n *neighbours) noise(history []model.Period) (p50ErrorPct, autocorrelation *float64) {
	if p50ErrorPct = medianErrorPct(history); p50ErrorPct != nil {
		autocorrelation = new(math.Round(1e3*stats.Correlation(n.fromMean, n.fromLast)) / 1e3)
	}
	return p50ErrorPct, autocorrelation
}
