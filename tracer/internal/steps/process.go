package steps

import (
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// maxPending bounds what one undecided step may hold in memory.
	maxPending = 1 << 18
	maxDepth   = 64
	maxThreads = 1024
	// shortWaitNS is SHORT_NS in the preloaded library.
	shortWaitNS = 1e6
)

// byThread starts again when it is full, since threads come and go.
type byThread[T any] map[uint32]T

func (m *byThread[T]) set(thread uint32, value T) {
	if *m == nil || len(*m) >= maxThreads {
		*m = byThread[T]{}
	}
	(*m)[thread] = value
}

// interval is a stretch of the training thread's time. Instants have no length.
type interval struct {
	activity   event.Activity
	start, end int64
	// outermost means that no other marked activity was open around it.
	outermost bool
	// nested means that it lies inside another of the same activity.
	nested   bool
	declared bool
	// isQuiet means that it is known only once it is over, and launches nothing that it does not wait for.
	isQuiet bool
}

func countFunc[T any](items []T, counts func(T) bool) (n int) {
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return n
}

func count(intervals []interval, activity event.Activity) int {
	return countFunc(intervals, func(i interval) bool { return i.activity == activity })
}

func backwardCalls(intervals []interval) int {
	return countFunc(intervals, func(i interval) bool { return i.activity == event.Backward && !i.nested })
}

// process follows the training thread of one process.
type process struct {
	out *Builder
	id  trace.Process
	now int64

	timeline
	// These wait until the step that they begin in is known.
	calls      []timedCall
	charges    []charge
	ranges     []timedRange
	openRanges map[uint32][]timedRange

	progress            progress
	pairing             pairing
	declared            declared
	trainRows, evalRows int64
	previous            shape
	optimizers          optimizers
	held                *holding
	// lanes follow the threads that train beside its own.
	lanes            byThread[*process]
	isLane, isRanked bool
	// fetchers are the other threads that have fetched a batch.
	fetchers byThread[bool]
	// fetchCounts are those of its last two training steps.
	fetchCounts [2]int

	// What the process has been seen to do, which decides between zero and null.
	trains, fetches, optimizes, usesCUDA, communicates bool
	backpropagates, marksForward, saves, isCharged     bool
	// bystanders have blocked outside backward, so they are not autograd's threads.
	bystanders byThread[bool]
}

// timeline is what has happened since the last row.
type timeline struct {
	thread  uint32
	started bool
	// cursor is where the next row starts.
	cursor int64
	// blindStart means that the first sign of training came after the forward pass.
	blindStart bool
	// resumed means that events were lost just before this row, so that it may be
	// the middle of a step.
	resumed, resumedAtFetch bool
	// lostUpdate means that what was lost ended its step, so that this row may also be a whole one.
	lostUpdate bool
	// joined means that recording began in this row, with no earlier one to judge it by.
	joined  bool
	open    []interval
	closed  []interval
	updates []update
	// fed and computed say that a batch was fetched since the last row, and that
	// a backward pass or a graph ran since the last update.
	fed, computed bool
	// zeroed says that gradients were, since the last update.
	zeroed bool
	cycles cycles
	// lastSave is the checkpoint that a further write would join.
	lastSave *interval
}

func (p *process) add(e event.Event) {
	p.now = max(p.now, e.Time)
	p.charge(e)
	p.track(e)
	if e.Timed {
		p.held.add(e.Time, e.Thread)
	}
	switch e.Kind {
	case event.Reading:
		p.held.takeReading(e, p.now)
		p.usesCUDA = p.usesCUDA || p.held.hasTotals
	case event.Start:
		if !p.isRanked {
			p.id.Rank = e.Rank
		}
	case event.Ranked:
		p.id.Rank, p.isRanked = e.Rank, true
	case event.UsesOptimizer:
		p.optimizers.use(e.Thread, e.Optimizer)
	case event.Begin, event.End, event.Blocked:
		if e.Activity == event.Named {
			p.markRange(e)
		} else {
			p.take(e)
		}
	case event.Graphed:
		p.skipCapture(e.Thread)
	case event.Reported:
		p.report(e)
	case event.Joined:
		p.resumed, p.joined = true, true
	case event.Called:
		p.usesCUDA = true
		p.calls = append(p.calls, timedCall{p.now, e.Calls})
	case event.Gap:
		p.abandon()
	case event.Exec:
		p.finish()
		*p = process{out: p.out, id: p.id, now: p.now, trainRows: p.trainRows, evalRows: p.evalRows, held: &holding{}}
	case event.Exit:
		p.finish()
	}
	if len(p.closed) > maxPending || len(p.charges) > maxPending || len(p.open) > maxDepth || len(p.pairing.unended) > 2*maxDepth {
		p.abandon()
	}
}

