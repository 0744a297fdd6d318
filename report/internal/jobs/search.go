package jobs

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

// Is takes a job's id, or an array's and the index, as 123_4.
func (i Identity) Is(id string) bool {
	return i.JobID == id || i.ArrayID != nil && i.ArrayIndex != nil && *i.ArrayID+"_"+*i.ArrayIndex == id
}

func searchDir(dir, id string) ([]Row, []error) {
	return readDir(dir, func(path string) bool { return mayHold(path, id) }, func(t table) (found []Row, _ error) {
		for _, group := range t.RowGroups() {
			ids, err := read[Identity, Identity](t, group)
			if err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(ids, func(i Identity) bool { return i.Is(id) }) {
				continue
			}
			rows, err := read[Row, Row](t, group)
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
	isElsewhere := func(r Row) bool { return cluster != "" && !ptr.Equal(r.Cluster, &cluster) }
	// The running ones come first, since a job that ends meanwhile moves to the other tree.
	for _, tree := range []string{Live, Ended} {
		folders, unlisted, err := Folders(store, tree, uid)
		if err != nil {
			return nil, nil, err
		}
		for _, ofMonth := range slices.Backward(groupBy(folders, func(f Folder) string { return f.Month })) {
			// A job's nodes may end either side of midnight.
			if len(rows) > 0 && ofMonth[0].Month < MonthOf(latest(rows).End.Add(-time.Hour)) {
				break
			}
			found, unread := inParallel(ofMonth, func(f Folder) ([]Row, []error) { return searchDir(f.Path, id) })
			rows, problems = append(rows, slices.DeleteFunc(found, isElsewhere)...), append(problems, unread...)
		}
		problems = append(problems, WithoutClosed(unlisted)...)
	}
	return redactRows(lastAttempt(rows)), problems, nil
}

func latest(rows []Row) Row {
	return slices.MaxFunc(rows, func(a, b Row) int { return a.Start.Compare(b.Start) })
}

func lastAttempt(rows []Row) []Row {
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
	return lo.Map(slices.Sorted(maps.Keys(byNode)), func(node string, _ int) Row { return byNode[node] })
}

// IsRunning is as of the row's end.
func (u *Usage) IsRunning() bool { return u.State != nil && *u.State == Running }

// QuietAfter is the age from which a running job's row is out of date.
const QuietAfter = 15 * time.Minute

// StateOf gives a job's state, which is Running until all its nodes have ended, and when the last of them wrote.
func StateOf[R interface{ usage() Usage }](rows []R) (state string, last time.Time) {
	for _, row := range rows {
		u := row.usage()
		if state == "" || u.IsRunning() {
			state = ptr.Deref(u.State, "")
		}
		last = stats.Later(last, u.End)
	}
	return state, last
}

func (u Usage) usage() Usage { return u }

// WithMostNodes gives the row whose report covers the most of a job.
func WithMostNodes(rows []Row) Row {
	return slices.MaxFunc(rows, func(a, b Row) int { return cmp.Compare(a.ReportNodes, b.ReportNodes) })
}

// IsIn says whether a run is of this job, and not of a later one that has taken its directory.
func (r Row) IsIn(run *model.Report) bool {
	isOurs := func(a model.Attempt) bool { return a.Scheduled != nil && a.Scheduled.ID == r.JobID }
	return slices.ContainsFunc(run.Attempts, isOurs) || ptr.Deref(run.RunID, "") == r.Scheduler+"-"+r.JobID
}

// RunDirs lists those that a job's nodes wrote to, each once.
func RunDirs(rows []Row) []string {
	return lo.Compact(lo.Uniq(lo.Map(rows, func(row Row, _ int) string { return ptr.Deref(row.RunDir, "") })))
}
