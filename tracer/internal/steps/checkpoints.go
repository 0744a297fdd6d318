package steps

import (
	"math"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Writes closer than saveGap, with no mark between, are one checkpoint: a
// distributed one writes each tensor by itself.
const saveGap = second

// saved takes a write that began at start and has just ended. A checkpoint before the first
// step is start-up, and one after the last step has only its row in spans.
func (p *process) saved(thread uint32, start int64) {
	switch {
	case thread != p.thread:
		p.out.stats.BackgroundSaves++
		p.bystanders.set(thread, true)
		return
	case p.inside(event.Fetch): // A dataset is filling its cache.
		return
	case p.lastSave != nil && start-p.lastSave.end < saveGap:
		start = min(start, p.lastSave.start)
	}
	save := interval{activity: event.Checkpoint, start: max(start, p.cursor), end: p.now, isQuiet: true}
	p.closed, p.lastSave, p.saves = append(p.closed, save), &save, true
	p.ranges.closed = slices.DeleteFunc(p.ranges.closed,
		func(r timedRange) bool { return r.kind == trace.CheckpointSpan && r.start >= save.start })
	p.keepRange(timedRange{name: phaseNames[checkpoint], kind: trace.CheckpointSpan, start: save.start, end: save.end})
}

// withoutWaitsOfSaves leaves those to their checkpoint: torch.save synchronizes once for each tensor.
func withoutWaitsOfSaves(intervals []interval) []interval {
	isSave := func(i interval) bool { return i.activity == event.Checkpoint }
	if !slices.ContainsFunc(intervals, isSave) {
		return intervals
	}
	saves := slices.DeleteFunc(slices.Clone(intervals), func(i interval) bool { return !isSave(i) })
	return slices.DeleteFunc(slices.Clone(intervals), func(i interval) bool {
		covers := func(save interval) bool { return save.start <= i.start && i.end <= save.end }
		return (i.activity == event.GPUWait || i.activity == event.Comm) && slices.ContainsFunc(saves, covers)
	})
}

// nextCheckpoint is when the first one after a batch began, which ends that batch if it is the last of an evaluation.
func (p *process) nextCheckpoint(b batch) int64 {
	for _, i := range p.closed {
		if i.activity == event.Checkpoint && i.start >= b.end() {
			return i.start
		}
	}
	return math.MaxInt64
}
