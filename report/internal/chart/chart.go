// Package chart gives what a page draws of a report. Each chart is one function that returns data, which the template
// of its type's name in package html lays out.
//
// A class names a colour in the page's style sheet, so that a chart needs no script and follows the theme.
package chart

import (
	"fmt"
	"html/template"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// Figure is a drawing with what explains it. It shows those of its fields that are set.
type Figure struct {
	Title, Note string
	Legend      []Key
	SVG         template.HTML
	Bar         []Segment
	Table       *document.Table
}

// Figures are drawn side by side, where there is room. They may have nil for one that has nothing to show.
type Figures []*Figure

// Key names a colour.
type Key struct{ Class, Label string }

// Segment is a part of a stacked bar, as wide as its share of all the weights.
type Segment struct {
	Key
	Weight float64
}

// Times has the spread of step time, and where the run's time went.
func Times(r *model.Report) Figures { return Figures{spread(&r.Steps), uses(r.Time)} }

func uses(t *model.Time) *Figure {
	if t == nil || len(t.Uses) < 2 {
		return nil
	}
	f := &Figure{Title: "Where the time went", Table: &document.Table{Head: []string{"", "time", "share", "GPU-hours"}}}
	for _, class := range model.Uses {
		if use, name := t.Uses[class], model.UseNames[class]; use.SharePct >= 0.05 {
			f.Bar = append(f.Bar, Segment{Key{class, name}, use.SharePct})
			share := fmt.Sprintf("%.1f%%", use.SharePct)
			f.Table.Add(name, units.Duration(use.WallNS), share, units.Or(use.GPUHours, units.Hours)).Class = class
		}
	}
	return f
}
