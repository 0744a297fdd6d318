package steps

import (
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// warmupFactor is how many times the usual duration is clearly slow.
	warmupFactor = 2
	phaseCount   = 9
	maxStretches = 256
	// mostQueued is the most steps by which a host can be ahead of its GPU, given the launch queue's depth.
	mostQueued = 1024
	// These are places in model.PhaseNames.
	dataPhase, backwardPhase, commPhase, gpuWaitPhase, checkpointPhase, otherPhase = 0, 2, 4, 5, 7, 8
)

// process accumulates one process's training steps.
type process struct {
	ID                       trace.ProcessID
	Rank, WorldSize, Restart *int32
	StartUS                  int64
	FirstNumber, LastNumber  int64
	Steps, Warmup, WarmupNS  int64
	Captured                 int64
	EvalSinceLastStep        *syncState

	// Steady is from its first steady step to its last, or nil if it has none.
	Steady *model.Interval

	// Opening holds the first steps until warm-up has been judged.
	Opening []step

	// Own has each steady step's duration, and Stretches the time per step
	// between synchronizes.
	Own, Stretches timing
	Phases         phaseSplits
	Device         onDevice
	Queue          queue
	Cells          cells
	// Readings has all its steps, and WarmupReadings some of them.
	Readings, WarmupReadings readings
	// Stretch is the latest, and StretchStarts has the first step of each but the first, up to maxStretches.
	Stretch       int32
	StretchStarts []int64
	// Epochs counts the steady steps that start one, which waited EpochDataNS for data.
	Epochs, EpochDataNS, LongestEpochNS int64
	// RunsAhead means that some steady step ended with its work still queued.
	RunsAhead bool
}

func (p *process) add(s step, pool *pool) {
	s.EvalBefore, p.EvalSinceLastStep = p.EvalSinceLastStep, nil
	p.Steps++
	if s.Stretch > p.Stretch && len(p.StretchStarts) < maxStretches {
		p.Stretch, p.StretchStarts = s.Stretch, append(p.StretchStarts, s.Number)
	}
	if p.Steps > model.OpeningSteps {
		p.addSteady(&s, pool)
		return
	}
	p.Opening = append(p.Opening, s)
	if p.Steps == model.OpeningSteps {
		p.closeOpening(pool)
	}
}

// closeOpening judges warm-up. A lone step is kept, as there is no other to show.
func (p *process) closeOpening(pool *pool) {
	p.Warmup = int64(warmupLength(p.Opening))
	for _, s := range p.Opening[:p.Warmup] {
		p.WarmupReadings.merge(s.Readings)
		p.Queue = queue{Anchored: s.Sync == synchronized}
		p.WarmupNS += max(s.timeNS()-max(s.Phases[checkpointPhase], 0), 0)
	}
	for _, s := range p.Opening[p.Warmup:] {
		p.addSteady(&s, pool)
	}
	p.Opening = nil
}

func (p *process) addSteady(s *step, pool *pool) {
	if s.Captured {
		p.Captured++
		p.Queue = queue{}
		return
	}
	slowed := slowedBySampling(s.DurationNS, s.SamplingCostNS)
	p.Own.side(slowed).Add(s.DurationNS)
	p.widen(model.Interval{FromUS: s.StartUS, ToUS: s.StartUS + (s.DurationNS+s.GPULagNS)/1000})
	pool.Phases.add(&s.times, slowed)
	p.addOnDevice(s, pool)
	p.Phases.add(&s.times, slowed)
	p.RunsAhead = p.RunsAhead || s.Sync == ranAhead
	t := p.timed(s.Number, &stretch{Steps: 1, DurationNS: s.DurationNS, Phases: s.Phases, AfterEval: s.EvalBefore != nil})
	t.StartsEpoch = s.StartsEpoch
	if s.StartsEpoch && !slices.Contains(p.StretchStarts, s.Number) {
		p.LongestEpochNS = max(p.LongestEpochNS, t.Phases[dataPhase])
		p.Epochs, p.EpochDataNS = p.Epochs+1, p.EpochDataNS+t.Phases[dataPhase]
	}
	p.Cells.add(&t)
	pool.Leads.add(&t, t.leadNS())
	pool.Waits.add(&t, t.waitNS())
	logNS := t.logNS()
	p.Own.Serial.Add(logNS)
	pool.Each.add(&t, logNS, slowed)
	if done, ok := p.Queue.add(s); ok {
		slowed = slowedBySampling(done.DurationNS, done.SamplingCostNS)
		p.Stretches.side(slowed).AddEvenly(done.DurationNS, done.Steps)
		if done.Steps > 1 {
			t = p.timed(s.Number, &done)
			logNS = t.logNS()
		}
		for range done.Steps {
			p.Stretches.Serial.Add(logNS)
		}
		pool.Stretches.add(&t, logNS, slowed)
	}
}

