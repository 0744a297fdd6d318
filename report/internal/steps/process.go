package steps

import (
	"math"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

const (
	// openingSteps is how many steps warm-up is judged from.
	openingSteps = 64
	// warmupFactor is how many times the usual duration is clearly slow.
	warmupFactor = 2
	phaseCount   = 9
	// These are places in figures.PhaseNames.
	commPhase, gpuWaitPhase, checkpointPhase = 4, 5, 7
)

// process accumulates one process's training steps.
type process struct {
	id                       processID
	rank, worldSize, restart *int32
	startUS                  int64
	lastNumber               int64
	steps, warmup, warmupNS  int64
	evalSinceLastStep        *syncState

	// opening holds the first steps until warm-up has been judged.
	opening []step

	// own has each steady step's duration, and stretches the time per step
	// between synchronizes.
	own, stretches split
	phases         [phaseCount]stats.Durations
	queue          queue
	cells          stats.Buckets[cell, *cell]
	// These follow the logarithms of own and stretches.
	ownSerial, stretchSerial stats.Serial
	// runsAhead means that some steady step ended with its work still queued.
	runsAhead bool
}

func (p *process) evaluated(sync syncState) { p.evalSinceLastStep = &sync }

func (p *process) add(s step, pool *pool) {
	s.evalBefore, p.evalSinceLastStep = p.evalSinceLastStep, nil
	p.steps++
	if p.steps > openingSteps {
		p.addSteady(&s, pool)
		return
	}
	p.opening = append(p.opening, s)
	if p.steps == openingSteps {
		p.closeOpening(pool)
	}
}

// closeOpening judges warm-up. A lone step is kept, as there is no other to show.
func (p *process) closeOpening(pool *pool) {
	p.warmup = int64(warmupLength(p.opening))
	for _, s := range p.opening[:p.warmup] {
		p.queue = queue{anchored: s.sync == synchronized}
		p.warmupNS += s.durationNS - max(s.phases[checkpointPhase], 0)
	}
	for _, s := range p.opening[p.warmup:] {
		p.addSteady(&s, pool)
	}
	p.opening = nil
}

func (p *process) addSteady(s *step, pool *pool) {
	slowed := slowedBySampling(s.durationNS, s.samplingCostNS)
	p.own.side(slowed).Add(s.durationNS)
	pool.add(s, slowed)
	for i, ns := range s.phases {
		p.phases[i].Add(ns)
	}
	p.runsAhead = p.runsAhead || s.sync == ranAhead
	t := p.timed(s.number, &stretch{steps: 1, durationNS: s.durationNS, phases: s.phases, afterEval: s.evalBefore != nil})
	p.cells.At(s.number, maxCells).Merge(&cell{1, float64(t.durationNS), float64(t.ownNS())})
	logNS := math.Log(float64(max(t.durationNS, 1)))
	p.ownSerial.Add(logNS)
	pool.each.add(&t, logNS, slowed)
	if done, ok := p.queue.add(s); ok {
		slowed = slowedBySampling(done.durationNS, done.samplingCostNS)
		p.stretches.side(slowed).AddEvenly(done.durationNS, done.steps)
		if done.steps > 1 {
			t = p.timed(s.number, &done)
			logNS = math.Log(float64(max(t.durationNS, 1)))
		}
		for range done.steps {
			p.stretchSerial.Add(logNS)
		}
		pool.stretches.add(&t, logNS, slowed)
	}
}

func (p *process) timed(last int64, s *stretch) timed {
	t := timed{step: last, steps: s.steps, durationNS: s.durationNS / s.steps, afterEval: s.afterEval, process: p.id, rank: p.rank}
	for i, ns := range &s.phases {
		if t.phases[i] = max(ns, 0); s.steps > 1 {
			t.phases[i] /= s.steps
		}
	}
	return t
}

func (p *process) basis() figures.Basis {
	switch {
	case !p.runsAhead:
		return figures.EachStep
	// Two regular synchronizes enclose at least a third of the steps. Fewer than
	// a quarter are strays, such as those of start-up, and speak for nothing.
	case 4*p.stretches.count() >= p.own.count():
		return figures.BetweenSynchronizes
	}
	return figures.HostSide
}

func (p *process) typicalPhases() map[string]*int64 {
	typical := map[string]*int64{}
	for i, name := range figures.PhaseNames {
		switch d := p.phases[i].Distribution(); {
		case d == nil:
			typical[name] = nil
		case p.runsAhead:
			typical[name] = &d.MeanNS
		default:
			typical[name] = &d.P50NS
		}
	}
	return typical
}

func (p *process) totals() map[string]figures.Total {
	totals := map[string]figures.Total{}
	for i, name := range figures.PhaseNames {
		if d := p.phases[i].Distribution(); d != nil {
			totals[name] = figures.Total{Distribution: *d, Count: p.phases[i].Count(), SumNS: p.phases[i].Sum()}
		}
	}
	return totals
}

// headline is the durations that go with the process's basis.
func (p *process) headline() *split {
	if p.basis() == figures.BetweenSynchronizes {
		return &p.stretches
	}
	return &p.own
}

func (p *process) serial() *stats.Serial {
	if p.basis() == figures.BetweenSynchronizes {
		return &p.stretchSerial
	}
	return &p.ownSerial
}

// warmupLength counts the first step and the clearly slow ones right after it.
func warmupLength(opening []step) int {
	if len(opening) < 2 {
		return 0
	}
	later := opening[len(opening)/2:]
	n := 1
	for n < len(opening)-1 && opening[n].durationNS/warmupFactor > usualDuration(later, opening[n].sync) {
		n++
	}
	return n
}

// usualDuration is the median of the steps that synchronized likewise, or of
// all if none did: a step that waits for its predecessors' work is not slow.
func usualDuration(steps []step, sync syncState) int64 {
	var alike, all []int64
	for _, s := range steps {
		all = append(all, s.durationNS)
		if s.sync == sync {
			alike = append(alike, s.durationNS)
		}
	}
	if len(alike) == 0 {
		alike = all
	}
	slices.Sort(alike)
	return alike[(len(alike)-1)/2]
}
