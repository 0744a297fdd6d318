package compare

import (
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

// workUnits are what a step's work may be counted in, the better first.
var workUnits = []struct {
	name    string
	perStep func(*model.Report) *float64
}{
	{"token", func(r *model.Report) *float64 { return r.Throughput.TokensPerStep }},
	{"sample", func(r *model.Report) *float64 { return r.Throughput.SamplesPerStep }},
}

func workUnitOf(runs []*model.Report) (name string, perStep func(*model.Report) *float64) {
	for _, unit := range workUnits {
		if !slices.ContainsFunc(runs, func(r *model.Report) bool { return unit.perStep(r) == nil || !(*unit.perStep(r) > 0) }) {
			return unit.name, unit.perStep
		}
	}
	return "", nil
}

// WorkUnit is what all the runs count their steps' work in, or "".
func WorkUnit(runs []*model.Report) string {
	name, _ := workUnitOf(runs)
	return name
}

// ForLikeWork gives copies of runs that are not Unfit, whose step times are for as much work as a step of the first.
// unit is "" if that has changed none.
func ForLikeWork(runs []*model.Report) (scaled []*model.Report, unit string) {
	name, perStep := workUnitOf(runs)
	if name == "" || !slices.ContainsFunc(runs, func(r *model.Report) bool { return *perStep(r) != *perStep(runs[0]) }) {
		return runs, ""
	}
	for _, r := range runs {
		scale := func(ns int64) int64 { return max(stats.Round(float64(ns)**perStep(runs[0]) / *perStep(r)), 1) }
		copied, d := *r, r.Steps.Duration
		copied.Steps.Duration = &model.Distribution{
			MeanNS: scale(d.MeanNS), P50NS: scale(d.P50NS), P95NS: scale(d.P95NS), P99NS: scale(d.P99NS), MaxNS: scale(d.MaxNS),
		}
		copied.Steps.Histogram = &model.Histogram{Count: r.Steps.Histogram.Count}
		for _, ns := range r.Steps.Histogram.NS {
			copied.Steps.Histogram.NS = append(copied.Steps.Histogram.NS, scale(ns))
		}
		scaled = append(scaled, &copied)
	}
	return scaled, name
}
