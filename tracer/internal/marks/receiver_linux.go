package marks

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// inTransit is how long a sender may take from reading its clock to writing.
	inTransit = int64(250 * time.Millisecond)
	// strangersWait gives a process that was found by polling the time to be found.
	strangersWait = int64(2500 * time.Millisecond)
	maxStrangers  = 1 << 15
	maxValueNames = 1024
	maxNotices    = 64
	// No monotonic clock has run for the thirty years that a Unix time has.
	earliestUnixNS = 1e18
	oldestNS       = int64(time.Minute)
)

var (
	errClock    = errors.New("has a time that is not now, in nanoseconds")
	errStranger = errors.New("names no process of the job, or several")
)

// status is what a receiver has to say beside its events.
type status struct {
	Taken, Malformed, Flooding int64
	// Unpaired counts the marks of waits whose other half never came.
	Unpaired int64
	// Overflows counts the times that the pipe was found full. Only the senders know what that cost.
	Overflows int64
	// Overwritten counts the marks that a ring lost, and RangesSkipped the user's ranges that were over the budget.
	Overwritten, RangesSkipped int64
	// FirstMalformed says what was wrong.
	FirstMalformed string
	TotalSteps     *int64
	// Unhooked says why the hook could not mark PyTorch.
	Unhooked []string
	// FirstFailure is an exception of the hook's own, with its line.
	FirstFailure string
	// OfFunctions has the text of each notice about one of the job's Marked.
	OfFunctions map[functionNotice]string
	// Dispatched says that the hook has marked a step of JAX's.
	Dispatched bool
	// CostShare is the hook's, of the time of the process that paid the most.
	CostShare float64
}

// functionNotice says that a function was "called", was left unmarked in a "worker", or was "refused".
type functionNotice struct {
	verb   string
	number int
}

// receiver is the source that makes events of the job's pipe, and of its hooks' rings.
type receiver struct {
	source.Base
	job *source.Job
	// pipes ends with the current one, after those that processes still have open. It is empty if none was wanted,
	// or for the reason in failure. pipesMade is what the job's PipesMade was when the last was opened.
	pipes     []*pipe
	failure   error
	pipesMade int

	processes  map[int32]*process
	identities map[identity]*process
	strangers  []line
	valueNames map[string]bool
	status     status
	// maxCostNS is what the process that paid the most has paid.
	maxCostNS, lastRead int64
	// These are the clocks as the current read began, and the means to read the second again.
	wall  time.Time
	now   int64
	clock func() int64
}

// read empties the pipes and the rings.
func (s *receiver) read() {
	clear(s.identities)
	s.wall, s.now = time.Now(), s.clock()
	waiting := s.strangers
	s.strangers = nil
	for _, l := range waiting {
		s.deliver(l)
	}
	// The rings go first, so that no line in a pipe that is older than their marks comes later.
	for _, p := range s.processes {
		if p.ring != nil {
			s.status.RangesSkipped += p.ring.refill(s.now, s.job.BudgetOfProcess())
		}
	}
	wasFull := false
	for _, pipe := range s.pipes {
		wasFull = pipe.read(s.takeLine) || wasFull
	}
	s.pipes = slices.DeleteFunc(s.pipes, (*pipe).closeIfAbandoned)
	for _, p := range s.processes {
		s.deliverRing(p, math.MaxInt64)
		if wasFull && p.usesPipe {
			p.loseAfter(p.last)
		}
	}
	if wasFull {
		s.status.Overflows++
	}
	s.lastRead, s.job.SentMarks = s.now, s.status.Taken > 0
}

func (s *receiver) takeLine(text string) {
	l, err := parse(text)
	if l.Time > earliestUnixNS {
		l.Time += s.now - s.wall.UnixNano()
	}
	if err == nil && !s.isNow(l.Time) {
		err = errClock
	}
	if err == nil {
		s.deliver(l)
	} else if first, _ := word(text); first != "" {
		s.reject(fmt.Sprintf("%.60q", text), err)
	}
}

// addPipe opens the job's pipe, at first and after a cleaner has removed it.
func (s *receiver) addPipe() error {
	next, err := openPipe(s.job.PipePath())
	if err != nil {
		return err
	}
	if last, exists := lo.Last(s.pipes); exists {
		last.retire()
	}
	s.pipes, s.pipesMade = append(s.pipes, next), s.job.PipesMade
	// The hook keeps the pipe open. Other senders open it for each mark, and so have lost some.
	for pid, p := range s.processes {
		if p.sender != nil && s.job.Hooks[pid].Anchor == 0 {
			p.loseAfter(p.last)
		}
	}
	return nil
}

