// Package gpus summarises the gpu table.
package gpus

import (
	"cmp"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/series"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary accumulates samples. Its zero value is empty.
type Summary struct {
	Cards  map[cardID]*card
	Phases map[string]*series.Series
}

type cardID struct{ Host, UUID string }

// Add takes a batch.
func (s *Summary) Add(rows trace.Rows) {
	for i := range rows.GPU {
		s.addSample(&rows.GPU[i])
	}
	for i := range rows.Spans {
		s.addSpan(&rows.Spans[i])
	}
}

// addSample takes a sample, in any order.
func (s *Summary) addSample(row *trace.GPU) {
	id := cardID{row.Host, row.UUID}
	if s.Cards[id] == nil {
		if s.Cards == nil {
			s.Cards = map[cardID]*card{}
		}
		s.Cards[id] = &card{}
	}
	s.Cards[id].add(row)
}

// Merge takes over the samples of another recorder.
func (s *Summary) Merge(other *Summary) {
	stats.MergeMaps(&s.Cards, other.Cards, (*card).merge)
	stats.MergeMaps(&s.Phases, other.Phases, (*series.Series).Merge)
}

// Describe lists the job's cards. Their means are over the whole run if no sample lies within the steady steps.
func (s *Summary) Describe(r *model.Report, manifests []trace.Manifest) {
	steady := r.SteadyTimes
	s.describePhases(r.Steps.Phases, steady)
	gpus, hosts := []model.GPU{}, claimsByHost(manifests)
	for id, c := range s.Cards {
		if claims := hosts[id.Host]; !claims.disowns(id.UUID) {
			g := c.describe(steady, r.Steps.Duration)
			g.Host, g.UUID = id.Host, id.UUID
			claims.describe(&g)
			gpus = append(gpus, g)
		}
	}
	firstRank := func(g model.GPU) int64 {
		if len(g.Ranks) == 0 {
			return 1 << 32
		}
		return int64(g.Ranks[0])
	}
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
	if s.Phases[row.Name] == nil {
		if s.Phases == nil {
			s.Phases = map[string]*series.Series{}
		}
		s.Phases[row.Name] = &series.Series{}
	}
	s.Phases[row.Name].Add(series.After(row.Start, row.DurationNS), row.GPUBusyPct, row.GPUSMActivePct, row.GPUPowerW)
}

// describePhases adds to each phase what the cards did in it.
func (s *Summary) describePhases(phases map[string]*model.Phase, steady []model.Interval) {
	for name, spans := range s.Phases {
		if phase := phases[name]; phase != nil {
			sums := spans.Within(steady...)
			phase.GPUUse = model.GPUUse{GPUBusyPct: sums.Mean(0), GPUSMActivePct: sums.Mean(1), GPUPowerW: sums.Mean(2)}
		}
	}
}
