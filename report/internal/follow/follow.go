// Package follow keeps up with a run directory while it is written, for the live views.
package follow

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// Every is how often to call Poll.
	Every = 300 * time.Millisecond
	// Work that took some time is not done again for restShare times as long, so that a large run costs a share of one core.
	restShare = 3
	listEvery = time.Second
)

// Follower is not safe for concurrent use, but the views that it gives are.
type Follower struct {
	// dir is one of the run's directories, and find gives them all.
	dir       string
	find      func() []string
	dirs      map[string]*trace.Run
	recorders map[string]*recorder
	whole     *summary.Summary
	// window has the rows since windowStart, if it is not nil.
	window      *summary.Summary
	windowStart time.Time
	now         now

	view                            *View
	problem                         error
	outdated, changed               bool
	nextPoll, nextList, nextRebuild time.Time
}

type recorder struct {
	// home is the directory that it writes in.
	home *trace.Run
	// saved is its manifest file, and latest that or a newer one from its feed.
	saved, latest trace.Manifest
	// reader is nil if its rows come from the tables. seen is the last entry that it has given, through any reader.
	reader *summary.FeedReader
	seen   uint64
	// heard is when it last wrote, by this machine's clock if that was seen to happen.
	heard time.Time
}

// Open reads the run in some directories so far.
func Open(dirs ...string) (*Follower, error) {
	return open(dirs[0], func() []string { return dirs })
}

func open(dir string, find func() []string) (*Follower, error) {
	f := &Follower{dir: dir, find: find, recorders: map[string]*recorder{}, now: newNow()}
	f.Poll()
	if f.view == nil {
		return nil, f.problem
	}
	return f, nil
}

// ResetWindow starts View.Window now, or with false, does away with it.
func (f *Follower) ResetWindow(on bool) {
	f.window, f.windowStart, f.changed, f.nextPoll = nil, time.Now(), true, time.Time{}
	if on {
		f.window = summary.New()
	}
}

// Poll reads what is new. It gives the same view as before if nothing that a view shows has changed.
func (f *Follower) Poll() *View {
	began := time.Now()
	if began.Before(f.nextPoll) {
		return f.view
	}
	// A snapshot with a valid checksum may still be malformed.
	defer func() {
		if problem := recover(); problem != nil {
			f.problem = fmt.Errorf("cannot follow %s: %v; use `gpuprof report`", f.dir, problem)
			f.outdated = true
			f.nextPoll = began.Add(time.Minute)
		}
	}()
	if !began.Before(f.nextList) || f.outdated {
		f.list()
		f.nextList = began.Add(listEvery)
	}
	for name, r := range f.recorders {
		f.catchUp(name, r)
	}
	if f.outdated && f.problem == nil && !began.Before(f.nextRebuild) {
		f.rebuild()
		f.nextRebuild = time.Now().Add(restShare * time.Since(began))
		began = time.Now()
	}
	f.view, f.changed = f.describe(), false
	f.nextPoll = time.Now().Add(max(restShare*time.Since(began), Every/2))
	return f.view
}

func (f *Follower) inOrder() []*trace.Run {
	dirs := lo.Map(slices.Sorted(maps.Keys(f.dirs)), func(dir string, _ int) *trace.Run { return f.dirs[dir] })
	return summary.NewestFirst(dirs)
}

// list reads only the manifests that have changed.
func (f *Follower) list() {
	dirs := map[string]*trace.Run{}
	f.problem = nil
	for _, dir := range f.find() {
		if known := f.dirs[dir]; known != nil {
			dirs[dir], f.problem = known.Reopen()
		} else {
			dirs[dir], f.problem = trace.Open(dir)
		}
		if f.problem != nil {
			return
		}
	}
	// A directory may have been removed, or made again for another run.
	for dir, known := range f.dirs {
		if dirs[dir] == nil || dirs[dir].Manifests[0].RunID != known.Manifests[0].RunID {
			f.recorders, f.now, f.window = map[string]*recorder{}, newNow(), nil
		}
	}
	f.dirs = dirs
	taken := map[string]bool{}
	for _, dir := range f.inOrder() {
		f.takeManifests(dir, taken)
	}
}

// takeManifests passes over the recorders that are taken, of which this directory has only a copy.
func (f *Follower) takeManifests(dir *trace.Run, taken map[string]bool) {
	for _, m := range dir.Manifests {
		if taken[m.Recorder] {
			continue
		}
		taken[m.Recorder] = true
		r := f.recorders[m.Recorder]
		if r == nil {
			r = &recorder{heard: m.UpdatedAt}
			f.recorders[m.Recorder] = r
		} else if m.UpdatedAt.Equal(r.saved.UpdatedAt) && m.Closed == r.saved.Closed {
			continue
		} else {
			r.heard = time.Now()
		}
		r.home = dir
		r.saved, f.outdated, f.changed = m, f.outdated || m.Closed || r.reader == nil, true
		r.latest.Hardware = m.Hardware
		if m.Closed || !m.UpdatedAt.Before(r.latest.UpdatedAt) {
			r.latest = m
		}
	}
}

func (f *Follower) catchUp(name string, r *recorder) {
	if r.saved.Closed {
		return
	}
	err := f.withFeed(name, func(file io.ReaderAt, written time.Time) error {
		if r.reader == nil {
			// A feed that has appeared since is worth one try.
			f.outdated = f.outdated || r.seen == 0 && written.After(f.nextRebuild) && time.Since(r.saved.StartedAt) < staleAfter
			return nil
		}
		entries, err := r.reader.Read(file)
		for _, e := range entries {
			f.whole.Add(e.Rows)
			f.take(r, e)
			r.heard = time.Now()
		}
		return err
	})
	if errors.Is(err, summary.ErrFeedLost) {
		r.reader, f.outdated = nil, true
	} else if err != nil && r.reader != nil {
		f.nextList = time.Time{} // It may have closed.
	}
}

// withFeed opens the file each time, which is what makes NFS show what is new in it.
func (f *Follower) withFeed(name string, use func(file io.ReaderAt, written time.Time) error) error {
	file, err := f.recorders[name].home.Feed(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return use(file, info.ModTime())
}

// take gives an entry to all but the whole summary, unless they have had it.
func (f *Follower) take(r *recorder, e summary.FeedEntry) {
	if e.Number <= r.seen {
		return
	}
	r.seen, f.changed = e.Number, true
	f.now.add(e.Rows)
	if f.window != nil {
		f.window.Add(e.Rows)
	}
	if e.Manifest != nil && !r.saved.Closed {
		r.latest, r.latest.Hardware = *e.Manifest, r.saved.Hardware
	}
}

// rebuild starts again from each recorder's snapshot or, if it has none that this build can read, from its tables.
func (f *Follower) rebuild() {
	for _, r := range f.recorders {
		r.reader = nil
	}
	f.whole = summary.Assemble(f.inOrder(), func(m trace.Manifest) (part *summary.Summary) {
		_ = f.withFeed(m.Recorder, func(file io.ReaderAt, written time.Time) error {
			part = f.join(f.recorders[m.Recorder], file, written)
			return nil
		})
		return part
	})
	f.outdated, f.changed = false, true
}

func (f *Follower) join(r *recorder, file io.ReaderAt, written time.Time) *summary.Summary {
	var reader summary.FeedReader
	state, covered, entries, err := reader.Join(file)
	part := summary.Restore(state)
	if err != nil || part == nil {
		return nil
	}
	r.reader = &reader
	if r.seen == 0 {
		r.heard = written
	}
	for _, e := range entries {
		f.take(r, e)
		if e.Number > covered {
			part.Add(e.Rows)
		}
	}
	return part
}