// isNow allows for a recorder that has been held up since it read its clock.
func (s *receiver) isNow(at int64) bool {
	return at >= cmp.Or(s.lastRead, s.now)-oldestNS && (at <= s.now || at <= s.clock()+inTransit)
}

func (s *receiver) reject(what string, err error) {
	s.status.Malformed++
	s.status.FirstMalformed = cmp.Or(s.status.FirstMalformed, what+" "+err.Error())
}

func (s *receiver) deliver(l line) {
	if s.noteOfJob(l) {
		return
	}
	switch p := s.find(l.from); {
	case p == nil && s.now-l.Time < strangersWait && len(s.strangers) < maxStrangers:
		s.strangers = append(s.strangers, l)
	case p == nil:
		s.rejectStranger(l)
	case l.notice != "":
		s.noteHook(p, l)
	default:
		s.deliverRing(p, l.Time)
		s.take(p, l)
		p.usesPipe = true
	}
}

func (s *receiver) start(p *process, at int64) {
	if p.sender == nil {
		p.sender = newSender(at)
		s.job.Events.Add(event.Event{Kind: event.Start, PID: p.pid, Time: at, Rank: source.RankOf(p.pid)})
	}
}

func (s *receiver) take(p *process, l line) {
	s.start(p, l.Time)
	p.marksSteps = p.marksSteps || l.Activity == event.Step && !l.isInferred
	if l.isInferred && p.marksSteps {
		return
	}
	if l.Kind != event.UsesOptimizer && l.Kind != event.Reported && l.Kind != event.Reading {
		s.noteMark(p, l.Activity)
	}
	s.status.Dispatched = s.status.Dispatched || l.Activity == event.Compiled
	if l.Kind == event.Reported && len(s.valueNames) < maxValueNames {
		s.valueNames[l.Name] = true
	}
	if l.Kind == event.Reported && !s.valueNames[l.Name] || !p.take(l.Event, s.wall) {
		s.status.Flooding++
		return
	}
	s.status.Taken++
	s.status.Unpaired, p.unpaired = s.status.Unpaired+p.unpaired, 0
	if l.Kind == event.Reading && l.Name == trace.GPULag {
		p.finished = max(p.finished, min(l.At+int64(l.Value), s.now))
	}
	if until := max(p.last, p.finished); p.costNS >= s.maxCostNS && l.CostNS > 0 && until > p.first {
		s.maxCostNS, s.status.CostShare = p.costNS, float64(p.costNS)/float64(until-p.first)
	}
}

func (s *receiver) rejectStranger(l line) {
	switch l.notice {
	case "hooked":
		s.job.HookAnswered = true
	case "anchor", "ring", "rank", "card": // A process that is gone before it is found has no need of them.
	default:
		s.reject(fmt.Sprintf("pid %d", l.from.pid), errStranger)
	}
}

// noteOfJob takes a notice for which it does not matter who sent it, and reports whether the line was one.
func (s *receiver) noteOfJob(l line) bool {
	switch status := &s.status; l.notice {
	case "total":
		status.TotalSteps = &l.number
	case "unhooked":
		if len(status.Unhooked) < maxNotices && !slices.Contains(status.Unhooked, l.Name) {
			status.Unhooked = append(status.Unhooked, l.Name)
		}
	case "failed":
		status.FirstFailure = cmp.Or(status.FirstFailure, l.Name)
	case "context":
		s.job.NoteContext(word(l.Name))
	case "called", "worker", "refused":
		if l.number < int64(len(s.job.Marked)) {
			status.OfFunctions[functionNotice{l.notice, int(l.number)}] = l.Name
		}
	default:
		return false
	}
	return true
}

// settle emits a process's execs and exit from before a time, by which it is known whether it has sent marks.
func (s *receiver) settle(p *process, before int64) {
	for p != nil && len(p.changes) > 0 && p.changes[0].Time < before {
		e := p.changes[0]
		p.changes = p.changes[1:]
		if e.Kind == event.Exit {
			delete(s.processes, p.pid)
			s.closeRing(p)
		}
		if e.Kind == event.Exit && p.sender != nil {
			e.Time = max(e.Time, p.last) // A sender's clock may be a little ahead.
		}
		if p.sender != nil || p.isHooked {
			s.job.Events.Add(e)
		}
	}
}
