package cardmemory

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/wrap/job"
)

const (
	// A job that catches an error and gives up has exited within givingUp.
	givingUp = time.Minute
	// NVML lists a card's processes more often than listedEvery.
	listedEvery = 3 * time.Second
	// A handler for INT or TERM exits with these.
	interrupted, terminated = 130, 143
)

// Describe follows the sources, which have listed the deaths and the cards.
func (w *Watcher) Describe(m *trace.Manifest, places map[int32]job.Place) {
	user := func(pid int32) trace.CardUser {
		place := places[pid]
		return trace.CardUser{PID: pid, Rank: place.Rank, WorldSize: place.WorldSize, Restart: place.Restart}
	}
	m.OutOfMemory, m.Contexts = []trace.OutOfMemory{}, []trace.CardContext{}
	for _, p := range w.failed {
		e := p.latest
		e.CardUser, e.Fatal, e.Others = user(e.PID), p.isFatal(m), othersAt(e, holdersOf(m, e.UUID))
		for i, other := range e.Others {
			if ptr.Deref(other.InJob, false) {
				e.Others[i].Rank = places[other.PID].Rank
			}
		}
		m.OutOfMemory = append(m.OutOfMemory, e)
	}
	for _, c := range w.contexts {
		own, _ := lo.Find(holdersOf(m, c.UUID), func(h trace.Holder) bool { return h.PID == c.PID })
		c.CardUser, c.HeldBytes = user(c.PID), own.PeakBytes
		m.Contexts = append(m.Contexts, c)
	}
}

func (p *process) isFatal(m *trace.Manifest) bool {
	death := p.death(m)
	code := ptr.Deref(death.Code, 0)
	switch {
	case death.Role == trace.ChildProcess && p.done == 0 && (m.Exit == nil || ptr.Deref(m.Exit.Code, 1) == 0):
		return false // Its parent was trying what fits, or has done without it.
	case p.ending == event.Raised:
		return true
	case p.ending == event.Unrelated, p.activeAt > p.at:
		return false
	case p.ending == event.Follows:
		return true
	}
	// Hydra, mp.spawn and many scripts print the error, and exit with a status of their own.
	return code != 0 && code != interrupted && code != terminated && death.Time.Sub(p.latest.Time) < givingUp
}

// death is zero unless the process has ended badly. The job's status stands in for one that nobody saw.
func (p *process) death(m *trace.Manifest) trace.Death {
	death, isSeen := lo.Find(m.Deaths, func(d trace.Death) bool { return d.PID == p.latest.PID && d.Time.After(p.latest.Time) })
	if isSeen || m.Exit == nil || m.Exit.StopSignal != nil || len(m.Deaths) > 0 && !m.HasUnmeasured("deaths") {
		return death
	}
	return trace.Death{Code: m.Exit.Code, Time: m.UpdatedAt}
}

// holdersOf ignores a UUID's prefix, since CUDA does not say whether it is a MIG instance's.
func holdersOf(m *trace.Manifest, uuid *string) []trace.Holder {
	bare := func(uuid string) string { return uuid[min(len(uuid), len("GPU-")):] }
	for _, g := range m.GPUs {
		if uuid == nil && len(m.GPUs) == 1 || uuid != nil && bare(g.UUID) == bare(*uuid) {
			return g.Holders
		}
	}
	return nil
}

func othersAt(e trace.OutOfMemory, holders []trace.Holder) []trace.Holder {
	size := func(h trace.Holder) int64 { return ptr.Deref(h.PeakBytes, 0) }
	others := lo.Filter(holders, func(h trace.Holder, _ int) bool {
		return h.PID != e.PID && h.From.Sub(e.Time) < listedEvery && e.Time.Sub(h.Until) < listedEvery
	})
	// Under a host's pids, it is itself the one that holds the least beyond its allocator's memory.
	unknown := lo.Filter(others, func(h trace.Holder, _ int) bool { return h.InJob == nil })
	if len(unknown) > 0 && !slices.ContainsFunc(holders, func(h trace.Holder) bool { return h.PID == e.PID }) {
		distance := func(h trace.Holder) int64 {
			beyond := size(h) - ptr.Deref(e.ReservedBytes, 0)
			return max(beyond, -beyond)
		}
		self := lo.MinBy(unknown, func(a, b trace.Holder) bool { return distance(a) < distance(b) })
		others = slices.DeleteFunc(others, func(h trace.Holder) bool { return h.PID == self.PID })
	}
	slices.SortStableFunc(others, func(a, b trace.Holder) int { return cmp.Compare(size(b), size(a)) })
	return others
}
