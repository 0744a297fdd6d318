package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/summary"
)

const maxDepth = 4

func (t *table) skip(problems []error) {
	for _, problem := range problems {
		t.Skipped = append(t.Skipped, problem.Error())
	}
}

func (t *table) addStore(dir string, since time.Time) error {
	users, areAll, err := jobs.Users(dir, jobs.Ended)
	if err != nil {
		return err
	}
	if !areAll {
		t.skip([]error{errors.New("other users' jobs, which you may not read")})
	}
	read := func(user string) ([]jobs.Health, []error) { return jobs.Since(user, since, t.isOfHardware()) }
	t.skip(jobs.InParallel(users, read, func(rows []jobs.Health) {
		rows = slices.DeleteFunc(rows, func(r jobs.Health) bool { return r.End.Before(since) })
		for _, attempt := range attemptsIn(rows) {
			t.add(job{rows: attempt})
		}
	}))
	slices.Sort(t.Skipped)
	return nil
}

// attemptsIn gives together the rows of each time that a job ran.
func attemptsIn(rows []jobs.Health) (attempts [][]jobs.Health) {
	byJob := func(a, b jobs.Health) int {
		return cmp.Or(strings.Compare(a.JobID, b.JobID), strings.Compare(ptr.Deref(a.Cluster, ""), ptr.Deref(b.Cluster, "")))
	}
	slices.SortFunc(rows, func(a, b jobs.Health) int {
		return cmp.Or(byJob(a, b), a.Start.Compare(b.Start), strings.Compare(a.Node, b.Node), b.End.Compare(a.End))
	})
	// A node that could not tell whether the store took a row has sent it again.
	rows = slices.CompactFunc(rows, func(a, b jobs.Health) bool { return byJob(a, b) == 0 && a.Start.Equal(b.Start) && a.Node == b.Node })
	for len(rows) > 0 {
		n := 1
		for n < len(rows) && byJob(rows[0], rows[n]) == 0 && rows[n].Start.Before(rows[0].End) {
			n++
		}
		attempts, rows = append(attempts, rows[:n]), rows[n:]
	}
	return attempts
}

func (t *table) addRuns(dirs []string, since time.Time) error {
	runs, problems := summary.Find(maxDepth, dirs...)
	if len(runs) == 0 {
		none := fmt.Errorf("there is no run in or below %s, and no stored job; name the directory that holds them", strings.Join(dirs, ", "))
		return cmp.Or(append(problems, none)...)
	}
	// Simulated runs count only where there is nothing else.
	t.Simulated = len(t.byName) == 0 && !slices.ContainsFunc(runs, func(r summary.Found) bool { return !r.Simulated })
	for _, run := range runs {
		r, err := run.Figures()
		if err == nil && r.Simulated != t.Simulated {
			err = fmt.Errorf("%s is simulated", run.Dirs[0])
		}
		if err != nil {
			problems = append(problems, err)
		} else if j := jobOf(run.Dirs[0], r); !j.rows[0].End.Before(since) {
			t.add(j)
		}
	}
	t.skip(problems)
	return nil
}

// jobOf gives a run the rows that a store would have.
func jobOf(dir string, r *model.Report) job {
	var whole jobs.Row
	whole.Judge(r)
	whole.JobID, whole.User = filepath.Clean(dir), r.Job.User
	whole.End = ptr.Deref(r.Job.StartedAt, time.Time{}).Add(time.Duration(ptr.Deref(r.Job.RecordedNS, 0)))
	if s := r.Job.Scheduled; s != nil {
		whole.JobID, whole.Name, whole.Account, whole.Partition = s.ID, s.Name, s.Account, s.Queue
	}
	if who := r.Job.User; who != nil && strings.Trim(*who, "0123456789") == "" {
		if account, err := user.LookupId(*who); err == nil {
			whole.User = &account.Username
		}
	}
	hosts := slices.Clone(r.Job.Hosts)
	for _, card := range r.GPUs {
		hosts = append(hosts, card.Host)
	}
	if len(hosts) == 0 {
		hosts = []string{"unknown"}
	}
	j := job{dir: dir}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		row := whole.Health
		row.Node = host
		cards := slices.DeleteFunc(slices.Clone(r.GPUs), func(g model.GPU) bool { return g.Host != host })
		if r.Time != nil && len(cards) > 0 {
			row.AddCards(cards, ptr.Deref(r.Time.GPUHours, 0)/float64(len(r.GPUs)))
		}
		row.NoteCards(cards, r.Findings)
		j.rows = append(j.rows, row)
	}
	return j
}
