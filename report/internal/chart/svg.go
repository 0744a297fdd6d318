package chart

import (
	"fmt"
	"html"
	"html/template"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"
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
	power := math.Pow(10, math.Floor(math.Log10(least)))
	steps := slices.Concat(a.Steps, []float64{power, 2 * power, 5 * power})
	return lo.FindOrElse(steps, 10*power, func(step float64) bool { return step >= least })
}

func (a Axis) ticks(most int) (ticks []float64) {
	if a.Format == nil {
		return nil
	}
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
	// The marks are drawn so wide, and stretched to fit. Text is placed by percent, so that it keeps its size.
	width       = 1000
	top, bottom = 10, 24
	// Margins is how much of a plot's height is not for its marks.
	Margins = top + bottom
	yTicks  = 5
)

// xTicks has the most that fit each width of plot. The style sheet shows one set.
var xTicks = []struct {
	class string
	most  int
}{{"few", 4}, {"some", 6}, {"many", 12}}

// Plot is a chart that is being drawn. A class names a colour in the style sheet.
type Plot struct {
	label             string
	height            float64
	x, y              Axis
	marks, text, tips strings.Builder
}

// New draws the axes of a plot that is so many pixels high. An axis with no Format has no ticks.
func New(label string, height float64, x, y Axis) *Plot {
	p := &Plot{label: label, height: height, x: x, y: y}
	for _, tick := range y.ticks(yTicks) {
		p.addf(`<path class="grid" d="M0 %.1fH%d"/>`, p.atY(tick), width)
		p.Label(tick, y.Format(tick))
	}
	for _, set := range xTicks {
		for _, tick := range x.ticks(set.most) {
			p.write(set.class+" middle", tick, 0, height-6, x.Format(tick))
		}
	}
	return p
}

func (p *Plot) addf(format string, args ...any) { fmt.Fprintf(&p.marks, format, args...) }

func (p *Plot) write(class string, x, dx, atY float64, text string) {
	fmt.Fprintf(&p.text, `<text class="%s" x="%.1f%%" dx="%g" y="%.1f">%s</text>`, class, 100*p.x.share(x), dx, atY, html.EscapeString(text))
}

func (p *Plot) atX(x float64) float64 { return p.x.share(x) * width }

func (p *Plot) atY(y float64) float64 { return top + (1-p.y.share(y))*(p.height-Margins) }

// Label writes beside the vertical axis.
func (p *Plot) Label(y float64, text string) { p.write("end", p.x.Min, -8, p.atY(y)+4, text) }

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
			p.marks.WriteString(p.box(l))
		}
	}
	p.addf(`"/>`)
}

func (p *Plot) box(l Level) string {
	return fmt.Sprintf("M%.1f %.1fH%.1fV%.1fH%.1fZ", p.atX(l.From), p.atY(l.Low), p.atX(l.To), p.atY(l.High), p.atX(l.From))
}

// Outline draws a labelled warning around a level.
func (p *Plot) Outline(l Level, label string) {
	p.addf(`<path class="line troubled" d="%s"/>`, p.box(l))
	p.write("strong", l.From, 6, p.atY((l.Low+l.High)/2)+4, label)
}

// Mark draws a labelled vertical rule, with its label in the given row from the top.
func (p *Plot) Mark(x float64, row int, label string) {
	class, gap := "strong", 5.0
	if p.x.share(x) > 0.6 {
		class, gap = "strong end", -gap
	}
	p.addf(`<path class="mark" d="M%.1f %dV%g"/>`, p.atX(x), top, p.height-bottom)
	p.write(class, x, gap, float64(top+12+16*row), label)
}

// Tip has text for a part of the plot, which the pointer or the arrow keys bring up.
func (p *Plot) Tip(l Level, text string) {
	fmt.Fprintf(&p.tips, `<path class="tip" d="%s"><title>%s</title></path>`, p.box(l), html.EscapeString(text))
}

// SVG ends the plot.
func (p *Plot) SVG() template.HTML {
	return template.HTML(fmt.Sprintf(
		`<svg class="plot tips" height="%[1]g" tabindex="0" role="img" aria-label="%[2]s">`+
			`<svg viewBox="0 0 %[3]d %[1]g" preserveAspectRatio="none">%[4]s%[5]s</svg>%[6]s</svg>`,
		p.height, html.EscapeString(p.label), width, &p.marks, &p.tips, &p.text))
}

// Strip is a small histogram with no axes.
func Strip(class string, counts []float64) template.HTML {
	var path strings.Builder
	most := max(slices.Max(counts), 1)
	for i, n := range counts {
		if n > 0 {
			// A rare duration must still show.
			fmt.Fprintf(&path, "M%d 20h1v-%.1fh-1Z", i, max(20*(n/most), 2))
		}
	}
	const svg = `<svg class="strip" viewBox="0 0 %d 20" preserveAspectRatio="none" aria-hidden="true">` +
		`<path class="fill %s" d="%s"/></svg>`
	return template.HTML(fmt.Sprintf(svg, len(counts), class, &path))
}
