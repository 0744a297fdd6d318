package listing

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	// A page waits for runs to be read for at most firstWait, and then lists them without their figures.
	firstWait = 2 * time.Second
	// A run's files may be damaged, or mended, with no change to its manifests.
	rereadAfter = 5 * time.Minute
)

// StateOf tells a run that failed, or lost files, from one that finished well.
func StateOf(r *model.Report, state follow.State) State {
	damage := lo.Ternary(len(r.Damaged) > 0, units.Counted(len(r.Damaged), "damaged file"), "")
	switch failure := r.Failure(); {
	case state == follow.Stale:
		return State{string(state), cmp.Or(damage, "a recorder is stopped, killed or cut off"), true}
	case state != follow.Finished:
		return State{Word: string(state), Why: damage}
	case failure != "" && damage != "":
		return State{"failed", failure + "; " + damage, true}
	case failure != "":
		return State{"failed", failure, true}
	case damage != "":
		return State{"damaged", damage, true}
	}
	return State{Word: string(state)}
}

// OfRun describes a run that has been read.
func OfRun(name string, r *model.Report, state follow.State) *Entry {
	e := &Entry{
		Name: name, Command: r.Job.Command, State: StateOf(r, state),
		Started: ptr.Deref(r.Job.StartedAt, time.Time{}), Simulated: r.Simulated,
		Steps: lo.EmptyableToPtr(r.Steps.Count),
	}
	e.describe(jobs.OfRun(name, r))
	return e
}

// Unreadable describes a run that cannot be read.
func Unreadable(name string, why error) *Entry {
	e := &Entry{Name: name, State: State{"unreadable", why.Error(), true}}
	e.index()
	return e
}

func unread(name string, run summary.Found) *Entry {
	e := &Entry{
		Name: name, Command: run.Command, State: State{Word: "being read"},
		Started: run.StartedAt, User: ptr.Deref(jobs.UserName(run.User), ""), Simulated: run.Simulated,
	}
	e.index()
	return e
}

// Named is a run with its name in the list.
type Named struct {
	Name string
	summary.Found
}

func (n Named) version() string {
	return fmt.Sprint(n.Dirs, n.UpdatedAt.UnixNano(), n.Closed(), n.MayBeRecording())
}

// Runs reads runs one at a time, away from any request, and keeps only their entries. Its zero value has none.
type Runs struct {
	mutex sync.Mutex
	known map[string]read
	// reading is closed when the runs that were outdated have been read. It is nil in between.
	reading chan struct{}
}

type read struct {
	*Entry
	version string
	until   time.Time
}

// Entries has one for each run.
func (all *Runs) Entries(runs []Named) (entries []*Entry) {
	if done := all.refresh(runs); done != nil {
		select {
		case <-done:
		case <-time.After(firstWait):
		}
	}
	all.mutex.Lock()
	defer all.mutex.Unlock()
	for _, run := range runs {
		if known, isRead := all.known[run.Name]; isRead {
			entries = append(entries, known.Entry)
		} else {
			entries = append(entries, unread(run.Name, run.Found))
		}
	}
	return entries
}

// refresh gives nil unless it has begun to read.
func (all *Runs) refresh(runs []Named) chan struct{} {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if all.reading != nil {
		return nil
	}
	known := make(map[string]read, len(runs))
	var outdated []Named
	for _, run := range runs {
		last, isRead := all.known[run.Name]
		if isRead {
			known[run.Name] = last
		}
		if last.version != run.version() || time.Now().After(last.until) {
			outdated = append(outdated, run)
		}
	}
	all.known = known
	if outdated == nil {
		return nil
	}
	all.reading = make(chan struct{})
	go all.read(outdated)
	return all.reading
}

func (all *Runs) read(runs []Named) {
	for _, run := range runs {
		began := time.Now()
		entry := entryOf(run)
		// However many there are, reading them again takes at most a tenth of the time.
		until := time.Now().Add(max(rereadAfter, 10*time.Duration(len(runs))*time.Since(began)))
		all.mutex.Lock()
		all.known[run.Name] = read{entry, run.version(), until}
		all.mutex.Unlock()
	}
	all.mutex.Lock()
	defer all.mutex.Unlock()
	close(all.reading)
	all.reading = nil
}

func entryOf(run Named) *Entry {
	r, err := run.Figures()
	switch {
	case err != nil:
		return Unreadable(run.Name, err)
	case run.Closed():
		return OfRun(run.Name, r, follow.Finished)
	case run.MayBeRecording():
		return OfRun(run.Name, r, "unfinished")
	}
	return OfRun(run.Name, r, follow.Stale)
}
