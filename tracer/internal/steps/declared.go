package steps

import (
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// declared is what a job has said of its own rows, which then need no inferring.
type declared struct {
	// steps means that only step marks end steps.
	steps                bool
	stepDepth, evalDepth int
	stepStart, evalStart int64
	stepThread           uint32
}

func (p *process) markStep(e event.Event) {
	d, begins := &p.declared, e.Kind == event.Begin
	if d.evalDepth > 0 {
		return
	}
	// Rows cannot overlap, so of two threads' steps, the later to begin is left out.
	if e.Thread != d.stepThread && (d.stepDepth > 0 || !begins && e.Declared && d.steps) {
		if begins {
			p.out.stats.ForeignMarks++
		}
		return
	}
	d.stepThread = e.Thread
	if !p.trains {
		p.follow(e.Thread, event.Optimizer)
	}
	if begins && !d.steps {
		p.closeUpdates()
	}
	d.steps, p.updates, p.cycles = true, nil, cycles{}
	switch {
	case !begins:
		d.stepDepth = max(d.stepDepth-1, 0)
	case d.stepDepth == 0:
		d.stepDepth, d.stepStart = 1, p.now
	default:
		d.stepDepth++
	}
	switch {
	case !p.started:
		p.started = true
		p.advance(p.now)
	case !begins && d.stepDepth == 0:
		p.closeDeclaredStep()
	}
}

func (p *process) closeDeclaredStep() {
	// A mark may fall inside an activity, which then has a part in each step.
	for i, open := range slices.Backward(p.open) {
		open.end = p.now
		p.closed, p.open[i].start = append(p.closed, open), p.now
	}
	p.closeTrain(p.now, count(p.until(p.now), event.Optimizer))
	p.computed = false
}

func (p *process) markEval(e event.Event) {
	d := &p.declared
	switch {
	case e.Kind == event.Begin && d.evalDepth == 0:
		// A function that also serves a closure or a loader is no evaluation there.
		if !p.follow(e.Thread, event.Eval) {
			p.out.stats.ForeignMarks++
		} else if len(p.open) == 0 {
			p.beginEval()
		}
	case e.Thread != p.thread && e.Kind == event.Begin:
		p.out.stats.ForeignMarks++
	case e.Thread != p.thread || d.evalDepth == 0:
	case e.Kind == event.Begin:
		d.evalDepth++
	case d.evalDepth > 1:
		d.evalDepth--
	default:
		p.endEval()
	}
}

func (p *process) beginEval() {
	p.closeUpdates()
	p.cycles.mark(event.Fetch, p.now)
	p.closeWholeCycles(p.now)
	// A server's wait for its next request is no part of that request.
	if !p.started || !p.trains && !p.fed {
		p.started = true
		p.advance(p.now)
	}
	p.declared.evalDepth, p.declared.evalStart, p.lastSave = 1, p.now, nil
}

// endEval makes a row of each batch that was fetched in the evaluation, or else one of it all.
func (p *process) endEval() {
	p.end(p.thread, event.Fetch)
	start := max(p.declared.evalStart, p.cursor)
	fetched, _ := batches(slices.DeleteFunc(slices.Clone(p.closed), func(i interval) bool { return i.start < start }))
	if len(fetched) > 0 && !fetched[0][0].declared {
		_, to := withoutEndsOfPasses(fetched, p.now)
		fetched = fetched[:to]
	}
	for _, b := range fetched[min(len(fetched), 1):] {
		p.closeEval(start, b.start())
		start = b.start()
	}
	p.closeEval(start, p.now)
	p.declared.evalDepth, p.cycles.list = 0, nil
}

// report gives a value to the step that is under way or, between two, to the one just taken.
func (p *process) report(e event.Event) {
	row := trace.Metric{Process: p.id, Time: p.out.wallTime(p.now), Name: e.Name, Value: e.Value}
	underWay := p.declared.steps || len(p.updates) > 0 || p.computed || p.fed
	switch {
	case len(p.cycles.list) > 1 && !p.optimizes && !p.cycles.proven:
		// These passes may yet turn out to be steps.
	case underWay || p.trainRows == 0:
		row.Step = new(p.trainRows)
	default:
		row.Step = new(p.trainRows - 1)
	}
	p.out.rows.Metrics = append(p.out.rows.Metrics, row)
}
