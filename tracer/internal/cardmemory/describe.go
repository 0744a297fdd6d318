package cardmemory

import (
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
	// One that has not caught it is gone within exiting.
	exiting = 5 * time.Second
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
		e.CardUser, e.Fatal = user(e.PID), p.isFatal(m)
		if e.OtherPID != nil {
			e.OtherRank = places[*e.OtherPID].Rank
		}
		m.OutOfMemory = append(m.OutOfMemory, e)
	}
	for _, c := range w.contexts {
		c.CardUser, c.HeldBytes = user(c.PID), heldBy(c, m.GPUs)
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
	case ptr.Deref(death.Signal, "") == "SIGTERM" && ptr.Deref(death.WorldSize, 0) > 1:
		// A rank may be stopped before it can exit, or while its clean-up waits for its peers.
		return p.latest.Step != nil || death.Time.Sub(p.latest.Time) < exiting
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

// heldBy ignores a UUID's prefix, since CUDA does not say whether it is a MIG instance's.
func heldBy(c trace.CardContext, gpus []trace.JobGPU) *int64 {
	bare := func(uuid string) string { return uuid[min(len(uuid), len("GPU-")):] }
	card, _ := lo.Find(gpus, func(g trace.JobGPU) bool { return c.UUID != nil && bare(g.UUID) == bare(*c.UUID) })
	own, _ := lo.Find(card.Holders, func(h trace.Holder) bool { return h.PID == c.PID })
	return lo.EmptyableToPtr(own.PeakBytes)
}
