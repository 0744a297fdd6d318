package serve

import (
	"errors"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/html"
	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/listing"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A run that nobody has asked about for forgottenAfter is read again when somebody does.
	forgottenAfter = 5 * time.Minute
	// maxUnfinished is how many of a list's runs are followed for it, and for /metrics.
	maxUnfinished = 64
)

// runs is the one run that is served, or those below some directories, or a store's. Nothing is read until somebody asks.
type runs struct {
	listing *follow.Listing
	single  *run
	entries listing.Runs
	store   listing.Store

	mutex sync.Mutex
	// followed is by the query that chooses each.
	followed map[string]*run
}

func openRuns(dirs []string, newest bool) (*runs, error) {
	all := &runs{listing: &follow.Listing{Roots: dirs}, followed: map[string]*run{}}
	if err := all.listing.Check(); err != nil {
		return nil, err
	}
	if all.store.Dir = dirs[0]; all.isStore() {
		return all, nil
	}
	found, _ := all.listing.Runs()
	areRuns := lo.EveryBy(dirs, trace.IsRun)
	if len(found) > 0 && newest || len(found) == 1 && areRuns {
		all.single = &run{runs: all, dir: found[0].Dirs[0]}
		_, err := all.single.latest()
		return all, err
	}
	return all, nil
}

func (all *runs) isStore() bool { return len(all.listing.Roots) == 1 && jobs.IsStore(all.store.Dir) }

// nameOf is short where there is one directory of runs.
func (all *runs) nameOf(dir string) string {
	if roots := all.listing.Roots; len(roots) == 1 {
		dir, _ = filepath.Rel(roots[0], dir)
	}
	return filepath.ToSlash(dir)
}

// follow gives the run that a query has chosen before, or else the new one.
func (all *runs) follow(next *run) *run {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	maps.DeleteFunc(all.followed, func(_ string, r *run) bool { return time.Since(r.asked) > forgottenAfter })
	key := next.query.Encode()
	if all.followed[key] == nil {
		all.followed[key] = next
	}
	all.followed[key].asked = time.Now()
	return all.followed[key]
}

func (all *runs) followDir(dir string) *run {
	name := all.nameOf(dir)
	return all.follow(&run{runs: all, dir: dir, name: name, query: url.Values{"run": {name}}})
}

// current has the views that /metrics shows.
func (all *runs) current() []*follow.View {
	if all.single != nil {
		view, _ := all.single.latest() // It is nil for a run that cannot be read.
		return lo.Compact([]*follow.View{view})
	}
	if all.isStore() {
		return nil
	}
	found, _ := all.listing.Runs()
	isShown := func(f summary.Found) bool { return !f.Closed() || f.Dirs[0] == found[0].Dirs[0] }
	return slices.Collect(maps.Values(all.views(found, isShown)))
}

// views follows the first runs that are wanted, and gives them by name.
func (all *runs) views(found []summary.Found, isWanted func(summary.Found) bool) map[string]*follow.View {
	views := map[string]*follow.View{}
	for _, f := range found {
		if !isWanted(f) || len(views) == maxUnfinished {
			continue
		}
		r := all.followDir(f.Dirs[0])
		if view, err := r.latest(); err == nil {
			views[r.name] = view
		}
	}
	return views
}

// chosen gives nil for a query that asks for the list. It takes a run's name only from that list, and never as a path.
func (all *runs) chosen(query url.Values) (*run, error) {
	switch {
	case all.single != nil:
		return all.single, nil
	case query.Has("job") && all.isStore():
		own := url.Values{"job": {query.Get("job")}, "cluster": {query.Get("cluster")}, "uid": {query.Get("uid")}}
		return all.follow(&run{runs: all, name: "job " + query.Get("job"), query: own}), nil
	case !query.Has("run") && !query.Has("job"):
		return nil, nil
	}
	found, _ := all.listing.Runs()
	for _, f := range found {
		if slices.ContainsFunc(f.Dirs, func(dir string) bool { return all.nameOf(dir) == query.Get("run") }) {
			return all.followDir(f.Dirs[0]), nil
		}
	}
	return nil, errors.New("there is no such run here; it may have been moved or removed, so see the list at /")
}

func (all *runs) page(query url.Values) (*html.Page, error) {
	switch r, err := all.chosen(query); {
	case err != nil:
		return nil, err
	case r != nil:
		return r.page(pageKey{node: query.Get("node"), token: query.Get("token")})
	}
	return html.FleetPage(all.fleet(query), query, &html.Links{Token: query.Get("token")})
}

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
