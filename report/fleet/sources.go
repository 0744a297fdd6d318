package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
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
	var adding sync.Mutex
	problems, err := jobs.List(dir, jobs.Query{Since: since, WithHealth: t.isOfHardware() || t.By == "finding"}, func(_ string, all []jobs.Job) {
		adding.Lock()
		defer adding.Unlock()
		for _, j := range all {
			t.add(j)
		}
	})
	if errors.Is(errors.Join(problems...), jobs.ErrClosed) {
		problems = append(jobs.WithoutClosed(problems), jobs.ErrClosed)
	}
	t.skip(problems)
	slices.Sort(t.Skipped)
	return err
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
