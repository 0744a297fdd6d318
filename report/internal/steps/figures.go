package steps

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"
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
	r.Steps.Total, r.Steps.Unranked, r.Steps.Firsts = s.Unranked.Steps, s.Unranked.Steps, s.Firsts
	if s.Unranked.Steps > 0 {
		r.Steps.Count = s.Unranked.LastNumber + 1
	}

	// A process's only step is all start-up, so it stays out of the run's
	// figures unless there is nothing else.
	steady, lone := group{[]*process{&s.Unranked}, &pool{}}, group{pool: &pool{}}
	steady.pool.merge(&s.Pool)
	var read, warmup readings
	read.merge(s.Unranked.Readings)
	for _, p := range s.Processes {
		read.merge(p.Readings)
		g := &steady
		if p.Steps == 1 && !r.Job.Imported {
			g = &lone
		}
		p = g.join(p)
		warmup.merge(p.WarmupReadings)
		r.Steps.Total += p.Steps
		r.Steps.Captured = max(r.Steps.Captured, p.Captured)
		r.Steps.Count, r.Steps.Warmup = max(r.Steps.Count, p.Steps), max(r.Steps.Warmup, p.Warmup)
		r.Ranks = append(r.Ranks, p.describe())
	}
	slices.SortStableFunc(r.Ranks, compareRanks)
	r.Steps.Readings = read.figures(warmup)
	r.Steps.Passes = float64(s.BackwardCalls) / float64(max(r.Steps.Total, 1))
	r.Steps.Accumulates = r.Steps.Passes > 1.5

	if len(steady.pool.Each.Periods.All) == 0 {
		r.Steps.FirstStepsOnly = len(lone.members) > 0
		lone.describe(&r.Steps)
		return
	}
	steady.describe(&r.Steps)
	r.SteadyTimes = lo.Map(launches(steady.members), func(l launch, _ int) model.Interval { return l.Interval })
}

