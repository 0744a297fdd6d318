package steps

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"sort"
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
	if p.openRanges == nil {
		p.openRanges = map[uint32][]timedRange{}
	}
	stack := p.openRanges[e.Thread]
	if e.Kind == event.Begin {
		if stack == nil && len(p.openRanges) == maxRangeThreads {
			p.out.stats.DroppedSpans++
			return
		}
		if len(stack) == maxRangeDepth {
			stack = slices.Delete(stack, 0, 1)
			p.out.stats.DroppedSpans++
		}
		p.openRanges[e.Thread] = append(stack, timedRange{name: e.Name, kind: trace.RangeSpan, start: p.now})
		return
	}
	for i, open := range slices.Backward(stack) {
		if e.Name == "" || e.Name == open.name {
			if family := familyOf(open.name); family != "" {
				isKin := func(outer timedRange) bool { return familyOf(outer.name) == family }
				open.isNested = slices.ContainsFunc(stack[:i], isKin)
			}
			open.end, p.openRanges[e.Thread] = p.now, slices.Delete(stack, i, i+1)
			p.keepRange(open)
			// Threads come and go. Room is kept for a few, which saves making it for each range.
			if len(stack) == 1 && len(p.openRanges) > keptRangeThreads {
				delete(p.openRanges, e.Thread)
			}
			return
		}
	}
}

func (p *process) keepRange(r timedRange) {
	if len(p.ranges) == maxPendingRanges {
		p.releaseRanges(p.now + 1)
	}
	p.ranges = append(p.ranges, r)
}

// takeRanges removes those that began before a time. They are good until the next is kept.
func (p *process) takeRanges(before int64) []timedRange {
	closed := p.ranges
	slices.SortStableFunc(closed, func(a, b timedRange) int { return cmp.Compare(a.start, b.start) })
	n := sort.Search(len(closed), func(i int) bool { return closed[i].start >= before })
	p.ranges = closed[n:]
	return closed[:n]
}

// releaseRanges emits the ranges that began before a time as belonging to no step, a second at a time.
func (p *process) releaseRanges(before int64) {
	for rest := p.takeRanges(before); len(rest) > 0; {
		n := sort.Search(len(rest), func(i int) bool { return rest[i].start/second > rest[0].start/second })
		p.emitRanges(nil, rest[:n])
		rest = rest[n:]
	}
}

// emitRanges makes at most maxSpans rows, beside the sums and the checkpoints. It takes nil for no step.
func (p *process) emitRanges(row *heldRow, ranges []timedRange) {
	isSampled := row != nil && row.kind == trace.Train && row.number >= firstSampledStep &&
		bits.OnesCount64(uint64(row.number)) == 1
	room, sums := maxSpans, map[string]int{}
	for _, r := range ranges {
		family := familyOf(r.name)
		switch at, known := sums[family]; {
		case r.isNested:
		case known:
			p.out.rows.Spans[at].DurationNS += r.end - r.start
			*p.out.rows.Spans[at].Count++
		case family != "" && len(sums) < maxSpans:
			sums[family] = len(p.out.rows.Spans)
			p.emitSpan(row, family, trace.FrameworkSpan, r.start, r.end).Count = new(int64(1))
		}
		if r.kind != trace.CheckpointSpan && (family == "" || isSampled) {
			room--
		}
		switch {
		case family != "" && isSampled && room >= 0:
			p.emitSpan(row, r.name, trace.FrameworkSampleSpan, r.start, r.end)
		case family != "":
		case room < 0 && r.kind != trace.CheckpointSpan:
			p.out.stats.DroppedSpans++
		default:
			if span := p.emitSpan(row, r.name, r.kind, r.start, r.end); r.device != nil {
				span.DeviceDurationNS, span.GPULagNS = new(r.device.end-r.device.start), new(r.device.start-r.start)
			}
		}
	}
}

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
	p.ranges = slices.DeleteFunc(p.ranges,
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