func (p *process) timed(last int64, s *stretch) timed {
	t := timed{Step: last, Steps: s.Steps, DurationNS: s.DurationNS / s.Steps, AfterEval: s.AfterEval, Process: p.ID, Rank: p.Rank}
	for i, ns := range &s.Phases {
		t.Phases[i] = max(ns, 0)
		if s.Steps > 1 {
			t.Phases[i] /= s.Steps
		}
	}
	return t
}

func (p *process) basis() model.Basis {
	// A job that ends far ahead of its card leaves its last steps untimed.
	if timed := p.Device.Own.count(); timed > 0 && 4*timed >= max(p.Device.Finished, p.Own.count()-mostQueued) {
		return model.OnDevice
	}
	return p.hostBasis()
}

func (p *process) hostBasis() model.Basis {
	switch {
	case !p.RunsAhead:
		return model.EachStep
	// Two regular synchronizes enclose at least a third of the steps. Fewer than
	// a quarter are strays, such as those of start-up, and are ignored.
	case 4*p.Stretches.count() >= p.Own.count():
		return model.BetweenSynchronizes
	}
	return model.HostSide
}

// phaseFigures gives each phase's median, or its mean, and its total.
func phaseFigures(phases []*stats.Durations, useMean bool) (map[string]*int64, map[string]model.Total) {
	typical, totals := map[string]*int64{}, map[string]model.Total{}
	for i, name := range model.PhaseNames {
		switch total := totalOf(phases[i]); {
		case total.Count == 0:
			typical[name] = nil
		case useMean:
			typical[name], totals[name] = &total.MeanNS, total
		default:
			typical[name], totals[name] = &total.P50NS, total
		}
	}
	return typical, totals
}

// phases have the same steps as the process's own durations keep.
func (p *process) phases() []*stats.Durations { return p.Phases.durations(p.Own.mostlySlowed()) }

func totalOf(durations *stats.Durations) model.Total {
	return model.Total{
		Distribution: ptr.Deref(durations.Distribution(), model.Distribution{}),
		Count:        durations.Count(),
		SumNS:        durations.Total,
	}
}

// headline is the durations that go with the process's basis.
func (p *process) headline() *timing {
	switch p.basis() {
	case model.OnDevice:
		return &p.Device.Own
	case model.BetweenSynchronizes:
		return &p.Stretches
	}
	return &p.Own
}

// warmupLength counts the first step and the clearly slow ones right after it.
func warmupLength(opening []step) int {
	// A report on later steps alone has none.
	if len(opening) < 2 || opening[0].Imported || opening[0].Number > 0 {
		return 0
	}
	// The steps that were still queued when the job ended say nothing of those that the GPU timed.
	later := slices.DeleteFunc(slices.Clone(opening), func(s step) bool {
		return s.Captured || opening[1].isOnDevice() && !s.isOnDevice()
	})
	later = later[len(later)/2:]
	n := 1
	for n < len(opening)-1 && !opening[n].Captured && opening[n].timeNS()/warmupFactor > usualDuration(later, &opening[n]) {
		n++
	}
	return n
}

// usualDuration is the median of the steps that are like one, or of all if none is. On the host's
// clock, those are the ones that synchronized likewise: a step that waits for its predecessors' work is not slow.
func usualDuration(steps []step, like *step) int64 {
	alike := lo.Filter(steps, func(s step, _ int) bool {
		return s.isOnDevice() == like.isOnDevice() && (s.isOnDevice() || s.Sync == like.Sync)
	})
	if len(alike) == 0 {
		alike = steps
	}
	return median.Low(lo.Map(alike, func(s step, _ int) int64 { return s.timeNS() }))
}

// syncState is how a row stood towards the GPU.
type syncState uint8

const (
	noCUDA syncState = iota
	ranAhead
	synchronized
)

func syncOf(row *trace.Step) syncState {
	switch {
	case row.Synchronized == nil:
		return noCUDA
	case *row.Synchronized:
		return synchronized
	}
	return ranAhead
}

// stretch is the steps from after one synchronize through the next.
type stretch struct {
	Steps, DurationNS, SamplingCostNS int64
	Phases                            [phaseCount]int64
	AfterEval                         bool
}

// queue follows the steps whose work the GPU may not have finished.
type queue struct {
	// Anchored means that the GPU had caught up when Pending began. Otherwise
	// the next synchronize also waits for earlier work, and times nothing.
	Anchored bool
	Pending  stretch
}

// add gives the stretch that s completes, if it does.
func (q *queue) add(s *step) (done stretch, ok bool) {
	if s.EvalBefore != nil {
		// The pending steps' work ran on, unseen, during the evaluation.
		*q = queue{Anchored: *s.EvalBefore == synchronized, Pending: stretch{AfterEval: true}}
	}
	q.Pending.Steps++
	q.Pending.DurationNS += s.DurationNS
	q.Pending.SamplingCostNS += s.SamplingCostNS
	for i, ns := range &s.Phases {
		q.Pending.Phases[i] += max(ns, 0)
	}
	if s.Sync == ranAhead {
		return stretch{}, false
	}
	done, ok = q.Pending, q.Anchored && s.Sync == synchronized
	*q = queue{Anchored: s.Sync == synchronized}
	return done, ok
}
