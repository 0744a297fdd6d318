// Package hang tells when a job's steps have stopped for no good reason, and which rank is to blame.
// Recorders learn of each other only from their manifests, and compare no clocks.
package hang

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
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
			hasStepped := func(p steps.Progress) bool { return isSame(p.Progress, then) && p.Steps > then.Steps }
			return slices.ContainsFunc(processes, hasStepped)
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
	_, found := lo.FindKeyBy(w.ranks, func(_ int32, p steps.Progress) bool { return !p.Ended })
	return found
}

// Starting lists those that have yet to train.
func (w *Watcher) Starting() []trace.Progress { return append([]trace.Progress{}, w.starting...) }

// Ranks lists this recorder's, in order.
func (w *Watcher) Ranks() []trace.Progress {
	keys := slices.Sorted(maps.Keys(w.ranks))
	return lo.Map(keys, func(key int32, _ int) trace.Progress { return w.ranks[key].Progress })
}

// Hang is the latest, or nil.
func (w *Watcher) Hang() *trace.Hang {
	if w.hang == nil {
		return nil
	}
	return new(*w.hang)
}

func (w *Watcher) usualStepNS() int64 {
	return lo.Max(lo.MapToSlice(w.ranks, func(_ int32, p steps.Progress) int64 { return p.UsualStepNS }))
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

func (w *Watcher) hasStalledFor(ns int64) bool { return ptr.Deref(w.StalledNS(), -1) >= ns }

// Quiet says that a stall has begun, so that it is worth looking for other signs of work.
func (w *Watcher) Quiet() bool {
	return ptr.Deref(w.StalledNS(), 0) > min(w.timeoutNS()/4, int64(2*time.Second))
}

// IsStalled says that the stall is long enough for other recorders to go by.
func (w *Watcher) IsStalled() bool { return w.hasStalledFor(w.timeoutNS() / 2) }

// NeedsStacks says that they should be kept fresh, for this recorder's account of a hang and for the others'.
func (w *Watcher) NeedsStacks() bool {
	return w.hasStalledFor(max(w.timeoutNS()/2-int64(time.Second), w.timeoutNS()/4))
}

// Suspects says that it is time for Judge.
func (w *Watcher) Suspects() bool {
	return (w.hang == nil || w.hang.Resumed) && w.hasStalledFor(w.timeoutNS())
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
		return cmp.Or(cmp.Compare(rankOf(a), rankOf(b)), lo.Ternary(a.Ended, 1, 0)-lo.Ternary(b.Ended, 1, 0))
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
	if !slices.ContainsFunc(own, func(p trace.Progress) bool { return isSame(p, speaker) }) {
		return nil
	}
	return describe(w.hang)
}

func isSame(a, b trace.Progress) bool { return a.Host == b.Host && a.PID == b.PID }

func rankOf(p trace.Progress) int32 { return ptr.Deref(p.Rank, -1) }
