package serve

import (
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/html"
	"github.com/gpuprof/gpuprof/report/internal/jobs"
)

// A stored job is looked up again every lookUpEvery.
const lookUpEvery = 20 * time.Second

var errNoDirectory = errors.New("the job's run directory cannot be read here; `gpuprof report --job` has what the store kept")

// run is one in a directory, or a stored job, which may have one.
type run struct {
	runs      *runs
	dir, name string
	// query chooses it, where the server has several.
	query url.Values
	// asked is guarded by the runs' mutex.
	asked time.Time

	mutex    sync.Mutex
	stored   []jobs.Row
	lookedUp time.Time
	follower *follow.Follower
	view     *follow.View
	// pages are those of view.
	pages map[pageKey]*html.Page
}

// pageKey has a node, or none for the whole run, and the token for the links, or none for the owner.
type pageKey struct{ node, token string }

func (r *run) latest() (*follow.View, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.poll()
}

func (r *run) poll() (_ *follow.View, err error) {
	if r.query.Has("job") {
		err = r.lookUp()
	} else if r.follower == nil {
		r.follower, err = r.runs.listing.Follow(r.dir)
	}
	if err != nil {
		return nil, err
	}
	if view := r.follower.Poll(); view != r.view {
		r.view, r.pages = view, map[pageKey]*html.Page{}
	}
	return r.view, nil
}

// lookUp finds a job's rows, and follows its run directory if that still has the job in it.
func (r *run) lookUp() (err error) {
	if time.Since(r.lookedUp) > lookUpEvery {
		var problems []error
		r.stored, problems, err = jobs.Find(r.runs.store.Dir, r.query.Get("job"), r.query.Get("cluster"), r.query.Get("uid"))
		if err != nil {
			return err
		}
		if len(problems) > 0 {
			// The page would lack a node without a word.
			return fmt.Errorf("cannot read all of the store: %w; try again, or ask your administrator", problems[0])
		}
		r.lookedUp, r.view = time.Now(), nil
		if dirs := jobs.RunDirs(r.stored); r.follower == nil && len(dirs) > 0 {
			r.follower, _ = follow.Open(dirs...) // The store's own report stands in for a run that is gone.
		}
		if r.follower != nil && len(r.stored) > 0 && !jobs.WithMostNodes(r.stored).IsIn(r.follower.Poll().Report) {
			r.follower = nil
		}
	}
	switch {
	case len(r.stored) == 0:
		return fmt.Errorf("the store has no job %q that you may read; see the list at /", r.query.Get("job"))
	case r.follower == nil:
		return errNoDirectory
	}
	return nil
}

// page is drawn once for all clients.
func (r *run) page(key pageKey) (*html.Page, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	links := &html.Links{Token: key.token, Of: r.query}
	view, err := r.poll()
	if errors.Is(err, errNoDirectory) {
		return html.KeptPage(r.stored, links)
	} else if err != nil || r.pages[key] != nil {
		return r.pages[key], err
	}
	page, err := html.LivePage(&html.Served{View: view, Links: links, Name: r.name, Stored: r.stored}, key.node)
	if err == nil {
		r.pages[key] = page
	}
	return page, err
}
