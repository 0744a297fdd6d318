package jobs

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
)

// A shared file system answers many requests at once.
const readers = 8

// inParallel joins what do gives for each item, in their order.
func inParallel[T, R any](items []T, do func(T) ([]R, []error)) ([]R, []error) {
	results, problems := make([][]R, len(items)), make([][]error, len(items))
	var group errgroup.Group
	group.SetLimit(readers)
	for i, item := range items {
		group.Go(func() error {
			results[i], problems[i] = do(item)
			return nil
		})
	}
	_ = group.Wait()
	return slices.Concat(results...), slices.Concat(problems...)
}

// IsStore tells a store from a directory of runs.
func IsStore(dir string) bool {
	return slices.ContainsFunc([]string{Ended, Live}, func(tree string) bool {
		users, _ := subdirs(filepath.Join(dir, tree), "uid=")
		return len(users) > 0
	})
}

// Folder has a user's jobs that ended in a Month, as MonthOf names it. With none, it has those that are running.
type Folder struct{ Path, UID, Month string }

// ErrClosed is wrapped by the problem for a user whose jobs this one may not read.
var ErrClosed = errors.New("other users' jobs, which you may not read")

// Folders lists those in a tree of the store: of one user or, if uid is empty, of all.
func Folders(store, tree, uid string) (_ []Folder, problems []error, _ error) {
	if _, err := os.Stat(store); err != nil {
		const remedy = "name it with --store, or ask your administrator where it is"
		return nil, nil, fmt.Errorf("cannot open the store: %w; %s", err, remedy)
	}
	var users []string
	if number, err := strconv.ParseUint(uid, 10, 32); err == nil {
		users = []string{UserDir(store, tree, uint32(number))}
	} else if uid == "" {
		if users, err = subdirs(filepath.Join(store, tree), "uid="); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, fmt.Errorf("cannot open the store: %w; ask your administrator for access", err)
		}
	}
	all, problems := inParallel(users, func(user string) ([]Folder, []error) {
		uid := strings.TrimPrefix(filepath.Base(user), "uid=")
		months, err := subdirs(user, "month=")
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil, nil
		case errors.Is(err, fs.ErrPermission):
			return nil, []error{fmt.Errorf("%w: %w", ErrClosed, err)}
		case err != nil:
			return nil, []error{err}
		case tree == Live:
			return []Folder{{user, uid, ""}}, nil
		}
		return lo.Map(months, func(month string, _ int) Folder { return Folder{month, uid, filepath.Base(month)} }), nil
	})
	return all, problems, nil
}

// WithoutClosed leaves out the problems that wrap ErrClosed, since most users may read only their own jobs.
func WithoutClosed(problems []error) []error {
	return slices.DeleteFunc(problems, func(err error) bool { return errors.Is(err, ErrClosed) })
}

func groupBy(folders []Folder, key func(Folder) string) [][]Folder {
	byKey := lo.GroupBy(folders, key)
	return lo.Map(slices.Sorted(maps.Keys(byKey)), func(key string, _ int) []Folder { return byKey[key] })
}

// Query chooses among a store's jobs.
type Query struct {
	// Since leaves out those that ended earlier.
	Since       time.Time
	WithRunning bool
	// Without WithHealth, rows have only their Usage, which is quicker to read.
	WithHealth bool
}

// List gives take the jobs of each user, from several goroutines at once.
func List(store string, q Query, take func(uid string, all []Job)) (problems []error, _ error) {
	columns := lo.Ternary(q.WithHealth, readAll[Health, Health], readAll[Usage, Health])
	var folders []Folder
	for _, tree := range lo.Ternary(q.WithRunning, []string{Live, Ended}, []string{Ended}) {
		found, unlisted, err := Folders(store, tree, "")
		if err != nil {
			return nil, err
		}
		folders, problems = append(folders, found...), append(problems, unlisted...)
	}
	folders = slices.DeleteFunc(folders, func(f Folder) bool { return f.Month != "" && f.Month < MonthOf(q.Since) })
	// A job's nodes end one by one, so its rows may be in several of its user's folders.
	byUser := groupBy(folders, func(f Folder) string { return f.UID })
	_, unread := inParallel(byUser, func(own []Folder) (_ []struct{}, problems []error) {
		var all []Health
		for _, folder := range own {
			rows, errs := readDir(folder.Path, func(string) bool { return true }, columns)
			rows = slices.DeleteFunc(rows, func(r Health) bool { return folder.Month != "" && r.End.Before(q.Since) })
			all, problems = joined(all, rows), append(problems, errs...)
		}
		take(own[0].UID, Attempts(redactNames(all)))
		return nil, problems
	})
	return append(problems, unread...), nil
}
