package owner

import (
	"slices"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// noteHolder keeps the most that one of the job's processes has held on a card. The earliest give way.
func (c *card) noteHolder(pid int32) {
	bytes, isKnown := c.Bytes[pid]
	if at := slices.IndexFunc(c.holders, func(h trace.Holder) bool { return h.PID == pid }); at >= 0 {
		c.holders[at].PeakBytes = max(c.holders[at].PeakBytes, bytes)
	} else if isKnown {
		c.holders = append(c.holders[max(len(c.holders)+1-maxListed, 0):], trace.Holder{PID: pid, PeakBytes: bytes})
	}
}