func (p *process) mark(e event.Event) {
	switch {
	case e.Activity == event.Step:
		p.markStep(e)
	case e.Activity == event.Eval:
		p.markEval(e)
	case p.declared.evalDepth > 0 && e.Activity != event.Fetch:
		// Whatever an evaluation does, it is no training.
	case e.Kind == event.Begin:
		p.begin(e.Thread, e.Activity, e.Declared)
	default:
		p.end(e.Thread, e.Activity)
	}
}

func (p *process) begin(thread uint32, activity event.Activity, declared bool) {
	p.usesCUDA = p.usesCUDA || activity == event.GraphLaunch
	if !p.follow(thread, activity) {
		return
	}
	if !p.started {
		p.started, p.cursor = true, p.now
		p.blindStart, p.resumedAtFetch = activity == event.Backward, activity == event.Fetch && !p.joined
	}
	next := interval{
		activity:  activity,
		start:     p.now,
		end:       p.now,
		outermost: len(p.open) == 0,
		nested:    p.inside(activity),
		declared:  declared,
	}
	p.lastSave = nil
	if next.outermost && !p.declared.steps {
		p.crossBoundary(activity)
	}
	switch activity {
	case event.Fetch:
		p.fetches = true
		p.fed = p.fed || next.outermost
	case event.Backward, event.GraphLaunch, event.Replay:
		p.computed, p.backpropagates = true, p.backpropagates || activity == event.Backward
	case event.ForwardPass:
		p.marksForward = true
	case event.Compiled:
		p.usesCUDA = true // Whatever its device, it runs ahead of that as of a card.
	case event.ZeroGrad:
		p.zeroed = true
	}
	if isPhase(activity) {
		p.open = append(p.open, next)
	} else {
		p.closed = append(p.closed, next)
	}
}

// follow reports whether thread is the training thread: the last one to run
// backward or an optimizer or, until one does, the first to leave any mark.
func (p *process) follow(thread uint32, activity event.Activity) bool {
	trainsNow := activity == event.Backward || activity == event.Optimizer
	switch {
	case !p.started && (trainsNow || !p.trains), thread == p.thread:
	case !trainsNow || p.inside(event.Backward) || p.inside(event.Optimizer):
		if activity == event.Fetch {
			p.out.stats.ForeignFetches++
		}
		return false
	case !p.trains:
		// What was followed so far was a prefetch thread.
		p.out.stats.ForeignFetches += int64(count(p.closed, event.Fetch) + count(p.open, event.Fetch))
		p.timeline, p.fetches = timeline{resumed: p.joined, joined: p.joined}, false
	default:
		p.open = nil
		if activity == event.Backward {
			p.closeUpdates()
		}
	}
	p.thread = thread
	p.trains = p.trains || trainsNow
	return true
}

func (p *process) inside(activity event.Activity) bool {
	return slices.ContainsFunc(p.open, func(i interval) bool { return i.activity == activity })
}

