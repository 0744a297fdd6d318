package device

import (
	"maps"
	"slices"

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
	at := 0
	for i, m := range all {
		if m.perStep(m.CommNS) < all[at].perStep(all[at].CommNS) {
			at = i
		}
	}
	// versus gives its figure for a step, and the others' median.
	versus := func(total func(member) int64) (own, others int64) {
		var rest []float64
		for _, m := range slices.Concat(all[:at], all[at+1:]) {
			rest = append(rest, m.perStep(total(m)))
		}
		return stats.Round(all[at].perStep(total(all[at]))), stats.Round(median.Of(rest))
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
	ranks := map[int32]bool{}
	for _, m := range t {
		if m.Rank == nil || ranks[*m.Rank] || m.CommNS == 0 {
			return false
		}
		ranks[*m.Rank] = true
	}
	return len(t) > 1 && !d.MostlySends()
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
