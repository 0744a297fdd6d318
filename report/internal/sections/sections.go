// Package sections says what a report has to say, as a document that any format can draw.
package sections

import (
	"math"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/model"
)

// parts lists the report's sections in order. The id names a section in the HTML page.
var parts = []struct {
	id, title string
	write     func(*section, *model.Report)
}{
	{"job", "", jobSection},
	{"findings", "Findings", findingsSection},
	{"hang", "Stacks at the hang", hangSection},
	{"steps", "Steps", stepsSection},
	{"each-rank", "Each rank", ranksSection},
	{"code", "Python, by line", codeSection},
	{"device", "The GPU's time", deviceSection},
	{"operators", "Operators", operatorsSection},
	{"ranges", "Named ranges", rangesSection},
	{"calls", "CUDA and NCCL calls", callsSection},
	{"gpus", "GPUs", gpusSection},
	{"hosts", "Nodes", hostsSection},
	{"gaps", "Not measured", gapsSection},
	{"cost", "Profiling", costSection},
}

// Medium says how much room there is.
type Medium int

const (
	// Screen is a terminal or a log, where the report should fit with no scrolling.
	Screen Medium = iota
	// Page is Markdown or HTML, where lists are longer and names whole.
	Page
)

// Of gives the whole report.
func Of(r *model.Report, medium Medium) (d document.Document) {
	for _, part := range parts {
		s := &section{&document.Section{ID: part.id, Title: part.title}, medium}
		part.write(s, r)
		d = append(d, s.Section)
	}
	return d
}

type section struct {
	*document.Section
	medium Medium
}

const unlimited = math.MaxInt32

// limit picks the one for the medium.
func (l *section) limit(onScreen, onPage int) int {
	if l.medium == Screen {
		return onScreen
	}
	return onPage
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
