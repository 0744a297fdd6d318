package steps

import (
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// This file puts a row on the GPU's clock, once its stamps have been answered.

// reach is when the GPU got to a time of the host's.
type reach struct{ host, device int64 }

// walker goes through a row's times in order, and gives when the GPU reached each.
type walker struct {
	*clock
	row *heldRow
	// last makes the times rise, though a mark on an idle side stream is reached at once.
	last reach
}

// to is exact for a mark with a stamp. Otherwise it is the earliest possible, which is true if nothing was launched
// since the last stamp.
func (w *walker) to(time int64) (reached int64, isExact bool) {
	reached, isExact = w.exactly(time)
	if !isExact {
		reached = max(time, w.latest(w.row.thread, w.last.host, time).reached)
	}
	w.last = reach{time, max(reached, w.last.device)}
	return w.last.device, isExact
}

// time leaves out a row with an end that no stamp stands for. before is the end of the thread's previous row.
func (c *clock) time(row *heldRow, before reach) {
	whole := row.whole
	start, isKnown := c.exactly(whole.start)
	switch {
	case before.host == whole.start && before.device != 0:
		start = before.device
	case !isKnown && row.step.Step == 0 && before.host == 0 && !c.hasUnanswered(whole.start):
		start = whole.start // Nothing was queued, or CUDA would have been in use.
	case !isKnown:
		return
	}
	last := c.latest(row.thread, whole.start+1, whole.end)
	if last.state != answered || last.time < row.lastLaunch || c.hasUnanswered(whole.end) {
		return
	}
	w := walker{c, row, reach{whole.start, start}}
	// A wait that has lost an answer would pass for the phase around it.
	isSampled := !slices.ContainsFunc(row.waits, func(s segment) bool {
		return c.hasUnanswered(s.start) || c.hasUnanswered(s.end)
	})
	for _, s := range c.layOut(row) {
		from := w.last.device
		to, isExact := w.to(s.end)
		isSampled = isSampled && (isExact || s.end == whole.end || slices.Contains(row.quiet, s.end))
		row.devicePhases = append(row.devicePhases, segment{s.phase, from, to})
	}
	row.device = &segment{start: start, end: w.last.device}
	if !isSampled || row.isDispatched {
		row.devicePhases = nil
	}
	findEarlyForward(row.devicePhases)
}

// findEarlyForward is for a loop that fetches its next batch between the passes, to keep the GPU fed. Its forward
// pass comes before the step's first fetch, and the GPU has next to nothing from there to the backward pass.
func findEarlyForward(phases []segment) {
	at := slices.IndexFunc(phases, func(s segment) bool { return s.phase == backward })
	if at < 2 || phases[0].phase != other || phases[1].phase != data {
		return
	}
	before, pass := totalsOf(phases[:at]), phases[at].end-phases[at].start
	if 20*before[forward] < pass && 10*before[other] > pass {
		phases[0].phase = forward
	}
}

func (c *clock) hasUnanswered(time int64) bool {
	return slices.ContainsFunc(c.between(time, time), func(s stamp) bool { return s.state != answered })
}

// layOut tiles a row by its phases on the host, with only the waits that have a stamp on each side.
func (c *clock) layOut(row *heldRow) []segment {
	layers := slices.DeleteFunc(slices.Clone(row.waits), func(s segment) bool {
		_, starts := c.exactly(s.start)
		_, ends := c.exactly(s.end)
		return !starts || !ends
	})
	if len(layers) == 0 {
		return row.doing
	}
	return overlay(row.doing, layers)
}

// overlay paints layers over a tiling, whichever began later.
func overlay(tiling, layers []segment) (painted []segment) {
	for _, base := range tiling {
		var inside []segment
		for _, layer := range layers {
			if layer.start < base.end && layer.end > base.start {
				inside = append(inside, segment{layer.phase, max(layer.start, base.start), layer.end})
			}
		}
		painted = paint(painted, base, inside)
	}
	return painted
}

// noteForDevice keeps what putting a row on the GPU's clock needs of its intervals.
func (row *heldRow) noteForDevice(intervals []interval) {
	reducing := int64(-1)
	for _, i := range intervals {
		switch {
		case i.activity == event.Reducing:
			reducing = i.start
		case i.activity == event.Backward && !i.nested && reducing >= i.start:
			row.waits = append(row.waits, segment{comm, reducing, i.end})
		case i.activity == event.GPUWait || i.activity == event.Comm:
			row.waits = append(row.waits, segment{phaseOf[i.activity], i.start, i.end})
		case i.isQuiet:
			row.quiet = append(row.quiet, i.start, i.end)
		}
		if i.activity == event.Backward || i.activity == event.Optimizer || i.activity == event.Replay {
			row.lastLaunch = max(row.lastLaunch, i.end)
		}
		row.isDispatched = row.isDispatched || i.activity == event.Compiled
	}
}

// fillDevice gives the row its columns on the GPU's clock, and its spans there.
func (p *process) fillDevice(row *heldRow) {
	timed, step := row.device, &row.step
	step.DeviceDurationNS, step.GPULagNS = new(timed.end-timed.start), new(timed.end-row.whole.end)
	if row.devicePhases == nil {
		return
	}
	totals := totalsOf(row.devicePhases)
	columns := [phaseCount]**int64{
		&step.DeviceDataNS, &step.DeviceForwardNS, &step.DeviceBackwardNS, &step.DeviceOptimizerNS, &step.DeviceCommNS,
		&step.DeviceGPUWaitNS, &step.DeviceGraphNS, &step.DeviceCheckpointNS, &step.DeviceOtherNS,
	}
	for i, onHost := range step.Phases() {
		ph := phase(i)
		occurs := slices.ContainsFunc(row.devicePhases, func(s segment) bool { return s.phase == ph })
		// Only root sees the host's waits, and has to get the same columns.
		if occurs || onHost.NS != nil && ph != comm && ph != gpuWait {
			*columns[ph] = &totals[ph]
		}
	}
	spans := slices.DeleteFunc(row.devicePhases, func(s segment) bool { return s.end == s.start })
	p.emitSpans(row, spans, trace.DevicePhaseSpan, devicePhaseNames)
}

// timeRanges gives the row's named ranges and checkpoints their time on the GPU's clock.
func (c *clock) timeRanges(row *heldRow) {
	for i, r := range row.ranges {
		start, starts := c.exactly(r.start)
		if end, ends := c.exactly(r.end); starts && ends && r.kind == trace.RangeSpan {
			row.ranges[i].device = &segment{start: start, end: max(start, end)}
		} else if r.kind == trace.CheckpointSpan && row.device != nil {
			// It has no stamps and launches no work, so it gets the time for which it kept the GPU waiting.
			start = max(r.start, row.device.start, c.latest(row.thread, row.whole.start, r.start).reached)
			row.ranges[i].device = &segment{start: start, end: max(start, r.end)}
		}
	}
}