func (p *process) end(thread uint32, activity event.Activity) {
	if thread != p.thread || !p.inside(activity) {
		return
	}
	// Whatever was opened inside the activity and never closed ends with it.
	var last interval
	for ended := false; !ended; ended = last.activity == activity {
		last, p.open = p.open[len(p.open)-1], p.open[:len(p.open)-1]
		last.end = p.now
		p.closed = append(p.closed, last)
	}
	switch {
	case p.declared.steps:
		p.optimizes = p.optimizes || activity == event.Optimizer
	case last.outermost && activity == event.Optimizer:
		p.updated()
	case last.outermost && activity == event.Backward:
		p.cycles.list = append(p.cycles.list, cycle{end: p.now})
	}
}

// blocked counts a wait against the training thread if the wait is its own, or
// an autograd thread's while the training thread waits in backward.
func (p *process) blocked(e event.Event) {
	p.usesCUDA = p.usesCUDA || e.Activity == event.GPUWait
	start := p.now - max(e.Duration, 0)
	switch isOwn := e.Thread == p.thread; {
	case !p.started:
	// The hook joins short waits, so the probes' would be counted again beside them.
	case e.Activity == event.GPUWait && p.held.hasTotals && !e.Declared && e.Duration < shortWaitNS:
	case e.Activity == event.Checkpoint:
		p.saved(e.Thread, start)
	case !isOwn && (e.Activity == event.Fetch || p.bystanders[e.Thread]):
	case !isOwn && !p.inBackwardSince(start):
		p.bystanders.set(e.Thread, true)
	default:
		p.communicates = p.communicates || e.Activity == event.Comm
		p.closed = append(p.closed, interval{
			activity: e.Activity, start: max(start, p.cursor), end: p.now, isQuiet: e.Activity == event.Fetch,
		})
	}
}

// inBackwardSince allows for a pass that has ended this very instant.
func (p *process) inBackwardSince(start int64) bool {
	covers := func(i interval) bool { return i.activity == event.Backward && i.start <= start }
	n := len(p.closed)
	return slices.ContainsFunc(p.open, covers) || n > 0 && p.closed[n-1].end == p.now && covers(p.closed[n-1])
}

// abandon keeps the steps that are already whole and drops the open one, whose
// phases would be wrong.
func (p *process) abandon() {
	p.settlePairs()
	for _, open := range p.openRanges {
		p.out.stats.DroppedSpans += int64(len(open))
	}
	if p.dropStep() {
		p.out.stats.BrokenSteps++
	}
	p.charges, p.openRanges = nil, nil
}

// dropStep reports whether one was under way.
func (p *process) dropStep() (wasOpen bool) {
	if !p.expectsUpdate() {
		p.closeUpdates()
	}
	p.closeWholeCycles(p.now)
	wasOpen = p.started && (p.trains || len(p.open) > 0 || len(p.closed) > 0)
	p.timeline = timeline{thread: p.thread, resumed: p.trains || p.joined, joined: p.joined}
	p.declared, p.pairing = declared{steps: p.declared.steps}, pairing{usual: p.pairing.usual}
	return wasOpen
}

func (p *process) finish() {
	p.settlePairs()
	p.closeUpdates()
	p.closeCycles(true)
	p.closeTrailingEval()
	if !p.isLane {
		p.releaseRows(true)
		p.emitLastPeak()
	}
	p.releaseCalls(p.now + 1)
	p.releaseRanges(p.now + 1)
}

func (p *process) tick(now int64) {
	p.now = max(p.now, now)
	p.closeIdleUpdates()
	p.closeWholeCycles(p.now - stepHold)
	p.closeOldEval()
	p.releaseOld()
}

// releaseOld emits the calls and ranges of each second that can no longer turn out to be in a step.
func (p *process) releaseOld() {
	before := max(p.cursor, p.now-callHold)
	if !p.started {
		before = p.now
		p.takeCharges(p.now, p.now)
	}
	p.releaseCalls(before - before%second)
	if p.lastSave != nil && p.now-p.lastSave.end < callHold {
		before = min(before, p.lastSave.start)
	}
	// Sorting on every tick would be wasted on a step that is still open.
	if slices.ContainsFunc(p.ranges, func(r timedRange) bool { return r.start < before-before%second }) {
		p.releaseRanges(before - before%second)
	}
}
