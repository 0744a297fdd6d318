package chart

import (
	"strings"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Memory has what one process's allocator held over its steps, under its peak and its limit.
func Memory(r *model.Report) *Figure {
	ranks := lo.Filter(r.Ranks, func(p model.Rank, _ int) bool { return p.Memory != nil && len(p.Memory.History) > 1 })
	if len(ranks) == 0 {
		return nil
	}
	rank := lo.MaxBy(ranks, func(a, b model.Rank) bool {
		return ptr.Deref(a.Memory.PeakAllocatedBytes, 0) > ptr.Deref(b.Memory.PeakAllocatedBytes, 0)
	})
	m, f := rank.Memory, &Figure{Title: "The allocator's memory", Note: "At the end of each step."}
	if len(ranks) > 1 {
		f.Note += " This is " + rank.Name() + ", whose peak is the highest."
	}
	x := stepAxis(m.History[0].FirstStep, m.History[len(m.History)-1].LastStep)
	y := Axis{Max: float64(max(ptr.Deref(m.LimitBytes, 0), ptr.Deref(m.PeakAllocatedBytes, 0))), Format: bytes}
	var allocated, reserved []Level
	for i, c := range m.History {
		// Short steps are read in bursts, and a line joins those.
		span := Level{From: float64(c.FirstStep), To: x.Max}
		if i+1 < len(m.History) {
			span.To = float64(m.History[i+1].FirstStep)
		}
		allocated = append(allocated, span.at(c.AllocatedBytes))
		if c.ReservedBytes != nil {
			reserved = append(reserved, span.at(*c.ReservedBytes))
		}
		y.Max = max(y.Max, float64(c.AllocatedBytes), float64(ptr.Deref(c.ReservedBytes, 0)))
	}
	y.Steps = binarySteps
	y = y.Rounded()
	plot := New(f.Title, short, x, y)
	draw := func(class, label string, levels ...Level) {
		plot.Line(class, levels)
		f.Legend = append(f.Legend, Key{class, label})
	}
	whole := Level{From: x.Min, To: x.Max}
	if m.LimitBytes != nil {
		draw("card3", "limit, "+bytes(float64(*m.LimitBytes)), whole.at(*m.LimitBytes))
	}
	if reserved != nil {
		draw("card2", "reserved", reserved...)
	}
	if at := m.PeakAt; at != nil {
		label := strings.TrimSpace("peak, " + bytes(float64(*m.PeakAllocatedBytes)) + " " + at.When())
		draw("card1", label, whole.at(*m.PeakAllocatedBytes))
		if at.Step != nil && ptr.Deref(at.StepKind, "") == trace.Train {
			plot.Mark(float64(*at.Step)+0.5, 0, "peak")
		}
	}
	draw("card0", "allocated", allocated...)
	for i, c := range m.History {
		tip := stepsNamed(c.FirstStep, c.LastStep) + "\nallocated " + bytes(float64(c.AllocatedBytes))
		if c.ReservedBytes != nil {
			tip += "\nreserved " + bytes(float64(*c.ReservedBytes))
		}
		plot.Tip(Level{From: allocated[i].From, To: allocated[i].To, High: y.Max}, tip)
	}
	f.SVG = plot.SVG()
	return f
}

func (l Level) at(bytes int64) Level { return Level{From: l.From, To: l.To, High: float64(bytes)} }
