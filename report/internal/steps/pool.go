package steps

import (
	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

// slowedBySampling says whether a sampling window took over 2% of a duration.
func slowedBySampling(durationNS, costNS int64) bool { return costNS > durationNS/50 }

// split keeps apart the durations that sampling slowed, because whether to
// leave them out is known only at the end.
type split struct {
	clean, slowed stats.Durations
}

func (s *split) side(slowed bool) *stats.Durations {
	if slowed {
		return &s.slowed
	}
	return &s.clean
}

func (s *split) merge(other *split) {
	s.clean.Merge(&other.clean)
	s.slowed.Merge(&other.slowed)
}

func (s *split) count() int64 { return s.clean.Count() + s.slowed.Count() }

func (s *split) mostlySlowed() bool { return s.slowed.Count() > s.clean.Count() }

func (s *split) durations(keepSlowed bool) *stats.Durations {
	if !keepSlowed {
		return &s.clean
	}
	var all stats.Durations
	all.Merge(&s.clean)
	all.Merge(&s.slowed)
	return &all
}

func (s *split) kept() *stats.Durations { return s.durations(s.mostlySlowed()) }

func (s *split) distribution() *figures.Distribution { return s.kept().Distribution() }

// pool has what is kept of steady steps for all processes together.
type pool struct {
	// phases is nil until the first step.
	phases       []split
	fromUS, toUS int64
	// each follows the steps one by one, and stretches from synchronize to synchronize.
	each, stretches course
}

func (p *pool) add(s *step, slowed bool) {
	endUS := s.startUS + s.durationNS/1000
	if p.phases == nil {
		p.phases, p.fromUS, p.toUS = make([]split, len(s.phases)), s.startUS, endUS
	}
	p.fromUS, p.toUS = min(p.fromUS, s.startUS), max(p.toUS, endUS)
	for i, ns := range s.phases {
		if ns >= 0 {
			p.phases[i].side(slowed).Add(ns)
		}
	}
}

func (p *pool) merge(other *pool) {
	if other.phases == nil {
		return
	}
	if p.phases == nil {
		p.phases, p.fromUS, p.toUS = make([]split, len(other.phases)), other.fromUS, other.toUS
	}
	p.fromUS, p.toUS = min(p.fromUS, other.fromUS), max(p.toUS, other.toUS)
	p.each.merge(&other.each)
	p.stretches.merge(&other.stretches)
	for i := range other.phases {
		p.phases[i].merge(&other.phases[i])
	}
}

func (p *pool) clone() *pool {
	c := &pool{}
	c.merge(p)
	return c
}

func (p *pool) figures(keepSlowed bool) map[string]*figures.Phase {
	phases := map[string]*figures.Phase{}
	for _, name := range figures.PhaseNames {
		phases[name] = nil
	}
	var kept []*stats.Durations
	var total float64
	for i := range p.phases {
		kept = append(kept, p.phases[i].durations(keepSlowed))
		total += kept[i].Sum()
	}
	for i, durations := range kept {
		if d := durations.Distribution(); d != nil {
			phases[figures.PhaseNames[i]] = &figures.Phase{Distribution: *d, SharePct: 100 * durations.Sum() / max(total, 1), Histogram: durations.Histogram()}
		}
	}
	return phases
}
