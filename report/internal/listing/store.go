package listing

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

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
	maps.DeleteFunc(s.listed, func(_ int, known *stored) bool { return began.After(known.until) })
	if s.listed[days] == nil {
		fresh := readStore(s.Dir, began.AddDate(0, 0, -days))
		fresh.until = time.Now().Add(max(storeEvery, 10*time.Since(began)))
		if s.listed == nil {
			s.listed = map[int]*stored{}
		}
		s.listed[days] = fresh
	}
	return s.listed[days].entries, s.listed[days].problems
}

// readStore takes a user's running and ended rows together, since a job's nodes end one by one.
func readStore(store string, since time.Time) *stored {
	s, uids := &stored{}, map[string]bool{}
	for _, tree := range []string{jobs.Live, jobs.Ended} {
		users, _, err := jobs.Users(store, tree)
		if err != nil {
			return &stored{problems: []error{err}}
		}
		for _, user := range users {
			uids[filepath.Base(user)] = true
		}
	}
	s.problems = jobs.InParallel(slices.Collect(maps.Keys(uids)), func(user string) (entries []*Entry, _ []error) {
		running, problems := jobs.Unended(filepath.Join(store, jobs.Live, user))
		ended, more := jobs.Since(filepath.Join(store, jobs.Ended, user), since, false)
		ended = slices.DeleteFunc(ended, func(r jobs.Health) bool { return r.End.Before(since) })
		for _, j := range jobs.Attempts(append(ended, running...)) {
			entries = append(entries, ofJob(j, strings.TrimPrefix(user, "uid=")))
		}
		// A user may have no job that has ended.
		return entries, slices.DeleteFunc(append(problems, more...), func(err error) bool { return errors.Is(err, fs.ErrNotExist) })
	}, func(entries []*Entry) { s.entries = append(s.entries, entries...) })
	// In order, so that the page changes only when the store does.
	slices.SortFunc(s.problems, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return s
}

func ofJob(j jobs.Job, uid string) *Entry {
	first := j.Rows[0]
	e := &Entry{
		Name: strings.TrimSpace(first.JobID + " " + ptr.Deref(first.Name, "")), Started: first.Start,
		Job: &Job{first.JobID, ptr.Deref(first.Cluster, ""), uid},
	}
	state, last := "", first.End
	for _, row := range j.Rows {
		state, e.Steps = cmp.Or(state, ptr.Deref(row.State, "")), stats.Larger(e.Steps, row.Steps)
		if row.IsRunning() {
			state = jobs.Running
		}
		if row.End.After(last) {
			last = row.End
		}
	}
	switch {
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
