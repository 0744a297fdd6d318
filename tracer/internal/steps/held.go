package steps

import (
	"slices"
	"sort"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// The GPU's figures come late, so a row that has stamps is held until they are answered, for a bounded time.

const maxHeldRows, maxReadings = 1 << 13, 1 << 12

// heldRow is a row with its host's figures.
type heldRow struct {
	*stepRow
	step   trace.Step
	thread uint32
	whole  segment
	// doing and phases are as paintRow gives them.
	doing, phases []segment
	ranges        []timedRange
	// isFollowed says that its thread's stacks are sampled.
	isFollowed bool
	// trainedUntil is the end of its last backward pass or update. isBlind is as timeline.blindStart.
	trainedUntil int64
	isBlind      bool

	// waits are the marked ones, and quiet has the ends of the intervals that need no stamp.
	waits []segment
	quiet []int64
	// lastLaunch is the end of the last interval that gave the GPU work. isDispatched says that it is a step of JAX's.
	lastLaunch   int64
	isDispatched bool

	// device is the row on the GPU's clock, or nil. devicePhases is nil unless the row was also sampled.
	device       *segment
	devicePhases []segment
}

// lastMark allows for a range that ends just after its step.
func (row *heldRow) lastMark() int64 {
	last := row.whole.end
	for _, r := range row.ranges {
		last = max(last, r.end)
	}
	return last
}

// holding is shared by a process and its lanes, whose rows are numbered together and must stay in order.
type holding struct {
	clock
	// rows are in order.
	rows []*heldRow
	// ends has the end of each thread's last row.
	ends byThread[reach]
	// readings are in the order of the times that they are about.
	readings []event.Event
	memory   memory
	// hasTotals says that the hook times PyTorch's calls to CUDA.
	hasTotals bool
}

// clockShift is a reading that says how much later the GPU reached the marks answered so far than the hook had thought.
const clockShift = "clock_shift_ns"

// shift keeps a correction of the clocks' offset out of the step in which it comes.
func (h *holding) shift(ns int64) {
	for i := range h.stamps {
		if h.stamps[i].state == answered {
			h.stamps[i].reached += ns
		}
	}
	for thread, end := range h.ends {
		if end.device != 0 {
			h.ends[thread] = reach{end.host, end.device + ns}
		}
	}
}

func (h *holding) takeReading(e event.Event, now int64) {
	if e.Name == clockShift {
		h.shift(int64(e.Value))
		return
	}
	if h.memory.takePeak(e) {
		return
	}
	h.hasTotals = h.hasTotals || trace.IsTotal(e.Name)
	isLag := e.Name == trace.GPULag && h.answer(e.At, int64(e.Value), now)
	if !isLag && len(h.readings) < maxReadings {
		at := sort.Search(len(h.readings), func(i int) bool { return h.readings[i].At > e.At })
		h.readings = slices.Insert(h.readings, at, e)
	}
}

func (p *process) hold(row *heldRow, intervals []interval) {
	h := p.held
	if len(h.rows) == 0 && len(h.stamps) == 0 {
		p.emitRow(row)
		return
	}
	// The canvas and the list of ranges reuse their arrays.
	row.doing, row.phases, row.ranges = slices.Clone(row.doing), slices.Clone(row.phases), slices.Clone(row.ranges)
	row.noteForDevice(intervals)
	h.rows = append(h.rows, row)
}

// releaseRows emits the rows that have what they waited for, or else all.
func (p *process) releaseRows(all bool) {
	h, n, queued := p.held, 0, int64(0)
	for ; n < len(h.rows); n++ {
		row := h.rows[n]
		isOverdue := h.isLate(row, p.now) || len(h.rows)-n >= maxHeldRows
		if !all && !isOverdue && h.awaits(row.whole.start, row.lastMark()) {
			break
		}
		if all && h.awaits(row.whole.start, row.whole.end) {
			queued++
		}
		h.timeRow(row)
		p.emitRow(row)
	}
	p.out.stats.QueuedRows = max(p.out.stats.QueuedRows, queued)
	h.rows = dropFirst(h.rows, n)
	if n > 0 {
		h.stamps = dropFirst(h.stamps, h.from(p.oldestUntimed()))
	}
}

// isLate is false while the GPU is still working its way up to the row.
func (h *holding) isLate(row *heldRow, now int64) bool {
	since := row.whole.end
	if h.answeredUntil <= row.lastMark() {
		since = max(since, h.answeredAt)
	}
	// A step's last event is read at the next mark, so a long step is given as long again.
	return now-since > max(callHold, row.step.DurationNS)
}

// oldestUntimed is the start of the earliest row that has yet to be put on the GPU's clock.
func (p *process) oldestUntimed() int64 {
	oldest := p.cursor
	for _, lane := range p.lanes {
		// A lane whose thread has ended would keep them for good.
		if lane.cursor > p.now-callHold || len(lane.open) > 0 {
			oldest = min(oldest, lane.cursor)
		}
	}
	for _, row := range p.held.rows {
		oldest = min(oldest, row.whole.start)
	}
	return oldest
}

func (h *holding) timeRow(row *heldRow) {
	h.time(row, h.ends[row.thread])
	h.ends.set(row.thread, reach{host: row.whole.end})
	h.timeRanges(row)
	if row.device != nil {
		h.ends[row.thread] = reach{row.whole.end, row.device.end}
	}
}

func (p *process) emitRow(row *heldRow) {
	h := p.held
	h.fillReadings(row)
	p.emitPeakOf(row)
	if row.device != nil {
		p.fillDevice(row)
	}
	if p.out.OnRow != nil && row.isFollowed && len(row.phases) > 0 {
		p.out.OnRow(p.timelineOf(row))
	}
	p.out.rows.Steps = append(p.out.rows.Steps, row.step)
	p.emitSpans(row, row.phases, trace.PhaseSpan, phaseNames)
	p.emitRanges(row, row.ranges)
}

func (h *holding) fillReadings(row *heldRow) {
	n, closing := 0, counts{end: row.whole.end}
	if h.hasTotals {
		for name, column := range row.step.EachReading() {
			if trace.IsTotal(name) {
				*column = new(int64(0))
			}
		}
	}
	for ; n < len(h.readings) && h.readings[n].At <= row.whole.end; n++ {
		e := &h.readings[n]
		// A lag within the step is the answer for a mark that was lost.
		if e.At <= row.whole.start || e.Name == trace.GPULag && e.At < row.whole.end {
			continue
		}
		if isOfAllocator(e) && (e.At < row.trainedUntil || closing.take(e)) {
			continue
		}
		for name, column := range row.step.EachReading() {
			if e.Name == name && trace.IsTotal(name) {
				**column += int64(e.Value)
			} else if e.Name == name {
				*column = new(int64(e.Value))
			}
		}
	}
	h.readings = dropFirst(h.readings, n)
	h.memory.fillCounts(row, closing)
}
