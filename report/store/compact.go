package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/jobs"
)

// A running job's row is written every few minutes, unless its node has died.
const lostAfter = 24 * time.Hour

// Compact merges each user's files for each month, and removes the months that ended over keep ago, unless that is 0.
// It may run at any time. It goes on past a damaged file, which it leaves and names in its error.
func Compact(dir string, keep time.Duration) error {
	if _, _, err := jobs.Users(dir, jobs.Ended); err != nil {
		return err
	}
	return asOwner(dir, func() error {
		running, problems := usersIn(dir, jobs.Live)
		for _, user := range running {
			problems = errors.Join(problems, keepLost(dir, user))
		}
		users, err := usersIn(dir, jobs.Ended)
		problems = errors.Join(problems, err)
		for _, user := range users {
			problems = errors.Join(problems, expire(user, keep))
			months, err := jobs.Subdirs(user, "month=")
			for _, month := range months {
				err = errors.Join(err, unlessBusy(jobs.Merge(month, 2)))
			}
			problems = errors.Join(problems, err)
		}
		return problems
	})
}

// usersIn is empty for a tree that no job has made yet.
func usersIn(store, tree string) ([]string, error) {
	users, err := jobs.Subdirs(filepath.Join(store, tree), "uid=")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return users, err
}

func unlessBusy(err error) error {
	if errors.Is(err, jobs.ErrBusy) {
		return nil
	}
	return err
}

func expire(user string, keep time.Duration) error {
	months, err := jobs.Subdirs(user, "month=")
	for _, month := range months {
		if keep > 0 && filepath.Base(month) < jobs.MonthOf(time.Now().Add(-keep)) {
			err = errors.Join(err, os.RemoveAll(month))
		}
	}
	return err
}

// keepLost moves the last word of jobs whose node died to the ended ones, with no state.
func keepLost(store, user string) error {
	var uid uint32
	if _, err := fmt.Sscanf(filepath.Base(user), "uid=%d", &uid); err != nil {
		return nil
	}
	paths, err := jobs.Files(user)
	for _, path := range paths {
		if info, gone := os.Stat(path); gone != nil || time.Since(info.ModTime()) < lostAfter {
			continue
		}
		rows, problem := jobs.ReadFile(path)
		for _, row := range rows {
			var dir string
			if dir, _, problem = makeUserDir(store, jobs.Ended, uid); problem == nil {
				row.State = nil
				problem = save(filepath.Join(dir, jobs.MonthOf(row.End)), jobs.NewName(row.Identity), row)
			}
		}
		if problem == nil {
			problem = os.Remove(path)
		}
		if !errors.Is(problem, fs.ErrNotExist) {
			err = errors.Join(err, problem)
		}
	}
	return err
}
