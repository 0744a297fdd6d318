// Package listing has a line for each of many runs or stored jobs, to search and sort on the fleet's page.
package listing

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/jobs"
)

// Entry is a run or a stored job.
type Entry struct {
	// Name is a run's directory, or a job's id and name. A job has no Command.
	Name    string
	Command []string
	// Job is nil for a run.
	Job *Job
	State
	Started   time.Time
	User      string
	Steps     *int64
	Finding   string
	Simulated bool
	jobs.Total

	// words has what a search looks in, in lower case.
	words string
}

// Job is enough to find one in a store.
type Job struct{ ID, Cluster, UID string }

// State is how a run is going, or how it ended.
type State struct {
	// Word is one such as live, finished or failed. Why says more.
	Word, Why string
	IsBad     bool
}

func (e *Entry) describe(j jobs.Job) {
	verdict := j.Verdict()
	e.User, e.Finding = ptr.Deref(verdict.User, ""), ptr.Deref(verdict.Finding, "")
	words := []string{ptr.Deref(verdict.Account, ""), ptr.Deref(verdict.Partition, ""), verdict.JobID, ptr.Deref(verdict.Name, "")}
	for i := range j.Rows {
		e.Add(&j.Rows[i].Usage)
		words = append(words, j.Rows[i].Node)
	}
	e.index(words...)
}

func (e *Entry) index(more ...string) {
	e.words = strings.ToLower(strings.Join(slices.Concat(more, e.Command, []string{e.Name, e.Word, e.Why, e.User, e.Finding}), " "))
}

// Search keeps the entries that have every word of a query.
func Search(all []*Entry, query string) []*Entry {
	words := strings.Fields(strings.ToLower(query))
	return lo.Filter(all, func(e *Entry, _ int) bool {
		return lo.EveryBy(words, func(word string) bool { return strings.Contains(e.words, word) })
	})
}

// Column is one that entries can be sorted by.
type Column struct {
	Key, Heading string
	// IsFigure sorts the greatest first, where text starts from A.
	IsFigure bool
	compare  func(a, b *Entry) int
	isEmpty  func(*Entry) bool
}

func text(key, heading string, of func(*Entry) string) Column {
	return Column{
		key, heading, false,
		func(a, b *Entry) int { return strings.Compare(of(a), of(b)) },
		func(e *Entry) bool { return of(e) == "" },
	}
}

func figure[T int64 | float64](key, heading string, of func(*Entry) *T) Column {
	return Column{
		key, heading, true,
		func(a, b *Entry) int { return cmp.Compare(*of(b), *of(a)) },
		func(e *Entry) bool { return of(e) == nil },
	}
}

// Columns are in the page's order.
var Columns = []Column{
	text("name", "run", func(e *Entry) string { return e.Name }),
	text("state", "state", func(e *Entry) string { return e.Word }),
	{
		"started", "started, UTC", true,
		func(a, b *Entry) int { return b.Started.Compare(a.Started) },
		func(e *Entry) bool { return e.Started.IsZero() },
	},
	text("user", "user", func(e *Entry) string { return e.User }),
	figure("steps", "steps", func(e *Entry) *int64 { return e.Steps }),
	figure("hours", "GPU-hours", func(e *Entry) *float64 { return e.GPUHours }),
	figure("busy", "busy", func(e *Entry) *float64 { return e.BusyPct }),
	figure("work", "work", func(e *Entry) *float64 { return e.SMActivePct }),
	figure("wasted", "wasted", func(e *Entry) *float64 { return e.WastedGPUHours }),
	text("finding", "first finding", func(e *Entry) string { return e.Finding }),
}

// Sort puts last, in either direction, the entries that have nothing in the column.
func (c Column) Sort(entries []*Entry, isReversed bool) {
	slices.SortFunc(entries, func(a, b *Entry) int {
		order := 0
		if aIsEmpty, bIsEmpty := c.isEmpty(a), c.isEmpty(b); aIsEmpty != bIsEmpty {
			order = lo.Ternary(aIsEmpty, 1, -1)
		} else if !aIsEmpty {
			order = lo.Ternary(isReversed, -1, 1) * c.compare(a, b)
		}
		return cmp.Or(order, b.Started.Compare(a.Started), strings.Compare(a.Name, b.Name))
	})
}
