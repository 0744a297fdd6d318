package steps

import (
	"slices"
	"sort"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// maxSpans is the most intervals that a step may have and still get spans.
const maxSpans = 512

// until returns the closed intervals that ended by end.
func (p *process) until(end int64) []interval {
	return p.closed[:sort.Search(len(p.closed), func(at int) bool {
		i := &p.closed[at]
		// An instant at the very end belongs to the next row.
		return i.end > end || i.start == end && (i.activity == event.Fetch || !isPhase(i.activity))
	})]
}

// closeTrain makes a training step that ends at end, after any evaluation that
// came first. With no updates, the optimizer left no mark.
func (p *process) closeTrain(end int64, updates int) {
	backwards := backwardCalls(p.until(end))
	// Only a backward pass shows which of a declared step's batches were not its own.
	keepsBatches := p.declared.steps && backwards == 0
	if !keepsBatches {
		p.skipDroppedBatches(end, backwards)
		for p.closeInterruption(p.until(end)) {
			continue
		}
		backwards = backwardCalls(p.until(end))
	}
	if p.resumed && (!p.resumedAtFetch || backwards < p.previous.backwards) {
		// This may be only the rest of the step that a gap broke.
		if p.lostUpdate {
			p.out.stats.BrokenSteps++
		}
		p.advance(end)
		return
	}
	own, later := batches(p.until(end))
	var eval []batch
	if !keepsBatches {
		eval, own = p.splitBatches(own, later, backwards)
	}
	p.previous = shape{leadingBatches: len(own), backwards: backwards, updates: updates}
	forwardStart := max(p.cursor, p.declared.stepStart)
	if len(own) > 0 {
		p.closeEvals(eval, own[0].start())
		forwardStart, p.previous.firstFetches = own[0].start(), len(own[0])
		if p.isForNextStep(own[0]) {
			forwardStart = p.cursor
		}
	}
	between, replayed := p.unmarked(forwardStart, end)

	p.closeRow(trace.Train, p.trainRows, end, between, [phaseCount]bool{
		forward:  backwards == 0 || p.blindStart || replayed,
		backward: replayed, graph: !replayed, optimizer: updates == 0,
	})
	p.trainRows++
}

// unmarked names the parts of a training step that no mark covers.
func (p *process) unmarked(forwardStart, end int64) (between []segment, replayed bool) {
	intervals := p.until(end)
	forwardEnd, firstUpdate, lastUpdate := forwardStart, end, forwardStart
	isEager := false
	for _, i := range intervals {
		switch {
		case i.activity == event.Backward:
			// A pass that a graph holds is marked after the replay, and takes no time.
			forwardEnd, firstUpdate, isEager = i.end, end, isEager || i.end > i.start
		case i.activity == event.Optimizer && i.outermost:
			firstUpdate, lastUpdate = min(firstUpdate, max(i.start, forwardEnd)), i.end
		case i.activity == event.GraphLaunch || i.activity == event.Replay:
			replayed = true
		}
	}
	updating := segment{optimizer, firstUpdate, lastUpdate}
	switch {
	case replayed && !isEager:
		return []segment{{graph, forwardStart, firstUpdate}, updating}, true
	case p.marksForward:
		return []segment{updating}, false
	}
	return []segment{{forward, forwardStart, forwardEnd}, updating}, false
}

func (p *process) closeEval(start, end int64) {
	p.closeRow(trace.Eval, p.evalRows, end, []segment{{forward, start, end}}, [phaseCount]bool{graph: true})
	p.evalRows++
}

// stepRow holds, in one allocation, all that a step's rows point to, and no more: the writer keeps it for long.
type stepRow struct {
	kind                      string
	number                    int64
	totals                    [phaseCount]int64
	probeCost, samplingCost   int64
	synchronized, startsEpoch bool
	stretch                   int32
}

// closeRow makes the row from the cursor to end, with its spans and calls.
// between names the time that no mark covers, which is otherwise other. A phase
// that took no time is null if the row lacks it or the process has no such thing
// at all, and otherwise zero.
func (p *process) closeRow(kind string, number, end int64, between []segment, lacks [phaseCount]bool) {
	intervals := withoutWaitsOfSaves(p.until(end))
	whole := segment{other, p.cursor, end}
	row := &heldRow{thread: p.thread, whole: whole, isFollowed: !p.isLane}
	row.trainedUntil, row.isBlind = trainedUntil(intervals), p.blindStart
	row.doing, row.phases = p.out.canvas.paintRow(whole, between, intervals)
	row.stepRow = &stepRow{kind: kind, number: number, totals: totalsOf(row.phases)}
	row.probeCost, row.samplingCost = p.takeCharges(whole.start, end)
	column := func(ph phase, exists bool) *int64 {
		if row.totals[ph] == 0 && (!exists || lacks[ph]) {
			return nil
		}
		return &row.totals[ph]
	}
	row.step = trace.Step{
		Process:       p.id,
		Kind:          kind,
		Step:          number,
		Start:         p.out.wallTime(whole.start),
		DurationNS:    end - whole.start,
		DataNS:        column(data, p.fetches),
		ForwardNS:     column(forward, true),
		BackwardNS:    column(backward, p.backpropagates || !p.declared.steps),
		OptimizerNS:   column(optimizer, p.optimizes || !p.declared.steps),
		CommNS:        column(comm, p.communicates),
		GPUWaitNS:     column(gpuWait, p.usesCUDA),
		GraphNS:       column(graph, true),
		CheckpointNS:  column(checkpoint, p.saves),
		OtherNS:       column(other, true),
		BackwardCalls: int32(backwardCalls(intervals)),
	}
	if p.isCharged {
		row.step.ProbeCostNS, row.step.SamplingCostNS = &row.probeCost, &row.samplingCost
	}
	if p.usesCUDA {
		row.synchronized = slices.ContainsFunc(intervals, func(i interval) bool { return i.activity == event.GPUWait })
		row.step.Synchronized = &row.synchronized
	}
	if kind == trace.Train {
		p.progress.recent[number%recentSteps] = row.step.DurationNS
		row.startsEpoch, row.stretch = p.startsEpoch(intervals), p.optimizers.stretch
	}
	if kind == trace.Train && p.fetches {
		row.step.StartsEpoch = &row.startsEpoch
	}
	if kind == trace.Train && p.optimizers.newest > 0 {
		row.step.Stretch = &row.stretch
	}
	p.releaseRanges(whole.start)
	row.ranges = p.takeRanges(end)
	p.hold(row, intervals)
	p.emitStepCalls(row)
	p.advance(end)
}

// advance starts the next row at end.
func (p *process) advance(end int64) {
	p.closed = dropFirst(p.closed, len(p.until(end)))
	p.cursor, p.blindStart, p.resumed, p.lostUpdate, p.joined = end, false, false, false, false
	p.fed = slices.ContainsFunc(p.closed, isBatch) || slices.ContainsFunc(p.open, isBatch)
}

func isBatch(i interval) bool { return i.activity == event.Fetch && i.outermost }

func (p *process) emitSpans(row *heldRow, segments []segment, kind string, names []string) {
	if len(segments) > maxSpans {
		p.out.stats.DroppedSpans += int64(len(segments))
		return
	}
	for _, s := range segments {
		p.emitSpan(row, names[s.phase], kind, s.start, s.end)
	}
}

// emitSpan takes nil for no step. The span may be changed until the next is emitted.
func (p *process) emitSpan(row *heldRow, name, kind string, start, end int64) *trace.Span {
	span := trace.Span{Process: p.id, Start: p.out.wallTime(start), DurationNS: end - start, Name: name, Kind: kind}
	if row != nil {
		span.StepKind, span.Step = &row.kind, &row.number
	}
	p.out.rows.Spans = append(p.out.rows.Spans, span)
	return &p.out.rows.Spans[len(p.out.rows.Spans)-1]
}
