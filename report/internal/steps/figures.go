package steps

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

// Figures is what the steps so far come to.
type Figures struct {
	Steps figures.Steps
	Ranks []figures.Rank
	// The steady steps lie between these times, which are zero if there are none.
	SteadyFrom, SteadyTo time.Time
}

// Figures leaves the summary as it was.
func (s *Summary) Figures() Figures {
	f := Figures{Ranks: []figures.Rank{}}
	f.Steps.Eval = figures.Eval{Total: s.eval.Count(), Duration: s.eval.Distribution(), Phases: s.evalPool.figures(true)}
	f.Steps.Total, f.Steps.Unranked = s.unranked.steps, s.unranked.steps
	if s.unranked.steps > 0 {
		f.Steps.Count = s.unranked.lastNumber + 1
	}

	// A process's only step is all start-up, so it stays out of the run's
	// figures unless there is nothing else.
	steady, lone := group{pool: s.pool.clone()}, group{pool: &pool{}}
	steady.members = append(steady.members, &s.unranked)
	for _, p := range s.processes {
		g := &steady
		if p.steps == 1 {
			g = &lone
		}
		p = g.join(p)
		f.Steps.Total += p.steps
		f.Steps.Count, f.Steps.Warmup = max(f.Steps.Count, p.steps), max(f.Steps.Warmup, p.warmup)
		f.Ranks = append(f.Ranks, figures.Rank{
			Rank: p.rank, Host: p.id.host, PID: p.id.pid, Steps: p.steps, Warmup: p.warmup, WarmupNS: p.warmupNS, History: p.history(), Phases: p.totals(), Timed: p.headline().kept().Count(),
			WorldSize: p.worldSize, Restart: p.restart, StartedAt: time.UnixMicro(p.startUS).UTC(), PhasesNS: p.typicalPhases(),
			Basis: p.basis(), Duration: p.headline().distribution(),
		})
	}
	slices.SortStableFunc(f.Ranks, compareRanks)

	if steady.pool.phases == nil {
		f.Steps.FirstStepsOnly = len(lone.members) > 0
		lone.describe(&f.Steps)
		return f
	}
	steady.describe(&f.Steps)
	f.SteadyFrom, f.SteadyTo = time.UnixMicro(steady.pool.fromUS), time.UnixMicro(steady.pool.toUS)
	return f
}

func compareRanks(a, b figures.Rank) int {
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
	if p.opening != nil {
		p = new(*p)
		p.closeOpening(g.pool)
	}
	g.members = append(g.members, p)
	return p
}

func (g *group) basis() figures.Basis {
	basis := figures.EachStep
	for _, p := range g.members {
		switch p.basis() {
		case figures.BetweenSynchronizes:
			return figures.BetweenSynchronizes
		case figures.HostSide:
			basis = figures.HostSide
		}
	}
	return basis
}

func (g *group) describe(steps *figures.Steps) {
	basis := g.basis()
	var own, headline split
	var fromMean, betweenNeighbours float64
	for _, p := range g.members {
		own.merge(&p.own)
		// Times that omit the GPU's work would dilute those that include it.
		if basis == figures.HostSide || p.basis() != figures.HostSide {
			headline.merge(p.headline())
			steps.Steady = max(steps.Steady, p.headline().kept().Count())
			spread, jumps := p.serial().Spread()
			fromMean, betweenNeighbours = fromMean+spread, betweenNeighbours+jumps
		}
	}
	if own.count() > 0 {
		steps.Basis = &basis
	}
	steps.Slowed, steps.SlowedKept = own.slowed.Count(), own.mostlySlowed()
	steps.Duration, steps.HostDuration = headline.distribution(), own.distribution()
	steps.Phases = g.pool.figures(steps.SlowedKept)
	if steps.Duration == nil {
		return
	}
	course := &g.pool.each
	if basis == figures.BetweenSynchronizes {
		course = &g.pool.stretches
	}
	steps.Histogram, steps.History, steps.Tail = headline.kept().Histogram(), course.history(), course.tail(steps)
	if steps.P50ErrorPct = medianErrorPct(steps.History); steps.P50ErrorPct != nil {
		steps.Autocorrelation = new(math.Round(1e3*stats.Correlation(fromMean, betweenNeighbours)) / 1e3)
	}
}
