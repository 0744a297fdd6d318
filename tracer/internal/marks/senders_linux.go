package marks

import (
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/samber/lo"
	"golang.org/x/time/rate"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
)

// These are for each process, and far above what a training loop needs.
const (
	marksPerSecond  = 50_000
	valuesPerSecond = 1000
	valuesAtOnce    = 4096
	maxOpenWaits    = 1024
)

// process is a process of the job, until its last events are out.
type process struct {
	pid  int32
	self identity
	emit func(event.Event)
	// changes are its execs and its exit, while its marks may still be on their way.
	changes []event.Event
	// ring is nil unless its hook has offered one.
	ring                           *ring
	isHooked, usesPipe, marksSteps bool
	// sender is nil until it sends something.
	*sender
}

type sender struct {
	marks, values *rate.Limiter
	waits         map[waitKey]wait
	// flooding means that the mark before was dropped.
	flooding            bool
	first, last, costNS int64
	// finished is when its GPU last reached a mark, which may be long after the last.
	finished int64
	// unpaired counts the marks of waits whose other half never came.
	unpaired int64
}

type waitKey struct {
	thread   uint32
	activity event.Activity
}

type wait struct {
	start int64
	depth int
}

func newSender(now int64) *sender {
	return &sender{
		marks: rate.NewLimiter(marksPerSecond, marksPerSecond), values: rate.NewLimiter(valuesPerSecond, valuesAtOnce),
		waits: map[waitKey]wait{}, first: now,
	}
}

// mayBe goes by what a process in a container calls itself.
func (p *process) mayBe(from identity) bool {
	if p.self.pid == 0 {
		var namespace syscall.Stat_t
		_ = syscall.Stat(fmt.Sprintf("/proc/%d/ns/pid", p.pid), &namespace)
		p.self = identity{tree.OwnID(p.pid), namespace.Ino}
	}
	return p.self.pid == from.pid && (from.namespace == 0 || p.self.namespace == 0 || from.namespace == p.self.namespace)
}

// find gives the only process of the job that calls itself so, or nil.
func (s *receiver) find(from identity) (found *process) {
	if found, known := s.identities[from]; known {
		return found
	}
	matches := lo.Filter(lo.Values(s.processes), func(p *process, _ int) bool { return p.mayBe(from) })
	if len(matches) == 1 {
		found = matches[0]
	}
	s.identities[from] = found
	return found
}

// take emits an event, unless the process has sent too many.
func (p *process) take(e event.Event, now time.Time) (taken bool) {
	e.PID, p.last = p.pid, max(p.last, e.Time)
	if e.Kind == event.Reported && !p.values.AllowN(now, 1) {
		return false
	}
	if e.Kind != event.Reported && !p.marks.AllowN(now, 1) {
		if !p.flooding {
			p.loseAfter(p.last)
		}
		p.flooding = true
		return false
	}
	p.flooding, p.costNS = false, p.costNS+e.CostNS
	p.dropStaleWaits(e)
	isWait := slices.Contains([]event.Activity{event.GPUWait, event.Comm, event.Checkpoint}, e.Activity)
	if !isWait || e.Kind == event.Blocked || p.asWait(&e) {
		p.emit(e)
	}
	return true
}

// asWait turns the outermost pair of marks around a wait into the events that the probes give, and drops the rest.
func (s *sender) asWait(e *event.Event) (keep bool) {
	key := waitKey{e.Thread, e.Activity}
	w, open := s.waits[key]
	switch {
	case e.Kind == event.Begin && open:
		s.waits[key] = wait{w.start, w.depth + 1}
	case e.Kind == event.Begin && len(s.waits) < maxOpenWaits:
		s.waits[key], e.Kind = wait{e.Time, 1}, event.Waiting
		return true
	case w.depth > 1:
		s.waits[key] = wait{w.start, w.depth - 1}
	case open:
		delete(s.waits, key)
		e.Kind, e.Duration = event.Blocked, e.Time-w.start
		return true
	default:
		s.unpaired++
	}
	return false
}

// dropStaleWaits gives up on those whose thread has gone on to train. Every later wait would seem nested in them.
func (s *sender) dropStaleWaits(e event.Event) {
	trains := e.Activity == event.Step ||
		e.Kind == event.Begin && (e.Activity == event.Backward || e.Activity == event.Optimizer)
	if open := len(s.waits); trains && open > 0 {
		maps.DeleteFunc(s.waits, func(key waitKey, _ wait) bool { return key.thread == e.Thread })
		s.unpaired += int64(open - len(s.waits))
	}
}

// loseAfter says that marks are missing after a time.
func (p *process) loseAfter(at int64) {
	clear(p.waits)
	p.emit(event.Event{Kind: event.Gap, PID: p.pid, Time: at})
}
