package html

import (
	"errors"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/allocation"
	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/listing"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/sections"
)

// Served is a run, as the server has it.
type Served struct {
	*follow.View
	*Links
	// Name is the run's in the list, if there is one.
	Name string
	// Stored has its rows, if it was found in a store.
	Stored []jobs.Row
}

// Badge says how the run is going.
func (l *Served) Badge() listing.State { return listing.StateOf(l.Report, l.State) }

// LivePage is the report's page with what is going on now or, if node is set, that node's page.
func LivePage(l *Served, node string) (*Page, error) {
	page := &Page{Title: sections.Title(l.Report), Links: l.Links}
	var err error
	switch {
	case node == "":
		page.Body, err = render("report", liveReport(l))
	case slices.Contains(l.Job.Hosts, node):
		page.Body, err = render("node", newNodePage(l, node))
	default:
		err = errors.New("the run has no such node; see the run's page for those that it has")
	}
	return page, err
}

// KeptPage is for a stored job whose run directory cannot be read.
func KeptPage(rows []jobs.Row, links *Links) (*Page, error) {
	section, fullest := allocation.Section(rows, true), jobs.Fullest(rows)
	title := section.Blocks[0].Text
	body, err := render("kept", map[string]any{
		"Title": title, "Links": links, "Allocation": section, "Text": fullest.ReportText, "IsPart": int(fullest.ReportNodes) < len(rows),
	})
	return &Page{Title: title, Body: body, Links: links}, err
}

func liveReport(l *Served) *report {
	r := newReport(l.Report)
	r.Live = l
	if l.Stored != nil {
		section := allocation.Section(l.Stored, false)
		section.ID, section.Title = "allocation", section.Blocks[0].Text
		r.Sections = slices.Insert(r.Sections, 2, section)
	}
	if l.State == follow.Finished {
		return r
	}
	for _, s := range r.Sections {
		s.Blocks = slices.DeleteFunc(s.Blocks, func(b *document.Block) bool { return b.Unfinished })
	}
	var current []model.GPU
	for _, g := range l.Gauges() {
		current = append(current, g.GPU)
	}
	r.Nodes = nodes(current, l.Findings)
	if left := l.Left(); left != nil {
		r.Tiles = append(r.Tiles, tile{"Time left", follow.Age(time.Duration(*left)), "at the pace so far"})
	}
	if loss := l.Loss(); loss != "" {
		r.Tiles = append(r.Tiles, tile{"Loss", loss, "last reported"})
	}
	return r
}
