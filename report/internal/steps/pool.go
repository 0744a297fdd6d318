package steps

import (
	"slices"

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

func (s *split) distribution() *model.Distribution { return s.kept().Distribution() }

// pool has what is kept of steady steps for all processes together.
type pool struct {
	Phases, DevicePhases phaseSplits
	// Each follows the steps one by one, Stretches from synchronize to synchronize, and Device on the GPU's clock.
	Each, Stretches, Device course
	// These have the steps with the most time before the ranks meet, and with the most in which they may.
	Leads, Waits slowest
}

func (p *pool) merge(other *pool) {
	p.Phases.merge(other.Phases)
	p.DevicePhases.merge(other.DevicePhases)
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
	if slices.Max(t.Phases[:]) >= 0 {
		b.Phases.add(t, false)
	}
}

func (b *batches) merge(other *batches) {
	b.Durations.Merge(&other.Durations)
	b.Phases.merge(other.Phases)
}

// phaseSplits has one for each phase, or is nil until the first step.
type phaseSplits []split

func (p *phaseSplits) add(t *times, slowed bool) {
	if *p == nil {
		*p = make([]split, phaseCount)
	}
	for i, ns := range &t.Phases {
		(*p)[i].side(slowed).Add(ns)
	}
}

func (p *phaseSplits) merge(other phaseSplits) {
	if *p == nil && other != nil {
		*p = make([]split, len(other))
	}
	for i := range other {
		(*p)[i].merge(&other[i])
	}
}

// figures has a key for every phase.
func (p phaseSplits) figures(keepSlowed bool) map[string]*model.Phase {
	phases := map[string]*model.Phase{}
	for _, name := range model.PhaseNames {
		phases[name] = nil
	}
	var kept []*stats.Durations
	var total float64
	for i := range p {
		kept = append(kept, p[i].durations(keepSlowed))
		total += kept[i].Sum()
	}
	for i, durations := range kept {
		if d := durations.Distribution(); d != nil {
			phases[model.PhaseNames[i]] = &model.Phase{
				Distribution: *d,
				SharePct:     100 * durations.Sum() / max(total, 1),
				Histogram:    durations.Histogram(),
			}
		}
	}
	return phases
}

// deviceFigures is figures, or nil if no step was sampled.
func (p phaseSplits) deviceFigures(keepSlowed bool) map[string]*model.Phase {
	if phases := p.figures(keepSlowed); phases["other"] != nil {
		return phases
	}
	return nil
}