func (p *process) describe() model.Rank {
	rank := model.Rank{
		Rank: p.Rank, Host: p.ID.Host, PID: p.ID.PID, WorldSize: p.WorldSize, Restart: p.Restart,
		StartedAt: time.UnixMicro(p.StartUS).UTC(), FirstStep: p.FirstNumber,
		Steps: p.Steps, Warmup: p.Warmup, WarmupNS: p.WarmupNS, Captured: p.Captured,
		Basis: p.basis(), Duration: p.headline().kept().Distribution(), Timed: p.headline().kept().Count(),
		HostSteps: totalOf(p.Own.kept()), History: p.Cells.history(), Readings: p.Readings.sums(),
	}
	rank.PhasesNS, rank.Phases = phaseFigures(p.phases(), p.RunsAhead)
	if rank.Basis == model.OnDevice {
		rank.DeviceHistory = p.Device.Cells.history()
		if phases := p.Device.Phases.durations(p.Device.Own.mostlySlowed()); phases[otherPhase].Count() > 0 {
			rank.DevicePhasesNS, rank.DevicePhases = phaseFigures(phases, false)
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

// basis is the best that a member has. Any process that runs ahead of its card rules out EachStep.
func (g *group) basis(of func(*process) model.Basis) model.Basis {
	for _, basis := range []model.Basis{model.OnDevice, model.BetweenSynchronizes, model.HostSide} {
		if slices.ContainsFunc(g.members, func(p *process) bool { return of(p) == basis }) {
			return basis
		}
	}
	return model.EachStep
}

func (g *group) describe(steps *model.Steps) {
	basis := g.basis((*process).basis)
	// Times that omit the GPU's work would dilute those that include it.
	counts := func(p *process) bool {
		return p.basis() == basis || basis != model.OnDevice && p.basis() != model.HostSide
	}
	var own, headline pooled
	for _, p := range g.members {
		own.add(&p.Own)
		if counts(p) {
			headline.add(p.headline())
		}
	}
	timed := func(p *process) int64 {
		if !counts(p) {
			return 0
		}
		return p.headline().durations(headline.mostlySlowed()).Count()
	}
	steps.Steady, steps.InTurn.Timed = most(g.members, timed), g.inTurn(timed)
	steps.InTurn.AfterWarmup = g.inTurn(func(p *process) int64 { return p.Steps - p.Warmup })
	if own.count() > 0 {
		steps.Basis = &basis
	}
	steps.Slowed, steps.SlowedKept = own.Slowed.Count(), own.mostlySlowed()
	steps.Duration, steps.HostDuration = headline.kept().Distribution(), own.kept().Distribution()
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
		g.describeDevicePhases(steps, &headline.split)
		steps.HostTiming = &model.Timing{
			Basis:     g.basis((*process).hostBasis),
			Steady:    most(g.members, func(p *process) int64 { return p.Own.durations(steps.SlowedKept).Count() }),
			Histogram: own.kept().Histogram(),
		}
		steps.HostTiming.P50ErrorPct, steps.HostTiming.Autocorrelation = own.noise(g.pool.Each.history())
	}
	steps.Histogram, steps.History, steps.Tail = headline.kept().Histogram(), course.history(), course.tail(steps)
	steps.Stretches, steps.Epochs, steps.Late = g.stretches(steps), g.epochs(), g.late()
	steps.Stalls = course.stalls(steps)
	steps.P50ErrorPct, steps.Autocorrelation = headline.noise(steps.History)
}

func (g *group) describeDevicePhases(steps *model.Steps, durations *split) {
	keepSlowed := durations.mostlySlowed()
	if steps.DevicePhases = g.pool.DevicePhases.deviceFigures(keepSlowed); steps.DevicePhases != nil {
		sampled := g.pool.DevicePhases[otherPhase].durations(keepSlowed).Count()
		steps.DeviceSampledPct = new(min(100*float64(sampled)/float64(durations.kept().Count()), 100))
	}
}

// pooled is the timings of several processes.
type pooled struct {
	split
	// These sum how much their steps differ from their means, and from the steps before them.
	fromMean, fromLast float64
}

func (p *pooled) add(own *timing) {
	p.merge(&own.split)
	fromMean, fromLast := own.Serial.Spread()
	p.fromMean, p.fromLast = p.fromMean+fromMean, p.fromLast+fromLast
}

// noise gives nil for too short a history.
func (p *pooled) noise(history []model.Period) (p50ErrorPct, autocorrelation *float64) {
	logs := lo.Map(history, func(period model.Period, _ int) float64 { return math.Log(period.TypicalNS) })
	standard, ok := stats.MedianError(logs)
	if !ok {
		return nil, nil
	}
	return new(math.Round(1e5*standard) / 1e3), new(math.Round(1e3*stats.Correlation(p.fromMean, p.fromLast)) / 1e3)
}

// launch is processes whose steady steps overlap in time. A restart, or a script's next program, makes another.
type launch struct {
	model.Interval
	members []*process
}

// widen makes the process's steady time include some more.
func (p *process) widen(more model.Interval) {
	if p.Steady == nil {
		p.Steady = new(more)
	}
	*p.Steady = p.Steady.Union(more)
}

// launches has the earliest first.
func launches(processes []*process) (all []launch) {
	processes = slices.DeleteFunc(slices.Clone(processes), func(p *process) bool { return p.Steady == nil })
	slices.SortFunc(processes, func(a, b *process) int { return cmp.Compare(a.Steady.FromUS, b.Steady.FromUS) })
	for _, p := range processes {
		if len(all) == 0 || p.Steady.FromUS > all[len(all)-1].ToUS {
			all = append(all, launch{Interval: *p.Steady})
		}
		last := &all[len(all)-1]
		last.ToUS, last.members = max(last.ToUS, p.Steady.ToUS), append(last.members, p)
	}
	return all
}

// inTurn adds a count up over launches, and takes the most of processes that ran side by side.
// Nodes' clocks may disagree, so it follows each rank apart, and each node's processes that have none.
func (g *group) inTurn(count func(*process) int64) (longest int64) {
	type slot struct {
		rank int32
		host string
	}
	slots := map[slot][]*process{}
	for _, p := range g.members {
		at := slot{rank: -1, host: p.ID.Host}
		if p.Rank != nil {
			at = slot{rank: *p.Rank}
		}
		slots[at] = append(slots[at], p)
	}
	for _, processes := range slots {
		longest = max(longest, lo.SumBy(launches(processes), func(l launch) int64 { return most(l.members, count) }))
	}
	return longest
}

func most(processes []*process, count func(*process) int64) int64 {
	return lo.Max(lo.Map(processes, func(p *process, _ int) int64 { return count(p) }))
}
