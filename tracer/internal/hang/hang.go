// Package hang tells when a job's steps have stopped for no good reason, and which rank is to blame.
// Recorders learn of each other only from their manifests, and compare no clocks.
package hang

import (
	"cmp"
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
	// Until something trains, ranks may be waiting for each other to start. Whoever attaches has already waited.
	startupTimeout, attachedTimeout = 60 * time.Second, 20 * time.Second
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
	// IsAttached says that a user has attached to a job that was running.
	IsAttached bool
	// UsesCUDA says that a thread which runs may only be waiting for its card.
	UsesCUDA bool

	// ranks are by rank or, for a process that has none, by its negated pid.
	ranks      map[int32]steps.Progress
	starting   []trace.Progress
	now        int64
	lastActive int64
	peers      map[string]peer
	hang       *trace.Hang
	// wasUntrained says that none of this recorder's ranks was training when the hang was found.
	wasUntrained bool
}

type peer struct {
	updated time.Time
	seen    int64
}

// Observe takes the processes as they are now: those that train, and those that may be about to.
// working says that the job is visibly at something that leaves no marks.
func (w *Watcher) Observe(now int64, processes, starting []steps.Progress, working bool) {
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
	w.now, w.starting = now, nil
	for _, p := range starting[:min(len(starting), maxRanks)] {
		w.starting, w.lastActive = append(w.starting, p.Progress), max(w.lastActive, p.LastActive)
		working = working || p.Occupied
	}
	if working {
		w.lastActive = now
	}
	switch {
	case w.hang == nil || w.hang.Resumed || w.StalledNS() == nil:
	case w.wasUntrained && w.isTraining():
		w.ExcuseStartup()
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

// ExcuseStartup is for a job that has gone on to train or to succeed. A wait before that was only
// its start-up, unless the user has said how long is too long.
func (w *Watcher) ExcuseStartup() {
	switch {
	case w.hang == nil || !w.wasUntrained:
	case w.Timeout == 0:
		w.hang = nil
	default:
		w.hang.Resumed = true
	}
}

// StalledNS is for how long nothing has happened, or nil if nothing is training or about to.
func (w *Watcher) StalledNS() *int64 {
	if !w.isTraining() && w.starting == nil {
		return nil
	}
	return new(w.now - w.lastActive)
}

func (w *Watcher) isTraining() bool {
	for _, p := range w.ranks {
		if !p.Ended {
			return true
		}
	}
	return false
}

// Starting lists those that have yet to train.
func (w *Watcher) Starting() []trace.Progress { return append([]trace.Progress{}, w.starting...) }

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
	switch {
	case w.Timeout != 0:
		return int64(w.Timeout)
	case !w.isTraining() && w.IsAttached:
		return int64(attachedTimeout)
	case !w.isTraining():
		return int64(startupTimeout)
	}
	return max(int64(leastTimeout), usualSteps*w.usualStepNS())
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

// NeedsStacks says that they should be kept fresh, for this recorder's account of a hang and for the others'.
func (w *Watcher) NeedsStacks() bool {
	stalled := w.StalledNS()
	return stalled != nil && *stalled >= max(w.timeoutNS()/2-int64(time.Second), w.timeoutNS()/4)
}

// Suspects says that it is time for Judge.
func (w *Watcher) Suspects() bool {
	stalled := w.StalledNS()
	return (w.hang == nil || w.hang.Resumed) && stalled != nil && *stalled >= w.timeoutNS()
}

// Judge takes this recorder's stacks and the others' manifests. If it finds a hang, the recorder
// of the lowest rank gets lines for the user.
func (w *Watcher) Judge(stacks []trace.StackGroup, others []trace.Manifest) (warning []string) {
	if !w.Suspects() {
		return nil
	}
	own := append(w.Ranks(), w.starting...)
	ranks, stacks := slices.Clone(own), slices.Clone(stacks)
	for _, m := range others {
		if w.peers[m.Recorder].updated != m.UpdatedAt {
			w.peers[m.Recorder] = peer{m.UpdatedAt, w.now}
		}
		switch {
		case !m.Closed && w.now-w.peers[m.Recorder].seen > stalePeer+int64(m.Lag()):
		case !m.Closed && m.StalledNS != nil && *m.StalledNS < w.timeoutNS()/2:
			return nil
		default:
			ranks = slices.Concat(ranks, m.Ranks, m.Starting)
			if m.Stacks != nil && !m.Closed {
				stacks = append(stacks, m.Stacks.Groups...)
			}
		}
	}
	// Of an earlier attempt's process and its successor, the one that is running counts.
	slices.SortStableFunc(ranks, func(a, b trace.Progress) int {
		return cmp.Or(cmp.Compare(rankOf(a), rankOf(b)), runningFirst(a)-runningFirst(b))
	})
	ranks = slices.CompactFunc(ranks, func(a, b trace.Progress) bool { return a.Rank != nil && rankOf(a) == rankOf(b) })
	allSeen := len(ranks) >= int(ptr.Deref(own[0].WorldSize, 0))
	// Whoever attaches to some of the ranks knows that there are others.
	if !allSeen && (w.isTraining() || !w.IsAttached) && *w.StalledNS() < unseenFactor*w.timeoutNS() {
		return nil
	}
	w.hang = &trace.Hang{StalledNS: *w.StalledNS(), UsualStepNS: w.usualStepNS(), Ranks: ranks, Stacks: trace.MergeStacks(stacks)}
	w.hang.Absent, w.wasUntrained = cmp.Or(absent(ranks), elsewhere(ranks, w.hang.Stacks, w.UsesCUDA)), !w.isTraining()
	speaker := ranks[slices.IndexFunc(ranks, func(p trace.Progress) bool { return !p.Ended })]
	if !slices.ContainsFunc(own, func(p trace.Progress) bool { return p.Host == speaker.Host && p.PID == speaker.PID }) {
		return nil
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
