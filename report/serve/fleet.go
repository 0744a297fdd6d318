package serve

import (
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/html"
	"github.com/gpuprof/gpuprof/report/internal/listing"
	"github.com/gpuprof/gpuprof/report/internal/summary"
)

const defaultDays = 30

func (all *runs) fleet(query url.Values) html.Fleet {
	fleet := html.Fleet{Where: strings.Join(all.listing.Roots, ", ")}
	if !all.isStore() {
		fleet.Entries = all.runEntries()
		return fleet
	}
	if fleet.Days, _ = strconv.Atoi(query.Get("days")); !slices.Contains(listing.Days, fleet.Days) {
		fleet.Days = defaultDays
	}
	fleet.Entries, fleet.Problems = all.store.Entries(fleet.Days)
	return fleet
}

func (all *runs) runEntries() (entries []*listing.Entry) {
	found, problems := all.listing.Runs()
	views := all.views(found, summary.Found.MayBeRecording)
	var resting []listing.Named
	for _, f := range found {
		name := all.nameOf(f.Dirs[0])
		if view := views[name]; view != nil {
			entries = append(entries, listing.OfRun(name, view.Report, view.State))
		} else {
			resting = append(resting, listing.Named{Name: name, Found: f})
		}
	}
	for _, problem := range problems {
		if unreadable, isOne := errors.AsType[summary.UnreadableError](problem); isOne {
			entries = append(entries, listing.Unreadable(all.nameOf(unreadable.Dir), problem))
		}
	}
	return append(entries, all.entries.Entries(resting)...)
}
