package steps

import (
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
)

// A source does not always know that it has lost a mark. An End with no Begin shows at once. A Begin
// with no End looks like the start of something long, since activities do nest: closures, optimizers that
// wrap others, loaders that read loaders. It shows when the training loop goes round and round inside it.
// The marks since are kept for that moment, and are then taken again, so that only the broken step is lost.

const (
	// lapsForProof is how many more laps than an activity has ever held show that its End was lost.
	lapsForProof = 16
	// firstBackwardLaps is for the first pass, which may run the optimizer for each of its layers.
	firstBackwardLaps = 1024
)

// pairing follows the marks that have yet to end, on the threads that rows are made from.
type pairing struct {
	unended []opening
	// held has the marks and waits since the first of those began.
	held []heldMark
	// usual is, for each activity that has ended outside any of its like, the most repeats that one held.
	usual map[event.Activity]int
}

type opening struct {
	activity event.Activity
	thread   uint32
	// next is the place in held of what followed it, and firstRepeat that of its first repeat.
	next, firstRepeat int
	// repeats counts the times that the same activity began inside it, and laps those with training before them.
	repeats, laps int
	lapping       bool
	// updated says that an optimizer or a step began inside it, and outlivedStep that a declared step ended there.
	updated, outlivedStep bool
}

// heldMark is an event with only what the rules for marks and waits need.
type heldMark struct {
	time, duration int64
	thread         uint32
	kind           event.Kind
	activity       event.Activity
	declared       bool
}

// isPhase is false of an instant.
func isPhase(activity event.Activity) bool { return activity < event.ZeroGrad }

func isPaired(activity event.Activity) bool {
	return isPhase(activity) || activity == event.Step || activity == event.Eval
}

// isLap reports whether inner, with a repeat of outer after it, is a sign of the training loop.
func isLap(outer, inner event.Activity) bool {
	trains := inner == event.Backward || inner == event.Optimizer || inner == event.Step
	return trains || inner == event.Fetch && outer != event.Eval
}

// take gives a mark or a wait to the rules, and mends what it shows to be missing.
func (p *process) take(e event.Event) {
	g := &p.pairing
	if len(g.unended) > 0 {
		g.held = append(g.held, heldMark{p.now, e.Duration, e.Thread, e.Kind, e.Activity, e.Declared})
	}
	if e.Kind == event.Blocked {
		p.blocked(e)
	} else if !p.takeOrphan(e) {
		p.mark(e)
		p.pair(e)
	}
	if at := slices.IndexFunc(g.unended, g.hasLostItsEnd); at >= 0 {
		p.retake(at)
	} else if len(g.held) > 2*maxPending {
		p.settlePairs()
		// This keeps memory bounded inside something that is truly long.
		g.held = nil
		for i := range g.unended {
			g.unended[i].next, g.unended[i].firstRepeat = 0, 0
		}
	}
}

func (p *process) isFollowed(thread uint32, activity event.Activity) bool {
	if activity == event.Step {
		return thread == p.declared.stepThread
	}
	return thread == p.thread
}

func (g *pairing) innermost(activity event.Activity) int {
	for at, o := range slices.Backward(g.unended) {
		if o.activity == activity {
			return at
		}
	}
	return -1
}

// takeOrphan deals with an End whose Begin was lost, and reports whether e is one.
func (p *process) takeOrphan(e event.Event) bool {
	// A step may end with no Begin. Just after a gap, so may anything.
	if e.Kind != event.End || !isPaired(e.Activity) || e.Activity == event.Step || p.resumed && len(p.closed) == 0 {
		return false
	}
	if e.Thread != p.thread || p.pairing.innermost(e.Activity) >= 0 {
		return false
	}
	p.out.stats.UnpairedMarks++
	// Only these place the end of a step.
	placesSteps := e.Activity == event.Fetch || e.Activity == event.Backward || e.Activity == event.Optimizer
	if placesSteps && !p.declared.steps && p.declared.evalDepth == 0 {
		p.settlePairs()
		p.breakStep(e.Activity)
	}
	return true
}

