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
	// As the store's owner, a missing store would be made.
	if _, _, err := jobs.Folders(dir, jobs.Ended, ""); err != nil {
		return err
	}
	return asOwner(dir, func() error {
		lost := eachFolder(dir, jobs.Live, "", func(f jobs.Folder) error { return keepLost(dir, f) })
		return errors.Join(lost, eachFolder(dir, jobs.Ended, "", func(f jobs.Folder) error {
			if isExpired(f, keep) {
				return os.RemoveAll(f.Path)
			}
			return jobs.Merge(f.Path, 2)
		}))
	})
}

func eachFolder(store, tree, uid string, do func(jobs.Folder) error) error {
	folders, problems, err := jobs.Folders(store, tree, uid)
	for _, folder := range folders {
		problems = append(problems, do(folder))
	}
	return errors.Join(append(problems, err)...)
}

func isExpired(f jobs.Folder, keep time.Duration) bool {
	return keep > 0 && f.Month < jobs.MonthOf(time.Now().Add(-keep))
}

// keepLost moves the last rows of jobs whose node died to the ended ones, with no state.
func keepLost(store string, running jobs.Folder) error {
	var uid uint32
	if _, err := fmt.Sscanf(running.UID, "%d", &uid); err != nil {
		return nil
	}
	paths, err := jobs.Files(running.Path)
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
