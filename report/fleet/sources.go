package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/jobs"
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
		for _, attempt := range jobs.Attempts(rows) {
			t.add(attempt)
		}
	}))
	slices.Sort(t.Skipped)
	return nil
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
		} else if j := jobs.OfRun(run.Dirs[0], r); !j.Rows[0].End.Before(since) {
			t.add(j)
		}
	}
	t.skip(problems)
	return nil
}
