package html

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/listing"
	"github.com/gpuprof/gpuprof/report/internal/sections"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const fleetRows, maxFleetProblems, fleetTitleWidth = 100, 5, 70

// Fleet is the runs and the stored jobs that a server has.
type Fleet struct {
	Where    string
	Entries  []*listing.Entry
	Problems []error
	// Days is how far back stored jobs were listed, or 0 if there is no store.
	Days int
}

// fleetPage is what fleet.html shows.
type fleetPage struct {
	Fleet
	Links        *Links
	Search, Sort string
	AllDays      []int
	Tiles        []tile
	Headings     []heading
	Rows         []fleetRow
	Note, Shown  string
	// Previous and Next are links, or empty.
	Previous, Next string
}

type heading struct {
	listing.Column
	// Order is as aria-sort has it.
	Link, Order string
}

type fleetRow struct {
	*listing.Entry
	// ID lets the row keep the focus when others come before it.
	ID, Link, Command string
	// Cells are those after the name and the state.
	Cells []string
}

// FleetPage lists what matches the query's q, by its sort, from its page on.
func FleetPage(fleet Fleet, query url.Values, links *Links) (*Page, error) {
	p := &fleetPage{
		Fleet: fleet, Links: links, Search: query.Get("q"), Sort: query.Get("sort"), AllDays: listing.Days, Note: jobs.TotalNote,
	}
	p.Problems = p.Problems[:min(len(p.Problems), maxFleetProblems)]
	found := listing.Search(fleet.Entries, p.Search)
	p.sort(found)
	p.Tiles = fleetTiles(found)

	pages := max((len(found)+fleetRows-1)/fleetRows, 1)
	number, _ := strconv.Atoi(query.Get("page"))
	number = min(max(number, 1), pages)
	from, to := (number-1)*fleetRows, min(number*fleetRows, len(found))
	p.Rows = lo.Map(found[from:to], func(e *listing.Entry, _ int) fleetRow { return p.row(e) })
	if pages > 1 {
		p.Shown = fmt.Sprintf("%s to %s of %s", units.Count(int64(from+1)), units.Count(int64(to)), units.Count(int64(len(found))))
	}
	if number > 1 {
		p.Previous = p.link(p.Sort, fmt.Sprint(number-1))
	}
	if number < pages {
		p.Next = p.link(p.Sort, fmt.Sprint(number+1))
	}
	return newPage(fleet.Where, links, "fleet", p)
}

func (p *fleetPage) link(sort, page string) string {
	days := lo.Ternary(p.Days > 0, fmt.Sprint(p.Days), "")
	return p.Links.Root("q", p.Search, "days", days, "sort", sort, "page", page)
}

// sort goes by a column's key, and the other way after a minus. Any other key puts the newest first.
func (p *fleetPage) sort(entries []*listing.Entry) {
	key, isReversed := strings.CutPrefix(p.Sort, "-")
	if !slices.ContainsFunc(listing.Columns, func(c listing.Column) bool { return c.Key == key }) {
		key, isReversed = "started", false
	}
	for _, column := range listing.Columns {
		h := heading{Column: column, Link: p.link(column.Key, "")}
		if column.Key == key {
			column.Sort(entries, isReversed)
			h.Order = lo.Ternary(column.IsFigure == isReversed, "ascending", "descending")
			if !isReversed {
				h.Link = p.link("-"+key, "")
			}
		}
		p.Headings = append(p.Headings, h)
	}
}

func (p *fleetPage) row(e *listing.Entry) fleetRow {
	row := fleetRow{Entry: e, Link: p.Links.Root("run", e.Name), Command: sections.Shortened(e.Command, fleetTitleWidth)}
	if e.Job != nil {
		row.Link = p.Links.Root("job", e.Job.ID, "cluster", e.Job.Cluster, "uid", e.Job.UID)
	}
	row.ID = fmt.Sprintf("run-%x-%d", crc32.ChecksumIEEE([]byte(row.Link)), e.Started.Unix())
	started := lo.Ternary(e.Started.IsZero(), units.Dash, e.Started.UTC().Format(time.DateOnly+" 15:04"))
	row.Cells = []string{
		started, cmp.Or(e.User, units.Dash), units.Or(e.Steps, units.Count), units.Or(e.GPUHours, units.Hours),
		units.Or(e.BusyPct, units.Percent), units.Or(e.SMActivePct, units.Percent), e.Wasted(), e.Finding,
	}
	return row
}

// fleetTiles counts simulated runs only where there is nothing else.
func fleetTiles(entries []*listing.Entry) []tile {
	areSimulated := !slices.ContainsFunc(entries, func(e *listing.Entry) bool { return !e.Simulated && e.GPUHours != nil })
	var total jobs.Total
	troubled := int64(lo.CountBy(entries, func(e *listing.Entry) bool { return e.IsBad }))
	wastedBy, cause := map[string]float64{}, ""
	for _, e := range entries {
		if e.Simulated != areSimulated {
			continue
		}
		total.Add(&jobs.Usage{
			GPUHours: e.GPUHours, BusyPct: e.BusyPct, SMActivePct: e.SMActivePct,
			WastedGPUHours: e.WastedGPUHours, WastedAtLeast: e.WastedAtLeast,
		})
		if e.Finding != "" {
			wastedBy[e.Finding] += ptr.Deref(e.WastedGPUHours, 0)
		}
		if wastedBy[e.Finding] > wastedBy[cause] {
			cause = e.Finding
		}
	}
	tiles := []tile{{"Runs", units.Count(int64(len(entries))), units.Count(troubled) + " did not end well, or cannot be read"}}
	if total.GPUHours == nil {
		return tiles
	}
	hours := lo.Ternary(areSimulated, "SIMULATED GPU-hours", "GPU-hours")
	tiles = append(tiles,
		tile{"Wasted", total.Wasted(), "of " + units.Hours(*total.GPUHours) + " " + hours},
		tile{"GPU work", units.Or(total.SMActivePct, units.Percent), "busy " + units.Or(total.BusyPct, units.Percent)})
	if cause != "" {
		tiles = append(tiles, tile{"Costliest finding", cause, "its runs wasted " + units.Hours(wastedBy[cause]) + " " + hours})
	}
	return tiles
}
