// Package gpus summarises the gpu table.
package gpus

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary accumulates samples. Its zero value is empty.
type Summary struct {
	Cards  map[cardID]*card
	Phases map[string]*stats.Series
}

type cardID struct{ Host, UUID string }

// Add takes a batch.
func (s *Summary) Add(rows trace.Rows) {
	for i := range rows.GPU {
		row := &rows.GPU[i]
		stats.Entry(&s.Cards, cardID{row.Host, row.UUID}).add(row)
	}
	for i := range rows.Spans {
		s.addSpan(&rows.Spans[i])
	}
}

// Merge takes over the samples of another recorder.
func (s *Summary) Merge(other *Summary) {
	stats.MergeMaps(&s.Cards, other.Cards, (*card).merge)
	stats.MergeMaps(&s.Phases, other.Phases, (*stats.Series).Merge)
}

// Describe lists the job's cards. Their means are over the whole run if no sample lies within the steady steps.
func (s *Summary) Describe(r *model.Report, manifests []trace.Manifest) {
	for name, spans := range s.Phases {
		if phase := r.Steps.Phases[name]; phase != nil {
			sums := spans.Within(r.SteadyTimes...)
			phase.GPUUse = model.GPUUse{GPUBusyPct: sums.Mean(0), GPUSMActivePct: sums.Mean(1), GPUPowerW: sums.Mean(2)}
		}
	}
	gpus, hosts := []model.GPU{}, claimsByHost(manifests)
	for id, c := range s.Cards {
		if claims := hosts[id.Host]; !claims.disowns(id.UUID) {
			g := c.describe(r.SteadyTimes, r.Steps.Duration)
			g.Host, g.UUID = id.Host, id.UUID
			claims.describe(&g)
			gpus = append(gpus, g)
		}
	}
	firstRank := func(g model.GPU) int32 { return lo.FirstOr(g.Ranks, math.MaxInt32) }
	slices.SortFunc(gpus, func(a, b model.GPU) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(firstRank(a), firstRank(b)), cmp.Compare(a.UUID, b.UUID))
	})
	r.GPUs = gpus
}

// addSpan takes a span, which counts only if it was long enough to carry GPU figures.
func (s *Summary) addSpan(row *trace.Span) {
	if row.GPUUse == (trace.GPUUse{}) || row.Kind != trace.PhaseSpan || row.StepKind == nil || *row.StepKind != trace.Train ||
		!slices.Contains(model.PhaseNames, row.Name) {
		return
	}
	span := model.StartingAt(row.Start, row.DurationNS)
	stats.Entry(&s.Phases, row.Name).Add(span, row.GPUBusyPct, row.GPUSMActivePct, row.GPUPowerW)
}

// claims is what the recorders of one node say of the job's cards.
type claims struct {
	gpus []trace.JobGPU
	// final is true if every one of them has closed, and so listed all its cards.
	final bool
}

func claimsByHost(manifests []trace.Manifest) map[string]claims {
	hosts := map[string]claims{}
	for _, m := range manifests {
		c, known := hosts[m.Host]
		hosts[m.Host] = claims{append(c.gpus, m.GPUs...), (c.final || !known) && m.Closed && m.GPUs != nil}
	}
	return hosts
}

// disowns is true of a card that was sampled until it turned out to be another job's.
func (c claims) disowns(uuid string) bool {
	return c.final && !slices.ContainsFunc(c.gpus, func(g trace.JobGPU) bool { return g.UUID == uuid })
}

func (c claims) describe(g *model.GPU) {
	g.Ranks, g.Sources = []int32{}, map[string]string{}
	for _, claim := range c.gpus {
		if claim.UUID != g.UUID {
			continue
		}
		g.ParentUUID, g.FoundBy, g.Ranks = claim.ParentUUID, &claim.FoundBy, append(g.Ranks, claim.Ranks...)
		maps.Copy(g.Sources, claim.Sources)
		if claim.Shared != nil && (g.Shared == nil || !*g.Shared) {
			g.Shared = new(*claim.Shared && !c.areAllOurs(claim.OtherPIDs))
		}
	}
	slices.Sort(g.Ranks)
	g.Ranks = slices.Compact(g.Ranks)
}

// areAllOurs tells the run's other tasks, each with a recorder of its own, from another job.
func (c claims) areAllOurs(pids []int32) bool {
	ours := lo.FlatMap(c.gpus, func(g trace.JobGPU, _ int) []int32 { return g.PIDs })
	return len(pids) > 0 && lo.Every(ours, pids)
}
