// Package sections says what a report has to say, as a document that any format can draw.
package sections

import (
	"fmt"
	"math"
	"reflect"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/chart"
	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// parts lists the report's sections and charts, in the order that every format follows.
var parts = []part{
	newPart("job", "", jobSection),
	newPart("ledger", "Where a step goes", draw(chart.Ledger), ledgerSection),
	newPart("findings", "Findings", findingsSection),
	newPart("hang", "Stacks at the hang", hangSection),
	newPart("run", "The run", runSection),
	newPart("steps", "Steps", draw(chart.Steps), stepsSection, draw(chart.Times), draw(chart.Metrics)),
	newPart("ranks", "Ranks", draw(chart.Ranks)),
	newPart("each-rank", "Each rank", ranksSection),
	newPart("code", "Python, by line", codeSection, draw(chart.Flames)),
	newPart("device", "The GPU's time", deviceSection),
	newPart("operators", "Operators", operatorsSection),
	newPart("ranges", "Named ranges", rangesSection),
	newPart("calls", "CUDA and NCCL calls", callsSection),
	newPart("gpus", "GPUs", draw(chart.Cards), draw(chart.CardHistory), gpusSection,
		draw(chart.Memory), memorySection),
	newPart("hosts", "Nodes", hostsSection),
	newPart("gaps", "Not measured", gapsSection),
	newPart("cost", "Profiling", costSection),
}

// part is one section. Its id names it in the HTML page.
type part struct {
	id, title string
	writers   []writer
}

type writer func(*section, *model.Report)

func newPart(id, title string, writers ...writer) part { return part{id, title, writers} }

// draw puts a chart in the HTML, unless it is its type's zero value.
func draw[T any](chart func(*model.Report) T) writer {
	return func(l *section, r *model.Report) {
		if !l.hasCharts {
			return
		}
		if data := chart(r); !reflect.ValueOf(data).IsZero() {
			l.Add(document.Block{Chart: data})
		}
	}
}

// Medium says how much room there is.
type Medium int

const (
	// Screen is a terminal or a log, where the report should fit with no scrolling.
	Screen Medium = iota
	// Page is Markdown or HTML, where lists are longer and names whole.
	Page
)

// Of gives the whole report, for text or Markdown.
func Of(r *model.Report, medium Medium) document.Document { return write(r, medium, false) }

// WithCharts gives the whole report, for HTML.
func WithCharts(r *model.Report) document.Document { return write(r, Page, true) }

func write(r *model.Report, medium Medium, hasCharts bool) (d document.Document) {
	for _, part := range parts {
		s := &section{d.NewSection(part.id, part.title), medium, hasCharts}
		for _, write := range part.writers {
			write(s, r)
		}
	}
	return d
}

type section struct {
	*document.Section
	medium    Medium
	hasCharts bool
}

const unlimited = math.MaxInt32

// limit picks the one for the medium.
func (l *section) limit(onScreen, onPage int) int {
	return lo.Ternary(l.medium == Screen, onScreen, onPage)
}

// fit cuts a name to a width, on a screen.
func (l *section) fit(name string, columns int) string {
	return document.Clip(name, l.limit(columns, unlimited))
}

// say adds a paragraph, unless it is empty.
func (l *section) say(text string) {
	if text != "" {
		l.Sayf("%s", text)
	}
}

// sayList adds a paragraph with some parts in the place of its %s, unless there are none.
func (l *section) sayList(format string, parts []string, separator string) {
	if len(parts) > 0 {
		l.Sayf(format, strings.Join(parts, separator))
	}
}

// figures adds a table with names on the left, and figures in its other columns.
func (l *section) figures(head ...string) *document.Table {
	return l.Table("l"+strings.Repeat("r", len(head)-1), head...)
}

func findingsSection(l *section, r *model.Report) {
	shown := min(len(r.Findings), l.limit(4, unlimited))
	for _, f := range r.Findings[:shown] {
		l.Add(document.Block{Finding: &f})
	}
	l.More(len(r.Findings) - shown)
	if shown == 0 && l.medium == Page {
		l.Sayf("None: nothing that was measured stands out.")
	}
}

const dash, indent = units.Dash, document.Indent

var (
	threeDigits, duration, size     = units.ThreeDigits, units.Duration, units.Size
	count, roughCount, wholePercent = units.Count, units.Rough, units.Percent
)

// finePercent never rounds a cost down to nothing.
func finePercent(pct float64) string {
	if pct > 0 && pct < 0.005 {
		return "<0.01%"
	}
	return fmt.Sprintf("%.2f%%", pct)
}
