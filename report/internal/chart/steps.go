package chart

import (
	"cmp"
	"encoding/json"
	"fmt"
	"html/template"
	"math"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/explore"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/median"
)

const (
	// A stall is cut off at this many usual steps, so that it does not flatten the rest.
	tallest               = 4
	spreadBins, stripBins = 48, 96
)

// These are the heights of charts, in pixels.
const tall, short = 260, 200

func duration(ns float64) string { return units.Duration(stats.Round(ns)) }

func stepAxis(first, last int64) Axis {
	return Axis{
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

// Explorer is step time over the run. The page's script puts a chart that zooms in the place of its Figure.
type Explorer struct {
	Figure *Figure
	// Overview is what the script draws first, as JSON. Source is where a served page has the rest.
	Overview, Source string
}

// Steps is nil for a run with no steady steps.
func Steps(r *model.Report) *Explorer {
	overview, launches := explore.Overview(r), explore.Launches(r)
	if len(overview.Points) == 0 {
		return nil
	}
	text, _ := json.Marshal(map[string]any{ // It has only integers and strings.
		"steps": overview, "phases": model.PhaseNames, "captured": explore.Captured(r),
		"runsAhead": *r.Steps.Basis != model.EachStep, "isRunning": !r.Complete && len(r.Damaged) == 0,
		"launches": append([]*explore.Launch{}, launches...), "run": r.RunID,
	})
	return &Explorer{Figure: course(r, overview, len(launches)), Overview: string(text)}
}

// course stacks the phases of each period, in front of its slowest step.
func course(r *model.Report, overview *explore.Data, launches int) *Figure {
	points := overview.Points
	f := &Figure{Title: "Step time over the run", Note: "Steady steps by number. Phases are means over ranks."}
	if overview.IsOnDevice {
		f.Note += " Times are on the GPU's clock."
	}
	if launches > 1 {
		f.Note += fmt.Sprintf(" Step numbers start again in each of the job's %d launches, and this chart mixes them.",
			launches)
	}
	stack, slowest := make([]Level, len(points)), make([]Level, len(points))
	var means []float64
	var unsampled []Level
	var top float64
	for i, p := range points {
		stack[i] = Level{From: float64(p.First), To: float64(p.Last) + 1}
		slowest[i] = Level{From: stack[i].From, To: stack[i].To, High: float64(p.Max)}
		means, top = append(means, r.Steps.History[i].MeanNS), max(top, float64(p.Max))
		// Its phases are from only some of its steps, or from none.
		if p.Sampled < p.Count {
			unsampled = append(unsampled, Level{From: stack[i].From, To: stack[i].To, High: float64(p.Mean)})
		}
	}
	y := Axis{Max: min(top, tallest*median.Of(means)), Format: duration}.Rounded()
	if top > y.Max {
		f.Note += " The tallest bars are cut off; point at one for its figures."
	}
	plot := New(f.Title, tall, stepAxis(points[0].First, points[len(points)-1].Last), y)
	plot.Bars("slowest", slowest...)
	if unsampled != nil {
		plot.Bars("unsampled", unsampled...)
		f.Legend = append(f.Legend, Key{"unsampled", "mean step, where not all have phases"})
	}
	tips := make([]string, len(stack))
	for phase, name := range model.PhaseNames {
		if !slices.ContainsFunc(points, func(p explore.Point) bool { return p.Phases[phase] > 0 }) {
			continue
		}
		for i, p := range points {
			stack[i].Low, stack[i].High = stack[i].High, stack[i].High+float64(p.Phases[phase])
			if p.Sampled > 0 {
				tips[i] += "\n" + name + " " + units.Duration(p.Phases[phase])
			}
		}
		plot.Bars(name, stack...)
		f.Legend = append(f.Legend, Key{name, name})
	}
	f.Legend = append(f.Legend, Key{"slowest", "slowest step"})
	for i, p := range points {
		plot.Tip(Level{From: stack[i].From, To: stack[i].To, High: y.Max}, fmt.Sprintf("%s: mean %s\nslowest: step %s, %s, %s%s",
			stepsNamed(p.First, p.Last), duration(means[i]), units.Count(p.Step), overview.Processes[p.Process], units.Duration(p.Max), tips[i]))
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

func spread(s *model.Steps) *Figure {
	if s.Histogram == nil || len(s.Histogram.NS) == 0 {
		return nil
	}
	d := s.Duration
	low, high := 0.97*float64(s.Histogram.NS[0]), 1.03*float64(min(d.MaxNS, 2*d.P99NS))+1
	// A bin narrower than the histogram's own would show gaps that are not there.
	n := int(min(max((high-low)/(0.021*float64(d.P50NS)+1), 3), spreadBins))
	bins := binned(s.Histogram, n, func(ns float64) float64 { return (ns - low) / (high - low) })
	f := &Figure{Title: "Distribution of step time", Note: "Steady steps of all ranks. The last bar has any that are slower still."}
	y := Axis{
		Max:    slices.Max(bins),
		Steps:  []float64{1},
		Format: func(n float64) string { return units.Rough(stats.Round(n)) },
	}.Rounded()
	plot := New(f.Title, short, Axis{Min: low, Max: high, Format: duration}, y)
	for i, count := range bins {
		width := (high - low) / float64(n)
		bar := Level{From: low + (float64(i)+0.04)*width, To: low + (float64(i)+0.96)*width, High: max(count, y.Max/100)}
		if count > 0 {
			plot.Bars("accent", bar)
			plot.Tip(Level{From: bar.From, To: bar.To, High: y.Max},
				units.Counted(int64(count), "step")+" near "+duration((bar.From+bar.To)/2))
		}
	}
	plot.Mark(float64(d.P50NS), 0, "p50 "+units.Duration(d.P50NS))
	plot.Mark(float64(d.P99NS), 1, "p99 "+units.Duration(d.P99NS))
	f.SVG = plot.SVG()
	return f
}

// Strips has a drawing of each row's histogram, on one logarithmic axis that Scale describes.
type Strips struct {
	Scale string
	Rows  []template.HTML
}

// StripsOf is nil for a table with no histogram.
func StripsOf(t *document.Table) *Strips {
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
	s := &Strips{duration(low) + " to " + duration(high) + ", logarithmic", make([]template.HTML, len(t.Rows))}
	for i, row := range t.Rows {
		if row.Histogram == nil {
			continue
		}
		bins := binned(row.Histogram, stripBins, func(ns float64) float64 { return math.Log(max(ns, low)/low) / math.Log(high/low) })
		s.Rows[i] = Strip(cmp.Or(row.Class, "accent"), bins)
	}
	return s
}

const maxMetricCharts = 4

// Metrics plots the job's own values by step, its losses first.
func Metrics(r *model.Report) (all Figures) {
	metrics := slices.DeleteFunc(model.LossesFirst(r.Metrics), func(m model.Metric) bool { return len(m.Curve) < 2 })
	for _, m := range metrics[:min(len(metrics), maxMetricCharts)] {
		y, levels := Axis{Format: units.Short}, make([]Level, len(m.Curve))
		for i, p := range m.Curve {
			y.Min, y.Max = min(y.Min, p.Value), max(y.Max, p.Value)
			levels[i] = Level{From: float64(p.FirstStep), To: float64(p.LastStep) + 1, High: p.Value}
			// A job may log only every so many steps.
			if i > 0 {
				levels[i].From = levels[i-1].To
			}
		}
		y = y.Rounded()
		plot := New(m.Name, short, stepAxis(m.Curve[0].FirstStep, m.Curve[len(m.Curve)-1].LastStep), y)
		plot.Line("accent", levels)
		for i, p := range m.Curve {
			plot.Tip(Level{From: levels[i].From, To: levels[i].To, Low: y.Min, High: y.Max},
				stepsNamed(p.FirstStep, p.LastStep)+": "+units.Short(p.Value))
		}
		all = append(all, &Figure{Title: m.Name, Note: "As the job logged it, by step.", SVG: plot.SVG()})
	}
	return all
}
