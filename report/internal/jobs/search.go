package jobs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

// A shared file system answers many requests at once.
const readers = 8

// IsStore tells a store from a directory of runs.
func IsStore(dir string) bool {
	for _, tree := range []string{Ended, Live} {
		if users, _ := Subdirs(filepath.Join(dir, tree), "uid="); len(users) > 0 {
			return true
		}
	}
	return false
}

// Users lists the directories of a tree that this user may read, and says whether there are others.
func Users(store, tree string) (dirs []string, areAll bool, _ error) {
	if _, err := os.Stat(store); err != nil {
		return nil, false, fmt.Errorf("cannot open the store: %w; name it with --store, or ask your administrator where it is", err)
	}
	all, err := Subdirs(filepath.Join(store, tree), "uid=")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, false, fmt.Errorf("cannot open the store: %w; ask your administrator for access", err)
	}
	for _, dir := range all {
		// Reading it will tell of any other failure.
		if err := withDir(dir, func(storeFile) error { return nil }); !errors.Is(err, fs.ErrPermission) {
			dirs = append(dirs, dir)
		}
	}
	return dirs, len(dirs) == len(all), nil
}

// InParallel calls do for each item, and gives take the results one at a time.
func InParallel[T any](items []string, do func(string) (T, []error), take func(T)) (problems []error) {
	var group errgroup.Group
	var taking sync.Mutex
	group.SetLimit(readers)
	for _, item := range items {
		group.Go(func() error {
			result, errs := do(item)
			taking.Lock()
			defer taking.Unlock()
			take(result)
			problems = append(problems, errs...)
			return nil
		})
	}
	_ = group.Wait()
	return problems
}

// Since gives a user's rows from the month of a time on. Unless withHealth is set, they have only their Usage.
func Since(user string, since time.Time, withHealth bool) (all []Health, problems []error) {
	read := usageColumns.read
	if withHealth {
		read = rowsOf[Health]
	}
	months, err := Subdirs(user, "month=")
	if err != nil {
		return nil, []error{err}
	}
	for _, month := range months {
		if filepath.Base(month) >= MonthOf(since) {
			rows, errs := readDir(month, func(string) bool { return true }, func(t table) ([]Health, error) { return eachGroup(t, read) })
			all, problems = joined(all, rows), append(problems, errs...)
		}
	}
	return redactNames(all), problems
}

// Is takes a job's id, or an array's and the index, as 123_4.
func (i Identity) Is(id string) bool {
	return i.JobID == id || i.ArrayID != nil && i.ArrayIndex != nil && *i.ArrayID+"_"+*i.ArrayIndex == id
}

func searchDir(dir, id string) ([]Row, []error) {
	return readDir(dir, func(path string) bool { return mayHold(path, id) }, func(t table) (found []Row, _ error) {
		for _, group := range t.RowGroups() {
			ids, err := identityColumns.read(group)
			if err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(ids, func(i Identity) bool { return i.Is(id) }) {
				continue
			}
			rows, err := rowsOf[Row](group)
			if err != nil {
				return nil, err
			}
			found = append(found, slices.DeleteFunc(rows, func(r Row) bool { return !r.Is(id) })...)
		}
		return found, nil
	})
}

// Find gives the rows of the latest job with an id, by node. Schedulers use ids again, and a requeued job keeps its own.
// cluster and uid narrow the search, unless they are empty.
func Find(store, id, cluster, uid string) (rows []Row, problems []error, _ error) {
	isOthers := func(user string) bool { return uid != "" && filepath.Base(user) != "uid="+uid }
	isElsewhere := func(r Row) bool { return cluster != "" && !ptr.Equal(r.Cluster, &cluster) }
	running, _, err := Users(store, Live)
	if err != nil {
		return nil, nil, err
	}
	search := func(dirs []string) {
		problems = append(problems, InParallel(dirs,
			func(dir string) ([]Row, []error) { return searchDir(dir, id) },
			func(found []Row) { rows = append(rows, slices.DeleteFunc(found, isElsewhere)...) })...)
	}
	search(slices.DeleteFunc(running, isOthers))
	users, _, err := Users(store, Ended)
	byMonth := map[string][]string{}
	unlisted := InParallel(slices.DeleteFunc(users, isOthers), func(user string) ([]string, []error) {
		months, err := Subdirs(user, "month=")
		if err != nil {
			return nil, []error{err}
		}
		return months, nil
	}, func(months []string) {
		for _, month := range months {
			byMonth[filepath.Base(month)] = append(byMonth[filepath.Base(month)], month)
		}
	})
	for _, month := range slices.Backward(slices.Sorted(maps.Keys(byMonth))) {
		// A job's nodes may end either side of midnight.
		if len(rows) > 0 && month < MonthOf(latest(rows).End.Add(-time.Hour)) {
			break
		}
		search(byMonth[month])
	}
	return redactRows(lastAttempt(rows)), append(problems, unlisted...), err
}

func latest(rows []Row) Row {
	return slices.MaxFunc(rows, func(a, b Row) int { return a.Start.Compare(b.Start) })
}

func lastAttempt(rows []Row) (last []Row) {
	if len(rows) == 0 {
		return nil
	}
	// Nodes' clocks differ a little, and a running job's rows end when they were last written.
	const apart = 30 * time.Second
	newest, byNode := latest(rows), map[string]Row{}
	for _, row := range rows {
		if row.JobID != newest.JobID || !ptr.Equal(row.Cluster, newest.Cluster) || !ptr.Equal(row.User, newest.User) {
			continue
		}
		other, isKnown := byNode[row.Node]
		isLater := row.Start.After(other.Start) || row.Start.Equal(other.Start) && !row.IsRunning() && (other.IsRunning() || row.End.After(other.End))
		if (row.End.After(newest.Start) || newest.Start.Sub(row.Start) < apart) && (!isKnown || isLater) {
			byNode[row.Node] = row
		}
	}
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		last = append(last, byNode[node])
	}
	return last
}

// IsRunning is as of the row's end.
func (u *Usage) IsRunning() bool { return u.State != nil && *u.State == Running }

// QuietAfter is the age from which a running job's row is out of date.
const QuietAfter = 15 * time.Minute

// Fullest gives the row whose report covers the most of a job.
func Fullest(rows []Row) Row {
	return slices.MaxFunc(rows, func(a, b Row) int { return cmp.Compare(a.ReportNodes, b.ReportNodes) })
}

// IsIn says whether a run is of this job, and not of a later one that has taken its directory.
func (r *Row) IsIn(run *model.Report) bool {
	isOurs := func(a model.Attempt) bool { return a.Scheduled != nil && a.Scheduled.ID == r.JobID }
	return slices.ContainsFunc(run.Attempts, isOurs) || ptr.Deref(run.RunID, "") == r.Scheduler+"-"+r.JobID
}

// Unended gives the Usage of a user's rows in the tree of running jobs.
func Unended(user string) ([]Health, []error) {
	usage := func(t table) ([]Health, error) { return eachGroup(t, usageColumns.read) }
	rows, problems := readDir(user, func(string) bool { return true }, usage)
	return redactNames(rows), problems
}

// RunDirs lists those that a job's nodes wrote to, each once.
func RunDirs(rows []Row) (dirs []string) {
	for _, row := range rows {
		if row.RunDir != nil && !slices.Contains(dirs, *row.RunDir) {
			dirs = append(dirs, *row.RunDir)
		}
	}
	return dirs
}
