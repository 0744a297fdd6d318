// Package chart draws SVG that a page's style sheet colours, so that it needs no script and follows the theme.
package chart

import (
	"fmt"
	"html"
	"html/template"
	"math"
	"strings"
)

// Axis maps values to a side of a plot.
type Axis struct {
	Min, Max float64
	Format   func(float64) string
	// Steps are the distances that ticks may have, rising. With none, they are 1, 2 and 5 times a power of ten.
	Steps []float64
}

func (a Axis) share(x float64) float64 {
	if a.Max <= a.Min {
		return 0
	}
	return min(max((x-a.Min)/(a.Max-a.Min), 0), 1)
}

func (a Axis) step(most int) float64 {
	least := (a.Max - a.Min) / float64(most)
	for _, step := range a.Steps {
		if step >= least {
			return step
		}
	}
	power := math.Pow(10, math.Floor(math.Log10(least)))
	for _, multiple := range []float64{1, 2, 5} {
		if multiple*power >= least {
			return multiple * power
		}
	}
	return 10 * power
}

func (a Axis) ticks(most int) (ticks []float64) {
	step := a.step(most)
	for n := math.Ceil(a.Min / step); n*step <= a.Max*(1+1e-9) && len(ticks) <= most; n++ {
		ticks = append(ticks, n*step+0)
	}
	return ticks
}

// Rounded extends the axis to its next tick.
func (a Axis) Rounded() Axis {
	if a.Max <= a.Min {
		a.Max = a.Min + 1
	}
	step := a.step(yTicks)
	a.Max = math.Ceil(a.Max/step-1e-9) * step
	return a
}

const (
	left, right, top, bottom = 72, 20, 10, 24
	yTicks, xTickWidth       = 5, 80
)

// Size is a plot's size at the page's own font size.
type Size struct{ Width, Height float64 }

// Plot is a chart that is being drawn. A class names a colour in the style sheet.
type Plot struct {
	size Size
	x, y Axis
	svg  strings.Builder
}

// New draws the axes. One with no Format has no ticks.
func New(label string, size Size, x, y Axis) *Plot {
	p := &Plot{size: size, x: x, y: y}
	p.addf(`<svg viewBox="0 0 %g %g" role="img" aria-label="%s">`, size.Width, size.Height, html.EscapeString(label))
	for _, tick := range y.ticks(yTicks) {
		if y.Format != nil {
			p.addf(`<path class="grid" d="M%d %.1fH%g"/>`, left, p.atY(tick), size.Width-right)
			p.Label(tick, y.Format(tick))
		}
	}
	for _, tick := range x.ticks(int(size.Width / xTickWidth)) {
		p.addf(`<text x="%.1f" y="%g" text-anchor="middle">%s</text>`, p.atX(tick), size.Height-6, html.EscapeString(x.Format(tick)))
	}
	return p
}

func (p *Plot) addf(format string, args ...any) { fmt.Fprintf(&p.svg, format, args...) }

func (p *Plot) atX(x float64) float64 { return left + p.x.share(x)*(p.size.Width-left-right) }

func (p *Plot) atY(y float64) float64 { return top + (1-p.y.share(y))*(p.size.Height-top-bottom) }

// Label writes beside the vertical axis.
func (p *Plot) Label(y float64, text string) {
	p.addf(`<text x="%d" y="%.1f" text-anchor="end">%s</text>`, left-8, p.atY(y)+4, html.EscapeString(text))
}

// Level is a value, or a range of them, from one place on the horizontal axis to another.
type Level struct{ From, To, Low, High float64 }

// Line joins the Highs of levels that touch.
func (p *Plot) Line(class string, levels []Level) {
	p.addf(`<path class="line %s" d="`, class)
	for i, l := range levels {
		if i == 0 || l.From > levels[i-1].To {
			p.addf("M%.1f %.1f", p.atX(l.From), p.atY(l.High))
		}
		p.addf("L%.1f %.1f", p.atX((l.From+l.To)/2), p.atY(l.High))
		if i == len(levels)-1 || levels[i+1].From > l.To {
			p.addf("H%.1f", p.atX(l.To))
		}
	}
	p.addf(`"/>`)
}

// Bars fills each level from its Low to its High.
func (p *Plot) Bars(class string, levels ...Level) {
	p.addf(`<path class="fill %s" d="`, class)
	for _, l := range levels {
		if p.atY(l.Low)-p.atY(l.High) >= 0.05 {
			p.box(l)
		}
	}
	p.addf(`"/>`)
}

func (p *Plot) box(l Level) {
	p.addf("M%.1f %.1fH%.1fV%.1fH%.1fZ", p.atX(l.From), p.atY(l.Low), p.atX(l.To), p.atY(l.High), p.atX(l.From))
}

// Mark draws a labelled vertical rule, with its label in the given row from the top.
func (p *Plot) Mark(x float64, row int, label string) {
	anchor, gap := "start", 5.0
	if p.x.share(x) > 0.7 {
		anchor, gap = "end", -gap
	}
	p.addf(`<path class="mark" d="M%.1f %dV%g"/><text class="strong" x="%.1f" y="%d" text-anchor="%s">%s</text>`,
		p.atX(x), top, p.size.Height-bottom, p.atX(x)+gap, top+12+16*row, anchor, html.EscapeString(label))
}

// Tip shows text while the pointer is over a part of the plot.
func (p *Plot) Tip(l Level, text string) {
	p.addf(`<path class="tip" d="`)
	p.box(l)
	p.addf(`"><title>%s</title></path>`, html.EscapeString(text))
}

// SVG ends the plot.
func (p *Plot) SVG() template.HTML { return template.HTML(p.svg.String() + "</svg>") }

// Strip is a small histogram with no axes, of heights from 0 to 1.
func Strip(class string, heights []float64) template.HTML {
	var path strings.Builder
	for i, h := range heights {
		if h > 0 {
			// A rare duration must still show.
			fmt.Fprintf(&path, "M%d 20h1v-%.1fh-1Z", i, max(20*h, 2))
		}
	}
	return template.HTML(
		fmt.Sprintf(
			`<svg class="strip" viewBox="0 0 %d 20" preserveAspectRatio="none" aria-hidden="true"><path class="fill %s" d="%s"/></svg>`,
			len(heights), class, &path),
	)
}
