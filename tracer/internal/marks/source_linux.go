package marks

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
)

// Variable is the one in which a job finds the pipe.
const Variable = "GPUPROF_MARKS"

const (
	// InTransit is how long a sender may take from reading its clock to writing.
	InTransit = int64(250 * time.Millisecond)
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

// Options configures a Source.
type Options struct {
	// Path is where to make the pipe.
	Path string
	Rank func(pid int32) *int32
	Emit func(event.Event)
}

// Status is what a Source has to say beside its events.
type Status struct {
	Taken, Malformed, Flooding int64
	// Unpaired counts the marks of waits whose other half never came.
	Unpaired int64
	// Overflows counts the times that the pipe was found full. Only the senders know what that cost.
	Overflows int64
	// FirstMalformed says what was wrong.
	FirstMalformed string
	TotalSteps     *int64
	// Hooked says that the hook has marked some process's PyTorch, and Unhooked why it could not.
	Hooked   bool
	Unhooked []string
	// Called has the numbers of the marked functions that have run.
	Called []int64
	// Refused says, by number, why some could not be marked.
	Refused map[int64]string
	// CostShare is the hook's, of the time of the process that paid the most.
	CostShare *float64
}

// Source takes the marks of one job. It is for one goroutine.
type Source struct {
	Options
	pipe                *pipe
	processes           map[int32]*process
	identities          map[identity]*process
	strangers           []line
	valueNames          map[string]bool
	status              Status
	dearestNS, lastRead int64
}

// Start makes the pipe.
func Start(opts Options) (*Source, error) {
	pipe, err := openPipe(opts.Path)
	if err != nil {
		return nil, err
	}
	return &Source{
		Options: opts, pipe: pipe, processes: map[int32]*process{}, identities: map[identity]*process{}, valueNames: map[string]bool{},
		status: Status{Refused: map[int64]string{}},
	}, nil
}

// Change takes the next thing that happened in the job's process tree.
func (s *Source) Change(c tree.Change) {
	switch p := s.processes[c.PID]; {
	case c.Kind == tree.Forked:
		s.release(p, math.MaxInt64) // Its pid has been reused.
		s.processes[c.PID] = &process{pid: c.PID}
	case p == nil:
	case c.Kind == tree.Executed:
		p.queue = append(p.queue, event.Event{Kind: event.Exec, PID: c.PID, Time: c.Time})
	case c.Kind == tree.Exited:
		p.queue = append(p.queue, event.Event{Kind: event.Exit, PID: c.PID, Time: c.Time})
	}
}

// Read empties the pipe. clock reads CLOCK_MONOTONIC.
func (s *Source) Read(clock func() int64) {
	clear(s.identities)
	wall, now := time.Now(), clock()
	waiting := s.strangers
	s.strangers = nil
	for _, l := range waiting {
		s.deliver(l, wall, now)
	}
	wasFull := s.pipe.read(func(text string) {
		l, err := parse(text)
		if l.Time > earliestUnixNS {
			l.Time += now - wall.UnixNano()
		}
		// The recorder may have been held up since it read its clock.
		if err == nil && (l.Time < cmp.Or(s.lastRead, now)-oldestNS || l.Time > now && l.Time > clock()+InTransit) {
			err = errClock
		}
		if err == nil {
			s.deliver(l, wall, now)
		} else if first, _ := word(text); first != "" {
			s.reject(fmt.Sprintf("%.60q", text), err)
		}
	})
	if s.lastRead = now; wasFull {
		s.status.Overflows++
	}
	for _, p := range s.processes {
		if wasFull && p.sender != nil {
			p.lose()
		}
		slices.SortStableFunc(p.queue, func(a, b event.Event) int { return cmp.Compare(a.Time, b.Time) })
	}
}

func (s *Source) reject(what string, err error) {
	if s.status.Malformed++; s.status.Malformed == 1 {
		s.status.FirstMalformed = fmt.Sprintf("%s %v", what, err)
	}
}

func (s *Source) deliver(l line, wall time.Time, now int64) {
	if l.notice != "" {
		s.note(l)
		return
	}
	p := s.find(l.from)
	switch {
	case p == nil && now-l.Time < strangersWait && len(s.strangers) < maxStrangers:
		s.strangers = append(s.strangers, l)
		return
	case p == nil:
		s.rejectStranger(l)
		return
	case p.sender == nil:
		p.sender = newSender(l.Time)
		p.queue = append(p.queue, event.Event{Kind: event.Start, PID: p.pid, Time: l.Time, Rank: s.Rank(p.pid)})
	}
	if l.Kind == event.Reported && len(s.valueNames) < maxValueNames {
		s.valueNames[l.Name] = true
	}
	if l.Kind == event.Reported && !s.valueNames[l.Name] || !p.take(l.Event, wall) {
		s.status.Flooding++
		return
	}
	s.status.Taken++
	s.status.Unpaired, p.unpaired = s.status.Unpaired+p.unpaired, 0
	if p.costNS >= s.dearestNS && l.CostNS > 0 && p.last > p.first {
		s.dearestNS, s.status.CostShare = p.costNS, new(float64(p.costNS)/float64(p.last-p.first))
	}
}

func (s *Source) rejectStranger(l line) { s.reject(fmt.Sprintf("pid %d", l.from.pid), errStranger) }

func (s *Source) note(l line) {
	switch status := &s.status; l.notice {
	case "total":
		status.TotalSteps = &l.number
	case "hooked":
		status.Hooked = true
	case "unhooked":
		status.Unhooked = addOnce(status.Unhooked, l.Name)
	case "refused":
		if len(status.Refused) < maxNotices {
			status.Refused[l.number] = l.Name
		}
	case "called":
		status.Called = addOnce(status.Called, l.number)
	}
}

func addOnce[T comparable](list []T, item T) []T {
	if len(list) == maxNotices || slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// Precede emits the marks that come before another source's event, and then that event.
func (s *Source) Precede(e event.Event) {
	if e.Kind != event.Tick {
		s.release(s.processes[e.PID], e.Time)
	} else {
		for _, p := range s.processes {
			s.release(p, e.Time)
		}
	}
	s.Emit(e)
}

func (s *Source) release(p *process, before int64) {
	for p != nil && len(p.queue) > 0 && p.queue[0].Time < before {
		e := p.queue[0]
		if p.queue = p.queue[1:]; p.sender != nil {
			s.Emit(e)
		}
		if e.Kind == event.Exit {
			delete(s.processes, p.pid)
			return
		}
	}
}

// Close emits all that is left.
func (s *Source) Close() {
	for _, l := range s.strangers {
		s.rejectStranger(l)
	}
	for _, p := range s.processes {
		s.release(p, math.MaxInt64)
	}
	s.pipe.close()
}

// Status reports on the job so far.
func (s *Source) Status() Status { return s.status }
