package steps

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Describe fills in the steps, the ranks and when the steady steps were.
func (s *Summary) Describe(r *model.Report, _ []trace.Manifest) {
	r.Steps.Eval = model.Eval{Total: s.Eval.Count(), Duration: s.Eval.Distribution(), Phases: s.EvalPool.figures(true)}
	r.Steps.Total, r.Steps.Unranked, r.Steps.Firsts = s.Unranked.Steps, s.Unranked.Steps, s.Firsts
	if s.Unranked.Steps > 0 {
		r.Steps.Count = s.Unranked.LastNumber + 1
	}

	// A process's only step is all start-up, so it stays out of the run's
	// figures unless there is nothing else.
	steady, lone := group{pool: s.Pool.clone()}, group{pool: &pool{}}
	steady.members = append(steady.members, &s.Unranked)
	for _, p := range s.Processes {
		g := &steady
		if p.Steps == 1 && !r.Job.Imported {
			g = &lone
		}
		p = g.join(p)
		r.Steps.Total += p.Steps
		r.Steps.Captured = max(r.Steps.Captured, p.Captured)
		r.Steps.Count, r.Steps.Warmup = max(r.Steps.Count, p.Steps), max(r.Steps.Warmup, p.Warmup)
		r.Ranks = append(r.Ranks, model.Rank{
			Rank: p.Rank, Host: p.ID.Host, PID: p.ID.PID, Steps: p.Steps, Warmup: p.Warmup, WarmupNS: p.WarmupNS,
			History: p.history(), Phases: p.totals(), Timed: p.headline().kept().Count(),
			WorldSize: p.WorldSize, Restart: p.Restart, StartedAt: time.UnixMicro(p.StartUS).UTC(), PhasesNS: p.typicalPhases(),
			Basis: p.basis(), Duration: p.headline().distribution(),
			HostSteps: totalOf(p.Own.kept()), FirstStep: p.FirstNumber, Captured: p.Captured,
		})
	}
	slices.SortStableFunc(r.Ranks, compareRanks)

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

func compareRanks(a, b model.Rank) int {
	order := func(rank *int32) int64 {
		if rank == nil {
			return math.MaxInt64
		}
		return int64(*rank)
	}
	return cmp.Or(cmp.Compare(order(a.Rank), order(b.Rank)), cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID))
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

func (g *group) basis() model.Basis {
	basis := model.EachStep
	for _, p := range g.members {
		switch p.basis() {
		case model.BetweenSynchronizes:
			return model.BetweenSynchronizes
		case model.HostSide:
			basis = model.HostSide
		}
	}
	return basis
}

func (g *group) describe(steps *model.Steps) {
	basis := g.basis()
	// Times that omit the GPU's work would dilute those that include it.
	counts := func(p *process) bool { return basis == model.HostSide || p.basis() != model.HostSide }
	var own, headline split
	var fromMean, betweenNeighbours float64
	for _, p := range g.members {
		own.merge(&p.Own)
		if counts(p) {
			headline.merge(p.headline())
			spread, jumps := p.serial().Spread()
			fromMean, betweenNeighbours = fromMean+spread, betweenNeighbours+jumps
		}
	}
	timed := func(p *process) int64 {
		if !counts(p) {
			return 0
		}
		return p.headline().durations(headline.mostlySlowed()).Count()
	}
	for _, p := range g.members {
		steps.Steady = max(steps.Steady, timed(p))
	}
	steps.InTurn.Timed = g.inTurn(timed)
	steps.InTurn.AfterWarmup = g.inTurn(func(p *process) int64 { return p.Steps - p.Warmup })
	if own.count() > 0 {
		steps.Basis = &basis
	}
	steps.Slowed, steps.SlowedKept = own.Slowed.Count(), own.mostlySlowed()
	steps.Duration, steps.HostDuration = headline.distribution(), own.distribution()
	steps.Phases = g.pool.figures(steps.SlowedKept)
	if steps.Duration == nil {
		return
	}
	course := &g.pool.Each
	if basis == model.BetweenSynchronizes {
		course = &g.pool.Stretches
	}
	steps.Histogram, steps.History, steps.Tail = headline.kept().Histogram(), course.history(), course.tail(steps)
	steps.Stretches, steps.Epochs, steps.Late = g.stretches(steps), g.epochs(), g.late()
	steps.Stalls = course.stalls(steps)
	if steps.P50ErrorPct = medianErrorPct(steps.History); steps.P50ErrorPct != nil {
		steps.Autocorrelation = new(math.Round(1e3*stats.Correlation(fromMean, betweenNeighbours)) / 1e3)
	}
}
