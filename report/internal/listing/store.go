package listing

import (
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

const storeEvery = 10 * time.Second

// Days are the lengths of time that a store can be listed for.
var Days = []int{1, 7, 30, 90, 365}

// Store lists the jobs of a store.
type Store struct {
	Dir string

	mutex  sync.Mutex
	listed map[int]*stored
}

type stored struct {
	entries  []*Entry
	problems []error
	until    time.Time
}

// Entries has the jobs that are running, or ended in the last so many days.
func (s *Store) Entries(days int) ([]*Entry, []error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	began := time.Now()
	s.listed = lo.OmitBy(s.listed, func(_ int, known *stored) bool { return began.After(known.until) })
	if s.listed[days] == nil {
		s.listed[days] = readStore(s.Dir, began.AddDate(0, 0, -days))
		s.listed[days].until = time.Now().Add(max(storeEvery, 10*time.Since(began)))
	}
	return s.listed[days].entries, s.listed[days].problems
}

func readStore(store string, since time.Time) *stored {
	s := &stored{}
	var adding sync.Mutex
	problems, err := jobs.List(store, jobs.Query{Since: since, WithRunning: true}, func(uid string, all []jobs.Job) {
		entries := lo.Map(all, func(j jobs.Job, _ int) *Entry { return ofJob(j, uid) })
		adding.Lock()
		defer adding.Unlock()
		s.entries = append(s.entries, entries...)
	})
	if s.problems = jobs.WithoutClosed(problems); err != nil {
		s.problems = []error{err}
	}
	return s
}

func ofJob(j jobs.Job, uid string) *Entry {
	first := j.Rows[0]
	e := &Entry{
		Name: strings.TrimSpace(first.JobID + " " + ptr.Deref(first.Name, "")), Started: first.Start,
		Job: &Job{first.JobID, ptr.Deref(first.Cluster, ""), uid},
	}
	for _, row := range j.Rows {
		e.Steps = stats.Larger(e.Steps, row.Steps)
	}
	switch state, last := jobs.StateOf(j.Rows); {
	case state == jobs.Running && time.Since(last) > jobs.QuietAfter:
		e.State = State{string(follow.Stale), "its nodes have gone silent", true}
	case state == jobs.Running:
		e.Word = string(follow.Live)
	case state == "COMPLETED":
		e.Word = string(follow.Finished)
	case state == "":
		e.Word = "ended"
	default:
		// The scheduler's own word, such as TIMEOUT.
		e.State = State{Word: strings.ToLower(strings.ReplaceAll(state, "_", " ")), IsBad: true}
	}
	e.describe(j)
	return e
}
