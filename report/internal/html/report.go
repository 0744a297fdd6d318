package html

import (
	"fmt"
	"html/template"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/figures"
	"github.com/gpuprof/gpuprof/report/internal/text"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const maxRanges, maxCardRows = 24, 16

// report is what report.html shows.
type report struct {
	*figures.Report
	// Live is nil in a saved page.
	Live    *live
	Title   string
	Account []string
	Tiles   []tile
	Uses    []use

	StepsTitle                       string
	StepRows, CallRows               table
	StepNotes, CardNotes, HostNotes  []string
	Course, Spread, OwnMap, StepsMap *figure
	Ranges                           []figures.Span

	Nodes      []node
	Cards      []figures.GPU
	CardCharts []*figure
	Gaps, Cost []string
}

type tile struct{ Label, Value, Detail string }

type use struct {
	Name, Class string
	figures.Use
	Hours string
}

// node is a row of the map of cards.
type node struct {
	Host  string
	Cards []figures.GPU
}

type table struct {
	Head []string
	Rows []row
	// Scale describes the axis that the strips share.
	Scale string
}

type row struct {
	Cells []string
	Class string
	Strip template.HTML
}

// figure is a chart with what explains it.
type figure struct {
	Title, Note string
	SVG         template.HTML
	Legend      []key
}

type key struct{ Class, Label string }

func newReport(r *figures.Report) *report {
	v := &report{
		Report: r, Title: text.Title(r), Tiles: tiles(r), Uses: uses(r.Time), Nodes: nodes(r.GPUs), CardNotes: text.CardNotes(r), HostNotes: text.HostNotes(r),
		Course: course(&r.Steps), Spread: spread(&r.Steps), CardCharts: cardCharts(r, r.GPUs), CallRows: callTable(r.Calls),
		Ranges: r.Spans[:min(len(r.Spans), maxRanges)],
	}
	v.Account = text.Account(r)
	var rows [][]string
	v.StepsTitle, rows, v.StepNotes = text.StepsParts(r)
	v.StepRows = stepTable(&r.Steps, rows)
	v.Gaps, v.Cost = text.Caveats(r)
	v.OwnMap = heatMap(r.Ranks, "Time in a step less waits for the GPU and for other ranks", func(c figures.Cell) float32 { return c.OwnNS })
	v.StepsMap = heatMap(r.Ranks, "Step time", func(c figures.Cell) float32 { return c.StepNS })
	if len(r.GPUs) <= maxCardRows {
		v.Cards = r.GPUs
	}
	return v
}

func tiles(r *figures.Report) (all []tile) {
	if d := r.Steps.Duration; d != nil {
		steps, tail := "", ""
		if r.Job.TotalSteps != nil {
			steps = "of " + units.Count(*r.Job.TotalSteps) + "; "
		}
		if !r.Steps.Tail.EnoughSteps {
			tail = ", from too few"
		}
		all = append(all,
			tile{"Steps", units.Count(r.Steps.Count), fmt.Sprintf("%s%s a second", steps, units.ThreeDigits(1e9/float64(max(d.MeanNS, 1))))},
			tile{"Step time", units.Duration(d.P50NS), "p50; p99 is " + units.Duration(d.P99NS) + tail})
	}
	if len(r.GPUs) > 0 {
		mean := func(figure func(figures.GPU) *float64) string {
			return units.Or(figures.Mean(r.GPUs, figure), units.Percent)
		}
		all = append(all,
			tile{"GPU work", mean(func(g figures.GPU) *float64 { return g.SMActivePct }), "SMs active"},
			tile{"GPU busy", mean(func(g figures.GPU) *float64 { return g.BusyPct }), "any kernel running"})
	}
	if t := r.Throughput; t.TokensPerS != nil {
		all = append(all, tile{"Tokens", units.SI(*t.TokensPerS), "a second"})
	}
	if t := r.Throughput; t.MFUPct != nil {
		all = append(all, tile{"MFU", fmt.Sprintf("%.1f%%", *t.MFUPct), "of " + units.SI(*t.PeakFLOPsPerS) + " FLOP/s"})
	}
	if t := r.Time; t != nil {
		all = append(all, tile{"Wall time", units.Duration(t.WallNS), units.Or(t.GPUHours, units.Hours) + " GPU-hours"})
		if t.GPUHours == nil {
			all[len(all)-1].Detail = "on " + units.Counted(len(r.Job.Hosts), "node")
		}
	}
	return all
}

func uses(t *figures.Time) (all []use) {
	for _, name := range figures.Uses {
		if t != nil && len(t.Uses) > 1 && t.Uses[name].SharePct >= 0.05 {
			all = append(all, use{text.UseNames[name], name, t.Uses[name], units.Or(t.Uses[name].GPUHours, units.Hours)})
		}
	}
	return all
}

func nodes(cards []figures.GPU) (all []node) {
	for _, g := range cards {
		if len(all) == 0 || all[len(all)-1].Host != g.Host {
			all = append(all, node{Host: g.Host})
		}
		all[len(all)-1].Cards = append(all[len(all)-1].Cards, g)
	}
	return all
}

func stepTable(s *figures.Steps, rows [][]string) table {
	if rows == nil {
		return table{}
	}
	phases := s.Phases
	if s.Duration == nil {
		phases = s.Eval.Phases
	}
	t := table{Head: rows[0]}
	var histograms []*figures.Histogram
	for i, cells := range rows[1:] {
		name, histogram := strings.TrimSpace(cells[0]), (*figures.Histogram)(nil)
		r := row{Cells: append([]string{name}, cells[1:]...)}
		if phase := phases[name]; phase != nil {
			r.Class, histogram = name, phase.Histogram
		} else if i == 0 {
			histogram = s.Histogram
		}
		t.Rows, histograms = append(t.Rows, r), append(histograms, histogram)
	}
	return withStrips(t, histograms)
}

func callTable(calls []figures.Call) table {
	t := table{Head: []string{"", "count", "95% interval", "p50", "p99", "total", "bytes"}}
	var histograms []*figures.Histogram
	for _, c := range calls {
		t.Rows = append(t.Rows, row{Cells: append([]string{c.API}, text.CallRow(c)[1:len(t.Head)]...)})
		histograms = append(histograms, c.Histogram)
	}
	return withStrips(t, histograms)
}

func cardLabel(g figures.GPU) string {
	if len(g.Ranks) == 1 {
		return fmt.Sprint("rank ", g.Ranks[0])
	}
	return g.UUID[:min(len(g.UUID), len("GPU-12345678"))]
}
