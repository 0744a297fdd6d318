package html

import (
	"cmp"
	"encoding/json"
	"fmt"
	"html/template"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/explore"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/sections"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// charted are the sections that come first, in this order. report.html adds the charts.
var charted = []string{"job", "findings", "hang", "steps", "each-rank", "code", "device", "operators", "gpus", "calls"}

// report is what report.html shows.
type report struct {
	*model.Report
	// Live is nil in a saved page.
	Live     *Served
	Title    string
	Sections document.Document
	Tiles    []tile
	Uses     []use
	Nodes    []node
	Flames   []flame

	Course, Spread, OwnMap, StepsMap *figure
	CardCharts, MetricCharts         []*figure
}

type tile struct{ Label, Value, Detail string }

type use struct {
	Name, Class string
	model.Use
	Hours string
}

// figure is a chart with what explains it.
type figure struct {
	Title, Note string
	SVG         template.HTML
	Legend      []key
}

type key struct{ Class, Label string }

func newReport(r *model.Report) *report {
	all := sections.Of(r, sections.Page)
	// An index of -1 becomes the greatest.
	place := func(s *document.Section) uint { return uint(slices.Index(charted, s.ID)) }
	slices.SortStableFunc(all, func(a, b *document.Section) int { return cmp.Compare(place(a), place(b)) })
	return &report{
		Report:       r,
		Title:        sections.Title(r),
		Sections:     all,
		Tiles:        tiles(r),
		Uses:         uses(r.Time),
		Nodes:        nodes(r.GPUs, r.Findings),
		Flames:       flames(r),
		Course:       course(r),
		Spread:       spread(&r.Steps),
		OwnMap:       ownMap(r),
		StepsMap:     stepsMap(r),
		CardCharts:   cardCharts(r, r.GPUs),
		MetricCharts: metricCharts(r.Metrics),
	}
}

func tiles(r *model.Report) (all []tile) {
	if d := r.Steps.Duration; d != nil {
		steps, tail, median := "", "", "p50"
		if r.Steps.IsOnDevice() {
			median = "p50 on the GPU's clock"
		}
		if r.Job.TotalSteps != nil {
			steps = "of " + units.Count(*r.Job.TotalSteps) + "; "
		}
		if !r.Steps.Tail.EnoughSteps {
			tail = ", from too few"
		}
		all = append(
			all,
			tile{
				"Steps",
				units.Count(r.Steps.Count),
				fmt.Sprintf("%s%s a second", steps, units.ThreeDigits(1e9/float64(max(d.MeanNS, 1)))),
			},
			tile{"Step time", units.Duration(d.P50NS), median + "; p99 is " + units.Duration(d.P99NS) + tail},
		)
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
	if wall := wallTile(r); wall != nil {
		all = append(all, *wall)
	}
	return all
}

// wallTile has the header's own figure, but for a job of several attempts.
func wallTile(r *model.Report) *tile {
	ns := sections.WallNS(r.Job)
	if r.Time == nil || ns == nil {
		return nil
	}
	t := &tile{"Wall time", units.Duration(*ns), "on " + units.Counted(len(r.Job.Hosts), "node")}
	if len(r.Attempts) > 1 {
		t.Label, t.Value = "All attempts together", units.Duration(r.Time.WallNS)
	}
	if r.Time.GPUHours != nil {
		t.Detail = units.Hours(*r.Time.GPUHours) + " GPU-hours"
	}
	return t
}

// Overview is what the script draws before the reader zooms in.
func (r *report) Overview() (string, error) {
	text, err := json.Marshal(map[string]any{
		"steps": explore.Overview(r.Report), "phases": model.PhaseNames, "captured": explore.Captured(r.Report),
		"runsAhead": *r.Steps.Basis != model.EachStep, "isRunning": !r.Complete && len(r.Damaged) == 0,
		"launches": append([]*explore.Launch{}, explore.Launches(r.Report)...), "run": r.RunID,
	})
	return string(text), err
}

func uses(t *model.Time) (all []use) {
	for _, name := range model.Uses {
		if t != nil && len(t.Uses) > 1 && t.Uses[name].SharePct >= 0.05 {
			all = append(all, use{sections.UseNames[name], name, t.Uses[name], units.Or(t.Uses[name].GPUHours, units.Hours)})
		}
	}
	return all
}
