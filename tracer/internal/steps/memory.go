package steps

import (
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// This file turns what the hook reads from a GPU's allocator into the figures of steps, and rows of peaks.

const (
	// These readings count from the process's start.
	retriesSoFar, freesSoFar = "retries_so_far", "frees_so_far"
	maxPendingPeaks          = 1 << 12
)

type memory struct {
	// counted is from the last row.
	counted counts
	// next gathers the readings of one peak, and pending has those that wait for their step's row.
	next    peak
	pending []peak
	highest int64
	hasRows bool
}

// counts are a process's at the end of a row.
type counts struct {
	end            int64
	retries, frees *int64
}

type peak struct {
	trace.Peak
	hasRisen bool
	// It rose between since and readAt. Unless hasGap is set, no mark lies between those.
	since, readAt int64
	hasGap        bool
}

// isOfAllocator is true of the readings that come wherever a step may end, and are its own only if it did.
func isOfAllocator(e *event.Event) bool {
	return e.Name == "allocated_bytes" || e.Name == "reserved_bytes" || e.Name == retriesSoFar || e.Name == freesSoFar
}

func trainedUntil(intervals []interval) int64 {
	for _, i := range slices.Backward(intervals) {
		if i.activity == event.Backward || i.activity == event.Optimizer {
			return i.end
		}
	}
	return 0
}

func (c *counts) take(e *event.Event) bool {
	switch e.Name {
	case retriesSoFar:
		c.retries = new(int64(e.Value))
	case freesSoFar:
		c.frees = new(int64(e.Value))
	default:
		return false
	}
	return true
}

// fillCounts gives a row what happened in it, if the allocator was read at both of its ends.
func (m *memory) fillCounts(row *heldRow, closing counts) {
	if m.counted.end == row.whole.start {
		row.step.AllocatorRetries = increase(m.counted.retries, closing.retries)
		row.step.SegmentsFreed = increase(m.counted.frees, closing.frees)
	}
	m.counted = closing
}

func increase(from, to *int64) *int64 {
	if from == nil || to == nil || *to < *from {
		return nil
	}
	return new(*to - *from)
}

// takePeak reports whether a reading is part of a peak.
func (m *memory) takePeak(e event.Event) bool {
	switch value := int64(e.Value); e.Name {
	case "peak_reserved_bytes":
		m.next.ReservedBytes = new(value)
	case "headroom_bytes":
		m.next.HeadroomBytes = new(value)
	case "limit_bytes":
		m.next.LimitBytes = new(value)
	case "outside_bytes":
		m.next.OutsideBytes = new(value)
	case "peak_window_ns":
		m.next.hasGap, m.next.readAt = value > 0, e.At+value
	case "peak_allocated_bytes":
		m.next.AllocatedBytes, m.next.since = value, e.At
		if !m.next.hasGap {
			m.next.readAt = e.Time
		}
		m.addPending(m.next)
	default:
		return false
	}
	return true
}

func (m *memory) addPending(next peak) {
	next.hasRisen, m.highest = next.AllocatedBytes > m.highest, max(m.highest, next.AllocatedBytes)
	switch n := len(m.pending); {
	case n > 0 && !next.hasRisen:
		m.pending[n-1].Peak = next.Peak
	case n == maxPendingPeaks:
		m.pending[n-1] = next
	default:
		m.pending = append(m.pending, next)
	}
}

// isAfter says that a peak is to be placed in a later row: where it began to rise or, after a gap, where it was seen.
func (k *peak) isAfter(row *heldRow) bool {
	return k.since > row.whole.end || k.hasGap && k.readAt > row.whole.end
}

// emitPeakOf emits the last peak that is not after a row.
func (p *process) emitPeakOf(row *heldRow) {
	m, n := &p.held.memory, 0
	for n < len(m.pending) && !m.pending[n].isAfter(row) {
		n++
	}
	if n > 0 {
		last := m.pending[n-1]
		last.placeIn(row, !m.hasRows)
		p.emitPeak(last)
	}
	m.pending, m.hasRows = dropFirst(m.pending, n), true
}

func (k *peak) placeIn(row *heldRow, isFirst bool) {
	switch isBefore := k.since <= row.whole.start; {
	case !k.hasRisen:
	case isBefore && isFirst && row.isBlind && k.readAt >= row.whole.start:
		k.Phase = new(trace.BeforeBackward)
	case isBefore && isFirst && (!k.hasGap || k.readAt <= row.whole.start):
		k.Phase = new(trace.Startup)
	case isBefore && row.kind == trace.Train:
		k.ByStep = &row.number
	case isBefore:
	default:
		k.StepKind, k.Step = &row.kind, &row.number
		if at := slices.IndexFunc(row.doing, func(s segment) bool { return s.end >= k.since }); at >= 0 && !k.hasGap {
			k.Phase = &phaseNames[row.doing[at].phase]
		}
	}
}

// emitLastPeak is for one that no step has taken.
func (p *process) emitLastPeak() {
	m := &p.held.memory
	if len(m.pending) == 0 {
		return
	}
	last := m.pending[len(m.pending)-1]
	if last.hasRisen && m.hasRows && last.since > m.counted.end {
		last.Phase = new(trace.Ending)
	}
	p.emitPeak(last)
	m.pending = nil
}

func (p *process) emitPeak(k peak) {
	k.Process, k.Time = p.id, p.out.wallTime(k.readAt)
	p.out.rows.Peaks = append(p.out.rows.Peaks, k.Peak)
}