func (p *process) pair(e event.Event) {
	g := &p.pairing
	// What was open on a thread that is no longer followed has been given up.
	g.unended = slices.DeleteFunc(g.unended, func(o opening) bool { return !p.isFollowed(o.thread, o.activity) })
	switch {
	case !isPaired(e.Activity) || !p.isFollowed(e.Thread, e.Activity):
	case e.Kind == event.Begin:
		g.begin(e)
	default:
		p.out.stats.UnpairedMarks += g.end(e.Activity)
	}
	if len(g.unended) == 0 {
		g.held = g.held[:0]
	}
}

func (g *pairing) begin(e event.Event) {
	for i := range g.unended {
		o := &g.unended[i]
		if o.activity != e.Activity {
			o.lapping = o.lapping || isLap(o.activity, e.Activity)
			o.updated = o.updated || e.Activity == event.Optimizer || e.Activity == event.Step
			continue
		}
		o.repeats++
		if o.repeats == 1 {
			o.firstRepeat = len(g.held) - 1
		}
		if o.lapping || o.activity == event.Step {
			o.laps, o.lapping = o.laps+1, false
		}
	}
	g.unended = append(g.unended, opening{activity: e.Activity, thread: e.Thread, next: len(g.held)})
}

// end gives the number of phases that were left open inside a phase, and end with it.
func (g *pairing) end(activity event.Activity) (unended int64) {
	if activity == event.Step {
		for i := range g.unended {
			o := &g.unended[i]
			o.updated = true
			// In a job that marks its steps, a phase that begins again a step later is not nested.
			if o.outlivedStep && o.repeats > 0 {
				o.laps = maxPending
			}
			o.outlivedStep = isPhase(o.activity)
		}
	}
	at := g.innermost(activity)
	if at < 0 {
		return 0
	}
	if g.usual == nil {
		g.usual = map[event.Activity]int{}
	}
	if !slices.ContainsFunc(g.unended[:at], func(o opening) bool { return o.activity == activity }) {
		g.usual[activity] = max(g.usual[activity], g.unended[at].repeats)
	}
	for i := len(g.unended) - 1; i > at && isPhase(activity); i-- {
		if isPhase(g.unended[i].activity) {
			g.unended, unended = slices.Delete(g.unended, i, i+1), unended+1
		}
	}
	g.unended = slices.Delete(g.unended, at, at+1)
	return unended
}

func (g *pairing) hasLostItsEnd(o opening) bool {
	if o.laps <= lapsForProof {
		return false
	}
	usual, known := g.usual[o.activity]
	if !known && o.activity == event.Backward {
		usual = firstBackwardLaps
	}
	return o.laps > usual+lapsForProof
}

// seemsEnded is for when no more marks will come, and asks for less. It is false of what was merely cut short.
func (g *pairing) seemsEnded(o opening) bool {
	usual, known := g.usual[o.activity]
	switch {
	case o.updated && (o.activity == event.Fetch || o.activity == event.Eval):
		return true
	case !known && o.activity == event.Backward:
		return o.laps > 0
	}
	return o.repeats > usual
}

// settlePairs comes before the end of a process, or a gap in its events.
func (p *process) settlePairs() {
	for g := &p.pairing; slices.ContainsFunc(g.unended, g.seemsEnded); {
		p.retake(slices.IndexFunc(g.unended, g.seemsEnded))
	}
}

// breakStep drops the step that lacks a mark of an activity.
func (p *process) breakStep(activity event.Activity) {
	p.dropStep()
	p.out.stats.BrokenSteps++
	p.resumed, p.lostUpdate = true, activity == event.Optimizer
}

// retake drops the step in which an End was lost, and takes the marks since as if it had come.
func (p *process) retake(at int) {
	lost, now, cursor := p.pairing.unended[at], p.now, p.cursor
	held := p.pairing.held[lost.next:]
	if lost.activity == event.Step && lost.repeats > 0 {
		held = p.pairing.held[lost.firstRepeat:]
	}
	p.out.stats.UnpairedMarks++
	p.breakStep(lost.activity)
	for _, m := range held {
		// Rows may have been made meanwhile, where the job marks them.
		p.now = m.time
		if m.time >= max(cursor, p.cursor) {
			p.take(
				event.Event{Time: m.time, Duration: m.duration, Thread: m.thread, Kind: m.kind, Activity: m.activity, Declared: m.declared})
		}
	}
	p.now = now
}
