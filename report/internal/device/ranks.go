package device

import (
	"maps"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// A wait under leastWait of a step names no rank, and a kernel that is slower by less than leastSlower is not named.
const leastWait, leastSlower = 0.02, 1.05

// lastRank is the one that spends least time in collectives, since it waits for nobody.
func (s *Summary) lastRank(all team, d *model.Device) *model.LastRank {
	if !all.areComparable(d) {
		return nil
	}
	_, at := lo.MinIndex(lo.Map(all, func(m member, _ int) float64 { return m.perStep(m.CommNS) }))
	// versus gives its figure for a step, and the others' median.
	versus := func(total func(member) int64) (own, others int64) {
		each := lo.Map(all, func(m member, _ int) float64 { return m.perStep(total(m)) })
		return stats.Round(each[at]), stats.Round(median.Of(slices.Concat(each[:at], each[at+1:])))
	}
	extra := func(total func(member) int64) int64 {
		own, others := versus(total)
		return own - others
	}
	last := &model.LastRank{
		Rank:           *all[at].Rank,
		Host:           all[at].Host,
		WaitNS:         -extra(func(m member) int64 { return m.CommNS }),
		ExtraComputeNS: extra(func(m member) int64 { return m.ComputeNS }),
		ExtraIdleNS:    extra(func(m member) int64 { return m.idleIn("") }),
	}
	if float64(last.WaitNS) < leastWait*d.PerStep(d.SpanNS) {
		return nil
	}
	var most int64
	for _, idle := range d.Ranks[at].Idle {
		if ns := extra(func(m member) int64 { return m.idleIn(idle.Phase) }); ns > most {
			most, last.IdlePhase = ns, &idle.Phase
		}
	}
	most = 0
	for _, name := range slices.Sorted(maps.Keys(s.Kernels)) {
		k := s.Kernels[name]
		if k.Kind != trace.ComputeKernel || k.Class == trace.CommunicationClass {
			continue
		}
		own, others := versus(func(m member) int64 { return ptr.Deref(k.ByProcess[m.ProcessID], tally{}).NS })
		if own-others > most && float64(own) > leastSlower*float64(others) {
			most, last.Kernel, last.KernelNS, last.OthersKernelNS = own-others, &name, &own, &others
		}
	}
	return last
}

// areComparable is true of ranks of one launch that all take part in collectives. A pipeline's stages differ by design.
func (t team) areComparable(d *model.Device) bool {
	allTakePart := lo.EveryBy(t, func(m member) bool { return m.Rank != nil && m.CommNS != 0 })
	rank := func(m member) int32 { return *m.Rank }
	return allTakePart && len(t) > 1 && len(lo.UniqBy(t, rank)) == len(t) && !d.MostlySends()
}

func (m member) perStep(total int64) float64 { return float64(total) / float64(m.steps) }

// idleIn is of all phases, if it is given none.
func (p *process) idleIn(phase string) (ns int64) {
	for key, idle := range p.Idle {
		if phase == "" || key.Phase == phase {
			ns += idle.NS
		}
	}
	return ns
}
