package html

import (
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/chart"
	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/gpus"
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
	switch title := sections.Title(l.Report); {
	case node == "":
		return newPage(title, l.Links, "report", liveBody(l))
	case slices.Contains(l.Job.Hosts, node):
		return newPage(title, l.Links, "report", nodeBody(l, node))
	}
	return nil, errors.New("the run has no such node; see the run's page for those that it has")
}

// KeptPage is for a stored job whose run directory cannot be read.
func KeptPage(rows []jobs.Row, links *Links) (*Page, error) {
	section, widest := jobs.Allocation(rows, true), jobs.WithMostNodes(rows)
	title := section.Blocks[0].Text
	return newPage(title, links, "kept", map[string]any{
		"Title": title, "Links": links, "Allocation": section,
		"Text": widest.ReportText, "IsPart": int(widest.ReportNodes) < len(rows),
	})
}

// nodeLinks has the address of each node's page, by its name.
type nodeLinks map[string]string

// enliven gives a saved page's chart its links, and the latest figures.
func (l *Served) enliven(block *document.Block) {
	switch c := block.Chart.(type) {
	case *chart.Explorer:
		c.Source = l.To("steps")
	case chart.CardMap:
		if l.State != follow.Finished {
			c = chart.Cards(l.withCards(l.Gauges()))
			c.IsCurrent = true
		}
		for i, node := range c.Nodes {
			c.Nodes[i].Link = l.To("./", "node", node.Host)
		}
		block.Chart = c
	}
}

// withCards gives a copy of the report that has only these.
func (l *Served) withCards(gauges []gpus.Gauge) *model.Report {
	r := *l.Report
	r.GPUs = lo.Map(gauges, func(g gpus.Gauge, _ int) model.GPU { return g.GPU })
	return &r
}

func liveBody(l *Served) *body {
	r := reportBody(l.Report)
	r.Live = l
	links := lo.Associate(l.Job.Hosts, func(host string) (_, _ string) { return host, l.To("./", "node", host) })
	for _, s := range r.Sections {
		if l.State != follow.Finished {
			s.Blocks = slices.DeleteFunc(s.Blocks, func(b *document.Block) bool { return b.Unfinished })
		}
		for _, block := range s.Blocks {
			l.enliven(block)
		}
		if s.ID == "hosts" {
			s.Blocks = slices.Insert(s.Blocks, 0, &document.Block{Chart: nodeLinks(links)})
		}
	}
	if l.Stored != nil {
		section := jobs.Allocation(l.Stored, false)
		section.ID, section.Title = "allocation", section.Blocks[0].Text
		findings := slices.IndexFunc(r.Sections, func(s *document.Section) bool { return s.ID == "findings" })
		r.Sections = slices.Insert(r.Sections, findings+1, section)
	}
	if l.State == follow.Finished {
		return r
	}
	if left := l.Left(); left != nil {
		r.Tiles = append(r.Tiles, tile{"Time left", follow.Age(time.Duration(*left)), "at the pace so far"})
	}
	if loss := l.Loss(); loss != "" {
		r.Tiles = append(r.Tiles, tile{"Loss", loss, "last reported"})
	}
	return r
}
