package html

import (
	"cmp"
	"fmt"
	"html/template"
	"math"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/chart"
	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	// A stall is cut off at this many usual steps, so that it does not flatten the rest.
	tallest                 = 4
	spreadBins, stripBins   = 48, 96
	maxMapRows, mapShades   = 128, 10
	leastMapRow, mostMapRow = 3, 22
)

var wide, half = chart.Size{Width: 1080, Height: 260}, chart.Size{Width: 520, Height: 200}

func duration(ns float64) string { return units.Duration(stats.Round(ns)) }

func stepAxis(first, last int64) chart.Axis {
	return chart.Axis{
		Min:    float64(first),
		Max:    float64(last) + 1,
		Steps:  []float64{1},
		Format: func(n float64) string { return units.Count(stats.Round(n)) },
	}
}

func stepsNamed(first, last int64) string {
	if first == last {
		return "step " + units.Count(first)
	}
	return "steps " + units.Count(first) + " to " + units.Count(last)
}

// course stacks the phases of each period.
func course(s *model.Steps) *figure {
	if len(s.History) == 0 {
		return nil
	}
	f, means := &figure{Title: "Step time over the run", Note: "By step number; means over ranks."}, []float64{}
	stack := make([]chart.Level, len(s.History))
	for i, p := range s.History {
		means, stack[i] = append(means, p.MeanNS), chart.Level{From: float64(p.FirstStep), To: float64(p.LastStep) + 1}
		// A stretch between synchronizes is known by its last step.
		if i > 0 && *s.Basis == model.BetweenSynchronizes {
			stack[i].From = stack[i-1].To
		}
	}
	y := chart.Axis{Max: min(slices.Max(means), tallest*stats.Median(means)), Format: duration}.Rounded()
	if slices.Max(means) > y.Max {
		f.Note += " The tallest bars are cut off; point at one for its figures."
	}
	plot := chart.New(f.Title, wide, stepAxis(s.History[0].FirstStep, s.History[len(s.History)-1].LastStep), y)
	tips := make([]string, len(stack))
	for phase, name := range model.PhaseNames {
		if s.Phases[name] == nil {
			continue
		}
		for i, p := range s.History {
			stack[i].Low, stack[i].High = stack[i].High, stack[i].High+p.PhasesNS[phase]
			tips[i] += "\n" + name + " " + duration(p.PhasesNS[phase])
		}
		plot.Bars(name, stack...)
		f.Legend = append(f.Legend, key{name, name})
	}
	for i, p := range s.History {
		plot.Tip(chart.Level{From: stack[i].From, To: stack[i].To, High: y.Max},
			fmt.Sprintf("%s: %s, slowest %s%s", stepsNamed(p.FirstStep, p.LastStep), duration(p.MeanNS), duration(p.MaxNS), tips[i]))
	}
	f.SVG = plot.SVG()
	return f
}

// binned counts a histogram into n bins, by where from 0 to 1 each duration lies.
func binned(h *model.Histogram, n int, place func(ns float64) float64) []float64 {
	bins := make([]float64, n)
	for i, ns := range h.NS {
		bins[int(min(max(place(float64(ns)), 0)*float64(n), float64(n-1)))] += float64(h.Count[i])
	}
	return bins
}

func spread(s *model.Steps) *figure {
	if s.Histogram == nil || len(s.Histogram.NS) == 0 {
		return nil
	}
	d := s.Duration
	low, high := 0.97*float64(s.Histogram.NS[0]), 1.03*float64(min(d.MaxNS, 2*d.P99NS))+1
	// A bin narrower than the histogram's own would show gaps that are not there.
	n := int(min(max((high-low)/(0.021*float64(d.P50NS)+1), 3), spreadBins))
	bins := binned(s.Histogram, n, func(ns float64) float64 { return (ns - low) / (high - low) })
	f := &figure{Title: "Distribution of step time", Note: "Steady steps of all ranks. The last bar has any that are slower still."}
	y := chart.Axis{
		Max:    slices.Max(bins),
		Steps:  []float64{1},
		Format: func(n float64) string { return units.Rough(stats.Round(n)) },
	}.Rounded()
	plot := chart.New(f.Title, half, chart.Axis{Min: low, Max: high, Format: duration}, y)
	for i, count := range bins {
		width := (high - low) / float64(n)
		bar := chart.Level{From: low + (float64(i)+0.04)*width, To: low + (float64(i)+0.96)*width, High: max(count, y.Max/100)}
		if count > 0 {
			plot.Bars("accent", bar)
			plot.Tip(chart.Level{From: bar.From, To: bar.To, High: y.Max},
				units.Counted(int64(count), "step")+" near "+duration((bar.From+bar.To)/2))
		}
	}
	plot.Mark(float64(d.P50NS), 0, "p50 "+units.Duration(d.P50NS))
	plot.Mark(float64(d.P99NS), 1, "p99 "+units.Duration(d.P99NS))
	f.SVG = plot.SVG()
	return f
}

