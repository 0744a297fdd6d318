// Package hang tells when a job's steps have stopped for no good reason, and which rank is to blame.
// Recorders learn of each other only from their manifests, and compare no clocks.
package hang

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	leastTimeout = 30 * time.Second
	usualSteps   = 20
	// unseenFactor lengthens the timeout where some ranks are out of sight, and may be saving.
	unseenFactor = 10
	// A live recorder's manifest changes several times in stalePeer.
	stalePeer = int64(35 * time.Second)
	maxRanks  = 1024
)

// Watcher watches the ranks of one recorder. Times are on its monotonic clock.
type Watcher struct {
	// Timeout is how long a stall is no hang. If it is 0, it follows from the steps.
	Timeout time.Duration

	// ranks are by rank or, for a process that has none, by its negated pid.
	ranks      map[int32]steps.Progress
	now        int64
	lastActive int64
	peers      map[string]peer
	hang       *trace.Hang
}

type peer struct {
	updated time.Time
	seen    int64
}

// Observe takes the processes as they are now. working says that the job is visibly at something that leaves no marks.
func (w *Watcher) Observe(now int64, processes []steps.Progress, working bool) {
	if w.ranks == nil {
		w.ranks, w.peers = map[int32]steps.Progress{}, map[string]peer{}
	}
	for _, p := range processes {
		key := ptr.Deref(p.Rank, -p.PID)
		old, known := w.ranks[key]
		// A new process means a restart or a new step of the job, of which those that ended are no part.
		if !known || old.PID != p.PID {
			maps.DeleteFunc(w.ranks, func(_ int32, other steps.Progress) bool { return other.Ended })
		}
		if known && (old.PID == p.PID || old.Ended || !p.Ended) || !known && len(w.ranks) < maxRanks {
			w.ranks[key] = p
		}
		w.lastActive, working = max(w.lastActive, p.LastActive), working || p.Occupied
	}
	w.now = now
	if working {
		w.lastActive = now
	}
	switch {
	case w.hang == nil || w.hang.Resumed || w.StalledNS() == nil:
	case *w.StalledNS() < w.hang.StalledNS:
		// Ranks that time out are busy for a moment too, and take no step.
		w.hang.Resumed = slices.ContainsFunc(w.hang.Ranks, func(then trace.Progress) bool {
			return slices.ContainsFunc(processes,
				func(p steps.Progress) bool { return p.Host == then.Host && p.PID == then.PID && p.Steps > then.Steps })
		})
	default:
		w.hang.StalledNS = *w.StalledNS()
	}
}

// StalledNS is for how long nothing has happened, or nil if nothing is training.
func (w *Watcher) StalledNS() *int64 {
	for _, p := range w.ranks {
		if !p.Ended {
			return new(w.now - w.lastActive)
		}
	}
	return nil
}

// Ranks lists this recorder's, in order.
func (w *Watcher) Ranks() []trace.Progress {
	ranks := []trace.Progress{}
	for _, key := range slices.Sorted(maps.Keys(w.ranks)) {
		ranks = append(ranks, w.ranks[key].Progress)
	}
	return ranks
}

// Hang is the latest, or nil.
func (w *Watcher) Hang() *trace.Hang {
	if w.hang == nil {
		return nil
	}
	return new(*w.hang)
}

func (w *Watcher) usualStepNS() (usual int64) {
	for _, p := range w.ranks {
		usual = max(usual, p.UsualStepNS)
	}
	return usual
}

func (w *Watcher) timeoutNS() int64 {
	return cmp.Or(int64(w.Timeout), max(int64(leastTimeout), usualSteps*w.usualStepNS()))
}

// Quiet says that a stall has begun, so that it is worth looking for other signs of work.
func (w *Watcher) Quiet() bool {
	stalled := w.StalledNS()
	return stalled != nil && *stalled > min(w.timeoutNS()/4, int64(2*time.Second))
}

// IsStalled says that the stall is long enough for other recorders to go by.
func (w *Watcher) IsStalled() bool {
	stalled := w.StalledNS()
	return stalled != nil && *stalled >= w.timeoutNS()/2
}

