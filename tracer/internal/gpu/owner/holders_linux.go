package owner

import (
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// NoteHolders follows Observe, and keeps what each process has held on each card.
func (j *Job) NoteHolders(now time.Time) {
	for _, c := range j.cards {
		for _, pid := range c.PIDs {
			h := c.holder(pid, now)
			h.Until = now
			if bytes, isKnown := c.Bytes[pid]; isKnown {
				h.PeakBytes = new(max(ptr.Deref(h.PeakBytes, 0), bytes))
			}
			// What was there before the job is another's, whosever pids these are.
			if j.ownPIDs || !j.hasNoted {
				h.InJob = new(j.processes[pid] != nil)
			}
		}
	}
	j.hasNoted = true
}

// holder finds or adds one, in the place of the one that has been gone longest if there is no room.
func (c *card) holder(pid int32, now time.Time) *trace.Holder {
	if at := slices.IndexFunc(c.holders, func(h trace.Holder) bool { return h.PID == pid }); at >= 0 {
		return &c.holders[at]
	}
	if len(c.holders) == maxListed {
		slices.SortStableFunc(c.holders, func(a, b trace.Holder) int { return b.Until.Compare(a.Until) })
		c.holders = c.holders[:maxListed-1]
	}
	c.holders = append(c.holders, trace.Holder{PID: pid, From: now})
	return &c.holders[len(c.holders)-1]
}
