package jobs

import (
	"cmp"
	"os/user"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

// Job is the rows of one time that a job ran, or a run as such rows.
type Job struct {
	Rows []Health
	// Dir is empty for a job from a store.
	Dir string
}

// Verdict gives the row whose findings cover the most of the job.
func (j Job) Verdict() (most *Health) {
	for i := range j.Rows {
		if most == nil || j.Rows[i].ReportNodes > most.ReportNodes {
			most = &j.Rows[i]
		}
	}
	return most
}

// Attempts gives together the rows of each time that a job ran.
func Attempts(rows []Health) (attempts []Job) {
	byJob := func(a, b *Health) int {
		return cmp.Or(strings.Compare(a.JobID, b.JobID), strings.Compare(ptr.Deref(a.Cluster, ""), ptr.Deref(b.Cluster, "")))
	}
	// Rows are many and large, and slices.SortFunc would copy two for each comparison.
	sort.Slice(rows, func(i, j int) bool {
		a, b := &rows[i], &rows[j]
		if order := byJob(a, b); order != 0 {
			return order < 0
		}
		return cmp.Or(a.Start.Compare(b.Start), strings.Compare(a.Node, b.Node), b.End.Compare(a.End)) < 0
	})
	// A node that could not tell whether the store took a row has sent it again.
	rows = slices.CompactFunc(rows, func(a, b Health) bool { return byJob(&a, &b) == 0 && a.Start.Equal(b.Start) && a.Node == b.Node })
	for len(rows) > 0 {
		n := 1
		for n < len(rows) && byJob(&rows[0], &rows[n]) == 0 && rows[n].Start.Before(rows[0].End) {
			n++
		}
		attempts, rows = append(attempts, Job{Rows: rows[:n]}), rows[n:]
	}
	return attempts
}

// OfRun gives a run the rows that a store would have.
func OfRun(dir string, r *model.Report) Job {
	var whole Row
	whole.Judge(r)
	whole.JobID, whole.User = filepath.Clean(dir), UserName(r.Job.User)
	whole.End = ptr.Deref(r.Job.StartedAt, time.Time{}).Add(time.Duration(ptr.Deref(r.Job.RecordedNS, 0)))
	if s := r.Job.Scheduled; s != nil {
		whole.JobID, whole.Name, whole.Account, whole.Partition = s.ID, s.Name, s.Account, s.Queue
	}
	byHost := lo.GroupBy(r.GPUs, func(g model.GPU) string { return g.Host })
	hosts := lo.Union(r.Job.Hosts, lo.Keys(byHost))
	if len(hosts) == 0 {
		hosts = []string{"unknown"}
	}
	j := Job{Dir: dir}
	for _, host := range slices.Sorted(slices.Values(hosts)) {
		row, cards := whole.Health, byHost[host]
		row.Node = host
		if r.Time != nil && len(cards) > 0 {
			row.AddCards(cards, ptr.Deref(r.Time.GPUHours, 0)/float64(len(r.GPUs)))
		}
		row.NoteCards(cards, r.Findings)
		j.Rows = append(j.Rows, row)
	}
	return j
}

// UserName looks up a user that a recorder knew only by number.
func UserName(who *string) *string {
	if who != nil && strings.Trim(*who, "0123456789") == "" {
		if account, err := user.LookupId(*who); err == nil {
			return &account.Username
		}
	}
	return who
}
