package steps

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// maxRangeDepth is as deep as the probes pair ranges.
	maxRangeDepth = 32
	// maxRangeThreads may have ranges open at once, which is as many as the probes follow.
	maxRangeThreads, keptRangeThreads = 8192, 16
	maxPendingRanges                  = 1 << 16
	firstSampledStep                  = 8
)

// ranges holds named ranges until the step that they begin in is known.
type ranges struct {
	open   map[uint32][]timedRange
	closed []timedRange
}

type timedRange struct {
	name, kind string
	start, end int64
	// isNested says that it lies inside another of its family, whose time already includes it.
	isNested bool
	// device is when the GPU began and ended it, or nil.
	device *segment
}

// frameworkPrefixes begin the names of PyTorch's own ranges, which come by the hundred.
var frameworkPrefixes = []string{"FSDP::", "FullyShardedDataParallel.", "ProfilerStep#", "## Call CompiledFxGraph", "PP:"}

// familyOf gives the name under which a framework's range is summed, or "" for the user's own.
func familyOf(name string) string {
	if strings.HasSuffix(name, "(dynamo_timed)") {
		return "torch.compile"
	}
	// A pipeline numbers its micro-batches.
	if pass, number, _ := strings.Cut(name, " "); (pass == "Forward" || pass == "Backward") && number != "" &&
		strings.Trim(number, "0123456789") == "" {
		return pass
	}
	for _, prefix := range frameworkPrefixes {
		if rest, found := strings.CutPrefix(name, prefix); found {
			// What follows is a module's name, or a number.
			if at := strings.IndexAny(rest, " (0123456789"); at >= 0 {
				return name[:len(prefix)+at]
			}
			return name
		}
	}
	return ""
}

func (p *process) markRange(e event.Event) {
	r := &p.ranges
	if r.open == nil {
		r.open = map[uint32][]timedRange{}
	}
	stack := r.open[e.Thread]
	if e.Kind == event.Begin {
		if stack == nil && len(r.open) == maxRangeThreads {
			p.out.stats.DroppedSpans++
			return
		}
		if len(stack) == maxRangeDepth {
			stack = slices.Delete(stack, 0, 1)
			p.out.stats.DroppedSpans++
		}
		r.open[e.Thread] = append(stack, timedRange{name: e.Name, kind: trace.RangeSpan, start: p.now})
		return
	}
	for i, open := range slices.Backward(stack) {
		if e.Name == "" || e.Name == open.name {
			if family := familyOf(open.name); family != "" {
				isKin := func(outer timedRange) bool { return familyOf(outer.name) == family }
				open.isNested = slices.ContainsFunc(stack[:i], isKin)
			}
			open.end, r.open[e.Thread] = p.now, slices.Delete(stack, i, i+1)
			p.keepRange(open)
			// Threads come and go. Room is kept for a few, which saves making it for each range.
			if len(stack) == 1 && len(r.open) > keptRangeThreads {
				delete(r.open, e.Thread)
			}
			return
		}
	}
}

func (p *process) keepRange(r timedRange) {
	if len(p.ranges.closed) == maxPendingRanges {
		p.releaseRanges(p.now + 1)
	}
	p.ranges.closed = append(p.ranges.closed, r)
}

// takeRanges removes those that began before a time. They are good until the next is kept.
func (p *process) takeRanges(before int64) []timedRange {
	closed := p.ranges.closed
	slices.SortStableFunc(closed, func(a, b timedRange) int { return cmp.Compare(a.start, b.start) })
	n, _ := slices.BinarySearchFunc(closed, before, func(r timedRange, before int64) int { return cmp.Compare(r.start, before) })
	p.ranges.closed = closed[n:]
	return closed[:n]
}

func (p *process) emitStepRanges(row *stepRow, ranges []timedRange) {
	sampled := row.kind == trace.Train && row.number >= firstSampledStep && bits.OnesCount64(uint64(row.number)) == 1
	p.emitRanges(ranges, trace.Span{StepKind: &row.kind, Step: &row.number}, sampled)
}

// releaseRanges emits the ranges that began before a time as belonging to no step, a second at a time.
func (p *process) releaseRanges(before int64) {
	for rest := p.takeRanges(before); len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].start/second == rest[0].start/second {
			n++
		}
		p.emitRanges(rest[:n], trace.Span{}, false)
		rest = rest[n:]
	}
}

func (p *process) releaseOldRanges() {
	before := p.holdsFrom()
	if p.lastSave != nil && p.now-p.lastSave.end < callHold {
		before = min(before, p.lastSave.start)
	}
	// Sorting on every tick would be wasted on a step that is still open.
	if slices.ContainsFunc(p.ranges.closed, func(r timedRange) bool { return r.start < before-before%second }) {
		p.releaseRanges(before - before%second)
	}
}

// emitRanges makes at most maxSpans rows, beside the sums and the checkpoints.
func (p *process) emitRanges(ranges []timedRange, template trace.Span, sampled bool) {
	spans, room := &p.out.rows.Spans, maxSpans
	sums := map[string]int{}
	emit := func(r timedRange, name, kind string) {
		span := template
		span.Process = p.id
		span.Start = p.out.wallTime(r.start)
		span.DurationNS = r.end - r.start
		span.Name = name
		span.Kind = kind
		if r.device != nil && kind == r.kind {
			span.DeviceDurationNS, span.GPULagNS = new(r.device.end-r.device.start), new(r.device.start-r.start)
		}
		*spans = append(*spans, span)
	}
	for _, r := range ranges {
		family := familyOf(r.name)
		at, known := sums[family]
		switch {
		case r.isNested:
		case known:
			(*spans)[at].DurationNS += r.end - r.start
			*(*spans)[at].Count++
		case family != "" && len(sums) < maxSpans:
			sums[family] = len(*spans)
			emit(r, family, trace.FrameworkSpan)
			(*spans)[sums[family]].Count = new(int64(1))
		}
		switch {
		case r.kind == trace.CheckpointSpan:
			emit(r, r.name, r.kind)
		case family != "" && !sampled:
		case room == 0 && family == "":
			p.out.stats.DroppedSpans++
		case room == 0:
		case family != "":
			room--
			emit(r, r.name, trace.FrameworkSampleSpan)
		default:
			room--
			emit(r, r.name, r.kind)
		}
	}
}
