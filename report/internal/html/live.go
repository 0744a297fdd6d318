package html

import (
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/sections"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// Script keeps a served page up to date.
//
//go:embed live.js
var Script []byte

// live is what a served page has beyond a saved one.
type live struct {
	*follow.View
	// Name is the run's in the list, if there is one.
	Name string
}

// Link is to a node's page, or with no node, to the run's.
func (l *live) Link(node string) string {
	query := url.Values{}
	for key, value := range map[string]string{"run": l.Name, "node": node} {
		if value != "" {
			query.Set(key, value)
		}
	}
	return "?" + query.Encode()
}

// LivePage is the report's page with what is going on now or, if node is set, that node's page.
func LivePage(v *follow.View, name, node string) (*Page, error) {
	l, page := &live{v, name}, &Page{Title: sections.Title(v.Report), Live: true}
	var err error
	switch {
	case node == "":
		page.Body, err = render("report", liveReport(l))
	case slices.Contains(v.Job.Hosts, node):
		page.Body, err = render("node", newNodePage(l, node))
	default:
		err = errors.New("the run has no such node; see the run's page for those that it has")
	}
	return page, err
}

func liveReport(l *live) *report {
	r := newReport(l.Report)
	r.Live = l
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
	r.Nodes = nodes(current)
	if left := l.Left(); left != nil {
		r.Tiles = append(r.Tiles, tile{"Time left", follow.Age(time.Duration(*left)), "at the pace so far"})
	}
	if loss := l.Loss(); loss != "" {
		r.Tiles = append(r.Tiles, tile{"Loss", loss, "last reported"})
	}
	return r
}

// Listed is a run in the list. Its View is nil unless it is being followed.
type Listed struct {
	Name string
	summary.Found
	View *follow.View
}

// ListPage lists the runs below dir.
func ListPage(dir string, runs []Listed) (*Page, error) {
	type listedRow struct{ Name, Link, State, Started, User, Command, Steps string }
	var rows []listedRow
	for _, run := range runs {
		row := listedRow{
			Name:    run.Name,
			Link:    (&live{Name: run.Name}).Link(""),
			State:   "unfinished",
			Started: run.StartedAt.UTC().Format(time.DateTime),
			User:    ptr.Deref(run.User, ""),
			Command: document.Clip(strings.Join(run.Command, " "), 80),
		}
		if run.Closed {
			row.State = "finished"
		} else if v := run.View; v != nil {
			row.State, row.Steps = string(v.State), units.Count(v.Steps.Count)
		}
		if run.Simulated {
			row.Command = fmt.Sprint("SIMULATED ", row.Command)
		}
		rows = append(rows, row)
	}
	body, err := render("list", map[string]any{"Dir": dir, "Runs": rows})
	return &Page{Title: dir, Body: body, Live: true}, err
}
