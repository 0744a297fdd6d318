// Package gpus summarises the gpu table.
package gpus

import (
	"cmp"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/series"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Summary accumulates samples. Its zero value is empty.
type Summary struct {
	cards  map[cardID]*card
	phases map[string]*series.Series
}

type cardID struct{ host, uuid string }

// Add takes a sample, in any order.
func (s *Summary) Add(row *trace.GPU) {
	id := cardID{row.Host, row.UUID}
	if s.cards[id] == nil {
		if s.cards == nil {
			s.cards = map[cardID]*card{}
		}
		s.cards[id] = &card{}
	}
	s.cards[id].add(row)
}

// Merge takes over the samples of another recorder.
func (s *Summary) Merge(other *Summary) {
	stats.MergeMaps(&s.cards, other.cards, (*card).merge)
	stats.MergeMaps(&s.phases, other.phases, (*series.Series).Merge)
}

// Figures describes each of the job's cards. Its means are over the whole run if
// no sample lies within steady. step is nil if there were no steps.
func (s *Summary) Figures(manifests []trace.Manifest, steady series.Span, step *figures.Distribution) []figures.GPU {
	gpus, hosts := []figures.GPU{}, claimsByHost(manifests)
	for id, c := range s.cards {
		if claims := hosts[id.host]; !claims.disowns(id.uuid) {
			g := c.describe(steady, step)
			g.Host, g.UUID = id.host, id.uuid
			claims.describe(&g)
			gpus = append(gpus, g)
		}
	}
	firstRank := func(g figures.GPU) int64 {
		if len(g.Ranks) == 0 {
			return 1 << 32
		}
		return int64(g.Ranks[0])
	}
	slices.SortFunc(gpus, func(a, b figures.GPU) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(firstRank(a), firstRank(b)), cmp.Compare(a.UUID, b.UUID))
	})
	return gpus
}

// AddSpan takes a span, which counts only if it was long enough to carry GPU figures.
func (s *Summary) AddSpan(row *trace.Span) {
	if row.GPUUse == (trace.GPUUse{}) || row.Kind != trace.PhaseSpan || row.StepKind == nil || *row.StepKind != trace.Train || !slices.Contains(figures.PhaseNames, row.Name) {
		return
	}
	if s.phases[row.Name] == nil {
		if s.phases == nil {
			s.phases = map[string]*series.Series{}
		}
		s.phases[row.Name] = &series.Series{}
	}
	s.phases[row.Name].Add(series.After(row.Start, row.DurationNS), row.GPUBusyPct, row.GPUSMActivePct, row.GPUPowerW)
}

// DescribePhases adds to each phase what the cards did in it.
func (s *Summary) DescribePhases(phases map[string]*figures.Phase, steady series.Span) {
	for name, spans := range s.phases {
		if phase := phases[name]; phase != nil {
			sums := spans.Within(steady)
			phase.GPUUse = figures.GPUUse{GPUBusyPct: sums.Mean(0), GPUSMActivePct: sums.Mean(1), GPUPowerW: sums.Mean(2)}
		}
	}
}
