package html

import (
	"fmt"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/sections"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// body is a run's page, or a node's. Its first section is the header.
type body struct {
	// Live is nil in a saved page.
	Live        *Served
	Node, Title string
	Tiles       []tile
	Sections    document.Document
}

type tile struct{ Label, Value, Detail string }

func reportBody(r *model.Report) *body {
	return &body{Title: sections.Title(r), Tiles: tiles(r), Sections: sections.WithCharts(r)}
}

func tiles(r *model.Report) (all []tile) {
	if d := r.Steps.Duration; d != nil {
		median := lo.Ternary(r.Steps.IsOnDevice(), "p50 on the GPU's clock", "p50")
		tail := lo.Ternary(r.Steps.Tail.EnoughSteps, "", ", from too few")
		steps := units.ThreeDigits(1e9/float64(max(d.MeanNS, 1))) + " a second"
		if r.Job.TotalSteps != nil {
			steps = "of " + units.Count(*r.Job.TotalSteps) + "; " + steps
		}
		all = append(all,
			tile{"Steps", units.Count(r.Steps.Count), steps},
			tile{"Step time", units.Duration(d.P50NS), median + "; p99 is " + units.Duration(d.P99NS) + tail})
	}
	if len(r.GPUs) > 0 {
		mean := func(figure func(model.GPU) *float64) string {
			return units.Or(stats.MeanOf(r.GPUs, figure), units.Percent)
		}
		all = append(all,
			tile{"GPU work", mean(func(g model.GPU) *float64 { return g.SMActivePct }), "SMs active"},
			tile{"GPU busy", mean(func(g model.GPU) *float64 { return g.BusyPct }), "any kernel running"})
	}
	if t := r.Throughput; t.TokensPerS != nil {
		all = append(all, tile{"Tokens", units.SI(*t.TokensPerS), "a second"})
	}
	if t := r.Throughput; t.MFUPct != nil {
		all = append(all, tile{"MFU", fmt.Sprintf("%.1f%%", *t.MFUPct), "of " + units.SI(*t.PeakFLOPsPerS) + " FLOP/s"})
	}
	// This is the header's own figure, but for a job of several attempts.
	ns := sections.WallNS(r.Job)
	if r.Time == nil || ns == nil {
		return all
	}
	t := tile{"Wall time", units.Duration(*ns), "on " + units.Counted(len(r.Job.Hosts), "node")}
	if len(r.Attempts) > 1 {
		t.Label, t.Value = "All attempts together", units.Duration(r.Time.WallNS)
	}
	if r.Time.GPUHours != nil {
		t.Detail = units.Hours(*r.Time.GPUHours) + " GPU-hours"
	}
	return append(all, t)
}
