package marks

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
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
	// Hooked says that the hook has marked some process's PyTorch, and Unhooked why it could not.
	Hooked   bool
	Unhooked []string
	// Failures are the hook's own exceptions, each with its line.
	Failures []string
	// Called has the numbers of the marked functions that have run, and InWorkers those of phases that a worker left unmarked.
	Called, InWorkers []int64
	// Refused says, by number, why some could not be marked.
	Refused map[int64]string
	// Dispatched says that the hook has marked a step of JAX's.
	Dispatched bool
	// CostShare is the hook's, of the time of the process that paid the most.
	CostShare float64
}

// receiver makes events of the lines in one job's pipe.
type receiver struct {
	job  *source.Job
	pipe *pipe
	// retired are earlier pipes, which processes still have open.
	retired    []*pipe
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

func newReceiver(path string, job *source.Job) (*receiver, error) {
	pipe, err := openPipe(path)
	if err != nil {
		return nil, err
	}
	return &receiver{
		job: job, pipe: pipe, status: status{Refused: map[int64]string{}},
		processes: map[int32]*process{}, identities: map[identity]*process{}, valueNames: map[string]bool{},
	}, nil
}

func (s *receiver) change(c tree.Change) {
	switch p := s.processes[c.PID]; {
	case c.Kind == tree.Forked:
		s.settleProcess(p, math.MaxInt64) // Its pid has been reused.
		s.processes[c.PID] = &process{pid: c.PID, emit: s.job.Events.Add}
		s.inherit(s.processes[c.PID], c.Parent, c.Time)
	case p == nil:
	case c.Kind == tree.Executed:
		delete(s.job.Hooks, c.PID)
		p.changes = append(p.changes, event.Event{Kind: event.Exec, PID: c.PID, Time: c.Time})
	case c.Kind == tree.Exited:
		delete(s.job.Hooks, c.PID)
		p.changes = append(p.changes, event.Event{Kind: event.Exit, PID: c.PID, Time: c.Time})
	}
}

// read empties the pipe and the rings. clock reads CLOCK_MONOTONIC.
func (s *receiver) read(clock func() int64) {
	clear(s.identities)
	s.wall, s.now, s.clock = time.Now(), clock(), clock
	waiting := s.strangers
	s.strangers = nil
	for _, l := range waiting {
		s.deliver(l)
	}
	s.takeRings(s.now)
	wasFull := s.readPipes()
	for _, p := range s.processes {
		s.deliverRing(p, math.MaxInt64)
	}
	if wasFull {
		s.status.Overflows++
		for _, p := range s.processes {
			if p.sender != nil && p.usesPipe {
				p.lose()
			}
		}
	}
	s.lastRead = s.now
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

func (s *receiver) readPipes() (wasFull bool) {
	for _, pipe := range append(s.retired, s.pipe) {
		wasFull = pipe.read(s.takeLine) || wasFull
	}
	s.retired = slices.DeleteFunc(s.retired, func(p *pipe) bool {
		isAbandoned := p.isAbandoned()
		if isAbandoned {
			p.close()
		}
		return isAbandoned
	})
	return wasFull
}

// replacePipe is for when a cleaner has removed it.
func (s *receiver) replacePipe(path string) error {
	next, err := openPipe(path)
	if err != nil {
		return err
	}
	s.pipe.retire()
	s.retired, s.pipe = append(s.retired, s.pipe), next
	// The hook keeps the pipe open. Other senders open it for each mark, and so have lost some.
	for pid, p := range s.processes {
		if p.sender != nil && s.job.Hooks[pid].Anchor == 0 {
			p.lose()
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
	if s.status.Malformed == 1 {
		s.status.FirstMalformed = fmt.Sprintf("%s %v", what, err)
	}
}

func (s *receiver) deliver(l line) {
	isOfHook := l.notice == "hooked" || l.notice == "anchor" || l.notice == "ring" || l.notice == "rank"
	if l.notice != "" && l.capture == nil && !isOfHook {
		s.note(l)
		return
	}
	p := s.find(l.from)
	switch {
	case p == nil && s.now-l.Time < strangersWait && len(s.strangers) < maxStrangers:
		s.strangers = append(s.strangers, l)
	case p == nil:
		s.rejectStranger(l)
	case l.capture != nil:
		s.noteCapture(l, p.pid)
	case isOfHook:
		s.noteHook(p, l)
	default:
		p.usesPipe = true
		s.deliverRing(p, l.Time)
		s.take(p, l)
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
		s.status.Hooked = true
	case "anchor", "ring", "rank": // A process that is gone before it is found has no need of them.
	default:
		s.reject(fmt.Sprintf("pid %d", l.from.pid), errStranger)
	}
}

func (s *receiver) note(l line) {
	switch status := &s.status; l.notice {
	case "total":
		status.TotalSteps = &l.number
	case "unhooked":
		status.Unhooked = addOnce(status.Unhooked, l.Name)
	case "failed":
		status.Failures = addOnce(status.Failures, l.Name)
	case "refused":
		if len(status.Refused) < maxNotices {
			status.Refused[l.number] = l.Name
		}
	case "context":
		s.job.NoteContext(word(l.Name))
	case "called":
		status.Called = addOnce(status.Called, l.number)
	case "worker":
		status.InWorkers = addOnce(status.InWorkers, l.number)
	}
}

func (s *receiver) noteCapture(l line, pid int32) {
	if len(s.job.CaptureNotices) < maxStrangers {
		s.job.CaptureNotices = append(s.job.CaptureNotices, source.CaptureNotice{
			PID: pid, OwnPID: l.from.pid, Time: l.Time, HasEnded: l.notice == "captured", Problem: l.Name,
			Plan: int32(l.capture[0]), Steps: l.capture[1], Began: l.capture[2], FirstMark: l.capture[3], PauseNS: l.capture[4],
		})
	}
}

func addOnce[T comparable](list []T, item T) []T {
	if len(list) == maxNotices || slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// settle emits the execs and exits from before a time, by which it is known who has sent marks.
func (s *receiver) settle(before int64) {
	for _, p := range s.processes {
		s.settleProcess(p, before)
	}
}

func (s *receiver) settleProcess(p *process, before int64) {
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

func (s *receiver) close() {
	for _, l := range s.strangers {
		s.rejectStranger(l)
	}
	s.settle(math.MaxInt64)
	for _, p := range s.processes {
		s.closeRing(p)
	}
	for _, pipe := range append(s.retired, s.pipe) {
		pipe.close()
	}
}
