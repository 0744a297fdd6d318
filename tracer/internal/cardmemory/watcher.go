// Package cardmemory follows the times that a process ran out of a card's memory, and the cards on which it has a
// context. Like the step builder, whose events it shares, it is a pure function of those.
package cardmemory

import (
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// maxListed bounds the errors and the contexts. Those of the earliest processes give way.
const maxListed = 256

// Watcher takes each event after the step builder has.
type Watcher struct {
	builder  *steps.Builder
	epoch    time.Time
	running  map[int32]*process
	failed   []*process
	contexts []trace.CardContext
}

type process struct {
	history history
	// unplaced is a reading of live tensors that awaits its mark, which says whether a step ends there.
	unplaced *int64
	// latest is its last error, which came at a time on the events' clock, when it had done so many steps.
	latest   trace.OutOfMemory
	at, done int64
	ending   event.Ending
	// activeAt is when it last went on with its loop, since its first error.
	activeAt int64
}

// NewWatcher makes one for events whose time zero is epoch.
func NewWatcher(builder *steps.Builder, epoch time.Time) *Watcher {
	return &Watcher{builder: builder, epoch: epoch, running: map[int32]*process{}}
}

// Add takes the next event.
func (w *Watcher) Add(e event.Event) {
	switch p := w.running[e.PID]; {
	case e.Kind == event.Reading && e.Name == allocated:
		w.process(e.PID).unplaced = new(int64(e.Value))
	case e.Kind == event.Reading && e.Name == peak:
		w.process(e.PID).history.peak = new(int64(e.Value))
	case e.Kind == event.RanOut:
		w.addError(w.process(e.PID), e)
	case e.Kind == event.HasContext:
		w.addContext(e)
	case p == nil:
	case e.Kind == event.Exit || e.Kind == event.Exec:
		delete(w.running, e.PID)
	case e.Kind == event.Begin || e.Kind == event.End:
		w.addMark(p, e)
	}
}

func (w *Watcher) addMark(p *process, e event.Event) {
	if p.unplaced == nil && p.latest.Count == 0 {
		return
	}
	done, batches := w.builder.CountsOf(e.PID)
	if p.unplaced != nil {
		p.history.add(done, batches, *p.unplaced)
		p.unplaced = nil
	}
	if p.latest.Count > 0 && isTraining(e) && e.Thread == w.builder.MarksOf(e.PID).Thread {
		p.activeAt = e.Time
	}
	if done > p.done {
		p.latest.Streak = 0
	}
}

func isTraining(e event.Event) bool {
	begins := e.Activity == event.Fetch || e.Activity == event.Backward || e.Activity == event.Optimizer
	return e.Kind == event.Begin && begins || e.Kind == event.End && e.Activity == event.Step && !e.Declared
}

func (w *Watcher) process(pid int32) *process {
	if w.running[pid] == nil {
		w.running[pid] = &process{}
	}
	return w.running[pid]
}

func (w *Watcher) addError(p *process, e event.Event) {
	told, latest := e.Shortage, &p.latest
	if latest.Count == 0 {
		w.failed = append(w.failed[max(len(w.failed)+1-maxListed, 0):], p)
	}
	p.ending = told.Ending
	if told.Count <= latest.Count {
		return
	}
	place := w.builder.PlaceOf(e.PID)
	isFirstInStep := latest.Streak == 0
	// One that was held back until the exit may be from anywhere.
	if told.At < p.activeAt {
		latest.Count = told.Count
		return
	}
	latest.PID, latest.Count, latest.Streak = e.PID, told.Count, latest.Streak+told.Count-latest.Count
	latest.FailedRequest, latest.Time = told.FailedRequest, w.epoch.Add(time.Duration(told.At)).UTC()
	// A loop that skips each batch that fails also has no backward passes.
	place.SkipsBackward = place.SkipsBackward && isFirstInStep
	latest.Phase, latest.Step = locate(place, told)
	if isFirstInStep || latest.Rise == nil {
		latest.Rise = p.history.rise()
	}
	latest.EarlierBytes, p.at, p.done = p.history.earlierPeak, told.At, place.Done
}

// locate joins what the marks say to what the stack does. A forward pass has no mark, and evaluation seldom has.
func locate(place steps.Place, told *event.Shortage) (phase string, step *int64) {
	phase, isBetween := place.Phase, place.IsBetween
	switch {
	case told.Phase != "" && (!place.IsMarked || phase == "optimizer"): // Lightning's update runs the whole step.
		phase, isBetween = told.Phase, false
	case told.BetweenPasses && !place.IsMarked && phase == "forward":
		phase, isBetween = trace.OutsidePhase, true
	}
	// Neither sign is enough alone: some jobs train in eval mode, and some have a frozen part.
	seemsEval := told.EvalMode && ptr.Deref(told.NoGrad, true) || ptr.Deref(told.NoGrad, false) && place.HasExtraFetch
	if phase == trace.Eval || phase == "forward" && (seemsEval || place.SkipsBackward) {
		phase, isBetween = trace.Eval, true
	}
	switch {
	case !isBetween:
		return phase, &place.Done
	case place.Done == 0:
		return phase, nil
	}
	return phase, new(place.Done - 1)
}

func (w *Watcher) addContext(e event.Event) {
	told := *e.Context
	told.CardUser = trace.CardUser{PID: e.PID}
	for i, known := range w.contexts {
		if known.PID == told.PID && known.Card == told.Card {
			w.contexts[i] = told
			return
		}
	}
	w.contexts = append(w.contexts[max(len(w.contexts)+1-maxListed, 0):], told)
}
