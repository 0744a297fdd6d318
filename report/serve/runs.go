package serve

import (
	"errors"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/html"
	"github.com/gpuprof/gpuprof/report/internal/summary"
)

const (
	listEvery = 2 * time.Second
	// A run that nobody has asked about for forgottenAfter is read again when somebody does.
	forgottenAfter = 5 * time.Minute
	// maxUnfinished is how many of a list's runs are followed for it, and for /metrics.
	maxUnfinished = 64
)

// runs is the one run that is served, or those below a directory. Nothing is read until somebody asks.
type runs struct {
	dir    string
	single *run

	mutex    sync.Mutex
	found    []summary.Found
	nextList time.Time
	followed map[string]*run
}

type run struct {
	dir, name string
	// asked is guarded by the runs' mutex.
	asked time.Time

	mutex    sync.Mutex
	follower *follow.Follower
	view     *follow.View
	// pages are those of view, by node.
	pages map[string]*html.Page
}

func openRuns(dir string, newest bool) (*runs, error) {
	found, err := follow.Runs(dir)
	if err != nil {
		return nil, err
	}
	all := &runs{dir: dir, followed: map[string]*run{}}
	if first := found[0].Dirs[0]; newest || first == filepath.Clean(dir) {
		all.single = &run{dir: first}
		_, err = all.single.latest()
	}
	return all, err
}

func (r *run) latest() (_ *follow.View, err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.poll()
}

func (r *run) poll() (_ *follow.View, err error) {
	if r.follower == nil {
		if r.follower, err = follow.Open(r.dir); err != nil {
			return nil, err
		}
	}
	if view := r.follower.Poll(); view != r.view {
		r.view, r.pages = view, map[string]*html.Page{}
	}
	return r.view, nil
}

// page is drawn once for all clients.
func (r *run) page(node string) (*html.Page, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	view, err := r.poll()
	if err != nil || r.pages[node] != nil {
		return r.pages[node], err
	}
	page, err := html.LivePage(view, r.name, node)
	if err == nil {
		r.pages[node] = page
	}
	return page, err
}

func (all *runs) list() []summary.Found {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if began := time.Now(); began.After(all.nextList) {
		all.found, _ = follow.Runs(all.dir) // With none left, the page says so.
		all.nextList = time.Now().Add(max(listEvery, 10*time.Since(began)))
		maps.DeleteFunc(all.followed, func(_ string, r *run) bool { return time.Since(r.asked) > forgottenAfter })
	}
	return all.found
}

func (all *runs) nameOf(found summary.Found) string {
	name, _ := filepath.Rel(all.dir, found.Dirs[0])
	return filepath.ToSlash(name)
}

func (all *runs) follow(found summary.Found) *run {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	name := all.nameOf(found)
	if all.followed[name] == nil {
		all.followed[name] = &run{dir: found.Dirs[0], name: name}
	}
	all.followed[name].asked = time.Now()
	return all.followed[name]
}

// current has the views that /metrics shows, by name.
func (all *runs) current() map[string]*follow.View {
	chosen, views := []*run{all.single}, map[string]*follow.View{}
	if all.single == nil {
		chosen = nil
		for i, found := range all.list() {
			if (i == 0 || !found.Closed) && len(chosen) < maxUnfinished {
				chosen = append(chosen, all.follow(found))
			}
		}
	}
	for _, r := range chosen {
		if view, err := r.latest(); err == nil {
			views[r.name] = view
		}
	}
	return views
}

// page takes a run's name only from the list, and never as a path.
func (all *runs) page(query url.Values) (*html.Page, error) {
	if all.single != nil {
		return all.single.page(query.Get("node"))
	}
	found := all.list()
	if query.Has("run") {
		at := slices.IndexFunc(found, func(f summary.Found) bool { return all.nameOf(f) == query.Get("run") })
		if at < 0 {
			return nil, errors.New("there is no such run here; see the list at /")
		}
		return all.follow(found[at]).page(query.Get("node"))
	}
	views := all.current()
	var listed []html.Listed
	for _, f := range found {
		listed = append(listed, html.Listed{Name: all.nameOf(f), Found: f, View: views[all.nameOf(f)]})
	}
	return html.ListPage(all.dir, listed)
}
