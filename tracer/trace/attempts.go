package trace

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"
)

// Launch is how a recorder's own command was started.
type Launch struct {
	// These are its place among the commands of a launcher or a Slurm step.
	Rank      *int32 `json:"rank"`
	WorldSize *int32 `json:"world_size"`
	Restart   *int32 `json:"restart"`
	// Depth is how many gpuprof commands were around it.
	Depth int `json:"depth"`
}

const (
	// manifestLag is how far a running recorder's manifest may be behind.
	manifestLag = 16 * time.Second
	// clockSlack allows for nodes whose clocks disagree.
	clockSlack = time.Hour
)

// Attempts groups a run's recorders by when its job was started, the earliest first. A job has a
// new attempt when it is requeued or restarted, or runs another command into the same directory.
func Attempts(manifests []Manifest) (grouped [][]Manifest) {
	byStart := func(a, b Manifest) int {
		return cmp.Or(a.StartedAt.Compare(b.StartedAt), cmp.Compare(a.Recorder, b.Recorder))
	}
	var attempts []*attempt
	for _, m := range slices.SortedFunc(slices.Values(manifests), byStart) {
		own := lo.LastOrEmpty(attempts)
		if own != nil && !own.isRunningAtStartOf(&m) {
			own, _, _ = lo.FindLastIndexOf(attempts, func(a *attempt) bool { return a.lacks(&m) })
		}
		if own == nil {
			own = &attempt{slots: map[slot]bool{}, launches: map[string]bool{}}
			attempts = append(attempts, own)
		}
		own.add(&m)
	}
	for _, a := range attempts {
		grouped = append(grouped, a.manifests)
	}
	return grouped
}

type attempt struct {
	manifests []Manifest
	slots     map[slot]bool
	launches  map[string]bool
	// seenUntil is when it was last known to run, and openUntil the same for its recorders that have not closed.
	seenUntil, openUntil time.Time
}

// slot is a place that one recorder has in an attempt: a rank's, or else a node's.
type slot struct {
	rank, host, index string
}

func text[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}

func jobOf(m *Manifest) *Job { return cmp.Or(m.Job, &Job{}) }

func requeuesOf(m *Manifest) int32 { return ptr.Deref(jobOf(m).Requeues, 0) }

func slotOf(m *Manifest) slot {
	if m.Launch.Rank != nil {
		return slot{rank: text(m.Launch.Rank)}
	}
	return slot{host: m.Host, index: text(jobOf(m).Index)}
}

// launchOf is the same for all that were started together, on any node.
func launchOf(m *Manifest) string {
	job := jobOf(m)
	return fmt.Sprintf("%q %q %d %q %q", job.ID, text(job.Step), requeuesOf(m), text(m.Launch.WorldSize), text(m.Launch.Restart))
}

func (a *attempt) add(m *Manifest) {
	a.manifests = append(a.manifests, *m)
	a.slots[slotOf(m)], a.launches[launchOf(m)] = true, true
	a.seenUntil = lo.Latest(a.seenUntil, m.UpdatedAt)
	if until := m.UpdatedAt.Add(m.Lag()); !m.Closed && until.After(a.openUntil) {
		a.openUntil = until
	}
}

func (a *attempt) isRunningAtStartOf(m *Manifest) bool {
	last := &a.manifests[len(a.manifests)-1]
	switch {
	case jobOf(m).ID == jobOf(last).ID && requeuesOf(m) != requeuesOf(last):
		return false
	case !m.StartedAt.After(a.seenUntil):
		return true
	// A recorder that has not closed may have been killed. It was, if a launcher or Nomad has filled its slot again.
	case a.slots[slotOf(m)] && (m.Launch.Rank != nil || jobOf(m).Scheduler == "nomad" && a.launches[launchOf(m)]):
		return false
	}
	return m.StartedAt.Sub(a.openUntil) < manifestLag
}

// lacks is for a recorder that came after the rest of its attempt had ended, or seems to have by its node's clock.
func (a *attempt) lacks(m *Manifest) bool {
	isNamed := m.Launch.Rank != nil || jobOf(m).Scheduler == "slurm"
	return a.launches[launchOf(m)] && !a.slots[slotOf(m)] && (isNamed || m.StartedAt.Sub(a.seenUntil) < clockSlack)
}