// Suspects says that it is time for Judge.
func (w *Watcher) Suspects() bool {
	stalled := w.StalledNS()
	return (w.hang == nil || w.hang.Resumed) && stalled != nil && w.usualStepNS() > 0 && *stalled >= w.timeoutNS()
}

// Judge takes the other recorders' manifests. If it finds a hang, the recorder of the lowest rank gets a line for the user.
func (w *Watcher) Judge(others []trace.Manifest) (warning string) {
	if !w.Suspects() {
		return ""
	}
	ranks := w.Ranks()
	own := slices.Clone(ranks)
	for _, m := range others {
		if w.peers[m.Recorder].updated != m.UpdatedAt {
			w.peers[m.Recorder] = peer{m.UpdatedAt, w.now}
		}
		switch {
		case !m.Closed && w.now-w.peers[m.Recorder].seen > stalePeer+int64(m.Lag()):
		case !m.Closed && m.StalledNS != nil && *m.StalledNS < w.timeoutNS()/2:
			return ""
		default:
			ranks = append(ranks, m.Ranks...)
		}
	}
	// Of an earlier attempt's process and its successor, the one that is running counts.
	slices.SortStableFunc(ranks, func(a, b trace.Progress) int {
		return cmp.Or(cmp.Compare(rankOf(a), rankOf(b)), runningFirst(a)-runningFirst(b))
	})
	ranks = slices.CompactFunc(ranks, func(a, b trace.Progress) bool { return a.Rank != nil && rankOf(a) == rankOf(b) })
	allSeen := len(ranks) >= int(ptr.Deref(own[0].WorldSize, 0))
	if !allSeen && *w.StalledNS() < unseenFactor*w.timeoutNS() {
		return ""
	}
	w.hang = &trace.Hang{StalledNS: *w.StalledNS(), UsualStepNS: w.usualStepNS(), Absent: absent(ranks), Ranks: ranks}
	speaker := ranks[slices.IndexFunc(ranks, func(p trace.Progress) bool { return !p.Ended })]
	if !slices.ContainsFunc(own, func(p trace.Progress) bool { return p.Host == speaker.Host && p.PID == speaker.PID }) {
		return ""
	}
	return describe(w.hang)
}

func runningFirst(p trace.Progress) int {
	if p.Ended {
		return 1
	}
	return 0
}

func rankOf(p trace.Progress) int32 { return ptr.Deref(p.Rank, -1) }

// absent gives a rank that is behind most of the others. Stages of a pipeline
// differ in their counts at the best of times, and then there is no such majority.
func absent(ranks []trace.Progress) *trace.Progress {
	if len(ranks) < 2 || slices.ContainsFunc(ranks, func(p trace.Progress) bool { return p.Rank == nil }) {
		return nil
	}
	counted := !slices.ContainsFunc(ranks, func(p trace.Progress) bool { return p.Collectives == nil })
	compare := func(a, b trace.Progress) int {
		if counted {
			return cmp.Compare(*a.Collectives, *b.Collectives)
		}
		return cmp.Compare(a.BackwardPasses, b.BackwardPasses)
	}
	sorted := slices.SortedStableFunc(slices.Values(ranks), compare)
	if compare(sorted[0], sorted[len(sorted)/2]) == 0 || compare(sorted[len(sorted)/2], sorted[len(sorted)-1]) != 0 {
		return nil
	}
	return &sorted[0]
}

func describe(h *trace.Hang) string {
	line := fmt.Sprintf("the job may have hung: no progress for %v, where a step takes %v",
		time.Duration(h.StalledNS).Round(time.Second), time.Duration(h.UsualStepNS).Round(time.Millisecond))
	switch p := h.Absent; {
	case p != nil && p.Ended:
		line += fmt.Sprintf("; rank %d on %s has ended, and the others wait for it", *p.Rank, p.Host)
	case p != nil:
		line += fmt.Sprintf("; rank %d (pid %d on %s) is in %s, and never arrived where the others wait", *p.Rank, p.PID, p.Host, p.Phase)
	case len(h.Ranks) == 1:
		line += fmt.Sprintf("; pid %d is in %s", h.Ranks[0].PID, h.Ranks[0].Phase)
	}
	return line + "; gpuprof leaves it running"
}
