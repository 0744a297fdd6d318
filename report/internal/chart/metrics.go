package chart

import (
	"fmt"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

const maxMetricCharts = 4

// Metrics plots the job's own values by step, its losses first.
func Metrics(r *model.Report) (all Figures) {
	number := func(x float64) string { return fmt.Sprintf("%.4g", x) }
	metrics := slices.DeleteFunc(model.LossesFirst(r.Metrics), func(m model.Metric) bool { return len(m.Curve) < 2 })
	for _, m := range metrics[:min(len(metrics), maxMetricCharts)] {
		y, levels := Axis{Format: number}, make([]Level, len(m.Curve))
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
				stepsNamed(p.FirstStep, p.LastStep)+": "+number(p.Value))
		}
		all = append(all, &Figure{Title: m.Name, Note: "As the job logged it, by step.", SVG: plot.SVG()})
	}
	return all
}
