package steps

import (
	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

// slowedBySampling says whether a sampling window took over 2% of a duration.
func slowedBySampling(durationNS, costNS int64) bool { return costNS > durationNS/50 }

// split keeps apart the durations that sampling slowed, because whether to
// leave them out is known only at the end.
type split struct {
	Clean, Slowed stats.Durations
}

func (s *split) side(slowed bool) *stats.Durations {
	if slowed {
		return &s.Slowed
	}
	return &s.Clean
}

func (s *split) merge(other *split) {
	s.Clean.Merge(&other.Clean)
	s.Slowed.Merge(&other.Slowed)
}

func (s *split) count() int64 { return s.Clean.Count() + s.Slowed.Count() }

func (s *split) mostlySlowed() bool { return s.Slowed.Count() > s.Clean.Count() }

func (s *split) durations(keepSlowed bool) *stats.Durations {
	if !keepSlowed {
		return &s.Clean
	}
	var all stats.Durations
	all.Merge(&s.Clean)
	all.Merge(&s.Slowed)
	return &all
}

func (s *split) kept() *stats.Durations { return s.durations(s.mostlySlowed()) }

// timing is the durations of one process's steady steps, timed in one way.
type timing struct {
	split
	// Serial follows their logarithms.
	Serial stats.Serial
}

// pool has what is kept of steady steps for all processes together.
type pool struct {
	Phases, DevicePhases phaseSplits
	// Each follows the steps one by one, Stretches from synchronize to synchronize, and Device on the GPU's clock.
	Each, Stretches, Device course
	// These have the steps with the most time before the ranks meet, and with the most in which they may.
	Leads, Waits slowest
}

func (p *pool) merge(other *pool) {
	p.Phases.merge(&other.Phases)
	p.DevicePhases.merge(&other.DevicePhases)
	p.Each.merge(&other.Each)
	p.Stretches.merge(&other.Stretches)
	p.Device.merge(&other.Device)
	p.Leads.merge(other.Leads)
	p.Waits.merge(other.Waits)
}

// batches is evaluation on one clock.
type batches struct {
	Durations stats.Durations
	Phases    phaseSplits
}

func (b *batches) add(t *times) {
	b.Durations.Add(t.DurationNS)
	b.Phases.add(t, false)
}

func (b *batches) merge(other *batches) {
	b.Durations.Merge(&other.Durations)
	b.Phases.merge(&other.Phases)
}

// phaseSplits has one for each phase.
type phaseSplits [phaseCount]split

func (p *phaseSplits) add(t *times, slowed bool) {
	for i, ns := range &t.Phases {
		p[i].side(slowed).Add(ns)
	}
}

func (p *phaseSplits) merge(other *phaseSplits) {
	for i := range other {
		p[i].merge(&other[i])
	}
}

func (p *phaseSplits) durations(keepSlowed bool) []*stats.Durations {
	return lo.Times(phaseCount, func(i int) *stats.Durations { return p[i].durations(keepSlowed) })
}

// figures has a key for every phase.
func (p *phaseSplits) figures(keepSlowed bool) map[string]*model.Phase {
	phases, kept := map[string]*model.Phase{}, p.durations(keepSlowed)
	total := lo.SumBy(kept, func(d *stats.Durations) float64 { return d.Total })
	for i, name := range model.PhaseNames {
		phases[name] = nil
		if d := kept[i].Distribution(); d != nil {
			share := 100 * kept[i].Total / max(total, 1)
			phases[name] = &model.Phase{Distribution: *d, SharePct: share, Histogram: kept[i].Histogram()}
		}
	}
	return phases
}

// deviceFigures is figures, or nil if no step was sampled.
func (p *phaseSplits) deviceFigures(keepSlowed bool) map[string]*model.Phase {
	if phases := p.figures(keepSlowed); phases["other"] != nil {
		return phases
	}
	return nil
}