// strips has a drawing of each row's histogram, on one logarithmic axis that Scale describes.
type strips struct {
	Scale string
	Rows  []template.HTML
}

// newStrips is nil for a table with no histogram.
func newStrips(t *document.Table) *strips {
	const leastNS = 1000
	low, high := math.Inf(1), 0.0
	for _, row := range t.Rows {
		if h := row.Histogram; h != nil && len(h.NS) > 0 {
			low, high = min(low, max(float64(h.NS[0]), leastNS)), max(high, float64(h.NS[len(h.NS)-1]))
		}
	}
	high = max(high, 2*low)
	if math.IsInf(high, 1) {
		return nil
	}
	s := &strips{duration(low) + " to " + duration(high) + ", logarithmic", make([]template.HTML, len(t.Rows))}
	for i, row := range t.Rows {
		if row.Histogram == nil {
			continue
		}
		bins := binned(row.Histogram, stripBins, func(ns float64) float64 { return math.Log(max(ns, low)/low) / math.Log(high/low) })
		most := max(slices.Max(bins), 1)
		for n := range bins {
			bins[n] /= most
		}
		s.Rows[i] = chart.Strip(cmp.Or(row.Class, "accent"), bins)
	}
	return s
}

// heatMap has a row for each rank. Where they are too many, a row shows the slowest of several.
func heatMap(ranks []model.Rank, title string, value func(model.Cell) float32) *figure {
	ranks = slices.DeleteFunc(slices.Clone(ranks), func(r model.Rank) bool { return len(r.History) == 0 })
	if len(ranks) < 2 {
		return nil
	}
	each := (len(ranks) + maxMapRows - 1) / maxMapRows
	rows, values, last := slices.Collect(slices.Chunk(ranks, each)), []float64{}, int64(0)
	for _, r := range ranks {
		for _, cell := range r.History {
			values, last = append(values, float64(value(cell))), max(last, cell.LastStep)
		}
	}
	// The scale never magnifies noise, nor lets one stall pale the rest.
	usual := stats.Median(values)
	low := slices.Min(values)
	high := min(max(slices.Max(values), 1.5*usual), max(tallest*usual, slices.MaxFunc(rankMedians(ranks, value), cmp.Compare))) + 1
	height := float64(min(max(400/len(rows), leastMapRow), mostMapRow))
	plot := chart.New(title, chart.Size{Width: wide.Width, Height: height*float64(len(rows)) + 34}, stepAxis(0, last),
		chart.Axis{Max: float64(len(rows))})
	shades := make([][]chart.Level, mapShades)
	for i, group := range rows {
		y := float64(len(rows) - i)
		for _, cell := range slowestCells(group, value) {
			shade := int(min((float64(value(cell))-low)/(high-low)*mapShades, mapShades-1))
			shades[shade] = append(
				shades[shade],
				chart.Level{
					From: float64(cell.FirstStep),
					To:   float64(cell.LastStep) + 1,
					Low:  y - 1 + min(height-leastMapRow, 1)/height,
					High: y,
				},
			)
		}
		if i%int(math.Ceil(18/height)) == 0 {
			plot.Label(y-0.5, rankLabel(group[0]))
		}
	}
	for shade, cells := range shades {
		plot.Bars(fmt.Sprint("shade", shade), cells...)
	}
	for i, group := range rows {
		medians := rankMedians(group, value)
		slowest := slices.Index(medians, slices.Max(medians))
		plot.Tip(chart.Level{To: float64(last) + 1, Low: float64(len(rows) - i - 1), High: float64(len(rows) - i)},
			fmt.Sprintf("%s on %s: usually %s", rankLabel(group[slowest]), group[slowest].Host, duration(medians[slowest])))
	}
	f := &figure{Title: title, SVG: plot.SVG(), Note: "By rank and step number.", Legend: []key{
		{"shade0", duration(low)}, {"shade4", duration(low + 0.45*(high-low))}, {"shade9", duration(high) + " or more"},
	}}
	if each > 1 {
		f.Note += fmt.Sprintf(" Each row shows the slowest of %d ranks.", each)
	}
	return f
}

func rankMedians(ranks []model.Rank, value func(model.Cell) float32) (medians []float64) {
	for _, r := range ranks {
		var values []float64
		for _, cell := range r.History {
			values = append(values, float64(value(cell)))
		}
		medians = append(medians, stats.Median(values))
	}
	return medians
}

func slowestCells(ranks []model.Rank, value func(model.Cell) float32) (cells []model.Cell) {
	for _, r := range ranks {
		cells = append(cells, r.History...)
	}
	slices.SortFunc(cells, func(a, b model.Cell) int {
		return cmp.Or(cmp.Compare(a.FirstStep, b.FirstStep), cmp.Compare(value(b), value(a)))
	})
	return slices.CompactFunc(cells, func(a, b model.Cell) bool { return a.FirstStep == b.FirstStep })
}

func rankLabel(r model.Rank) string {
	if r.Rank == nil {
		return fmt.Sprint("pid ", r.PID)
	}
	return fmt.Sprint("rank ", *r.Rank)
}
