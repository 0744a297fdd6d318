package steps

import (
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
	// phases is nil until the first step.
	Phases []split
	// each follows the steps one by one, and stretches from synchronize to synchronize.
	Each, Stretches course
	// These have the steps with the most time before the ranks meet, and with the most in which they may.
	Leads, Waits slowest
}

func (p *pool) add(s *step, slowed bool) {
	if p.Phases == nil {
		p.Phases = make([]split, len(s.Phases))
	}
	for i, ns := range s.Phases {
		if ns >= 0 {
			p.Phases[i].side(slowed).Add(ns)
		}
	}
}

func (p *pool) merge(other *pool) {
	if other.Phases == nil {
		return
	}
	if p.Phases == nil {
		p.Phases = make([]split, len(other.Phases))
	}
	p.Each.merge(&other.Each)
	p.Stretches.merge(&other.Stretches)
	p.Leads.merge(other.Leads)
	p.Waits.merge(other.Waits)
	for i := range other.Phases {
		p.Phases[i].merge(&other.Phases[i])
	}
}

func (p *pool) clone() *pool {
	c := &pool{}
	c.merge(p)
	return c
}

func (p *pool) figures(keepSlowed bool) map[string]*model.Phase {
	phases := map[string]*model.Phase{}
	for _, name := range model.PhaseNames {
		phases[name] = nil
	}
	var kept []*stats.Durations
	var total float64
	for i := range p.Phases {
		kept = append(kept, p.Phases[i].durations(keepSlowed))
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
