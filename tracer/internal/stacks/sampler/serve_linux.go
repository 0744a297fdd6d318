package sampler

import (
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

const (
	// maxSamples wait for a recorder that has been stopped.
	maxSamples = 1 << 15
	// maxCPU is the share of a core above which samples are spaced out, as deep stacks need.
	maxCPU = 0.012
)

// turns says how many processes of each tier are read at once, and in one of how many rounds.
var turns = [tiers]struct{ processes, rounds int }{Main: {2, 1}, Worker: {1, 1}, Background: {1, 16}}

type server struct {
	processes map[int64]*process
	binaries  binaries
	targets   [tiers][]Target
	next      [tiers]int
	round     int

	// period is the one asked for, and spacing what it is multiplied by to stay under maxCPU.
	period          time.Duration
	spacing         float64
	cpuAt, cpuSince int64

	stacks stackList
	frames trace.Frames
	reply  reply
}

// Serve answers a Client until the line closes. The process must then exit.
func Serve(conn *wire.Conn) {
	runtime.LockOSThread()
	beOnTime()
	s := &server{processes: map[int64]*process{}, binaries: binaries{}, spacing: 1}
	s.reply.Problems = map[int64]Problem{}
	for due := int64(0); ; {
		now := clock(unix.CLOCK_MONOTONIC)
		var timeout *unix.Timespec
		if s.period > 0 {
			if now >= due {
				s.sampleRound()
				// Even intervals would keep meeting the same part of a steady step.
				due = now + int64(s.spacedPeriod()*(0.75+rand.Float64()/2))
			}
			timeout = new(unix.NsecToTimespec(due - now))
		}
		if !conn.Await(timeout) {
			continue
		}
		var next request
		files, err := conn.ReceiveFiles(&next)
		if err != nil {
			return
		}
		s.take(next, files)
		if conn.Send(s.reply) != nil {
			return
		}
		empty := Answer{Samples: s.reply.Samples[:0], Problems: map[int64]Problem{}}
		s.reply = reply{Answer: empty, Restarts: s.stacks.restartIfFull()}
	}
}

// beOnTime keeps samples from being put off until the job next wakes or sleeps, which would skew them.
func beOnTime() {
	const slack, slice = 20 * time.Microsecond, 100 * time.Microsecond
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0)
	// From Linux 6.12, a thread that asks for short turns gets them sooner.
	if attributes, err := unix.SchedGetAttr(0, 0); err == nil {
		attributes.Runtime = uint64(slice)
		_ = unix.SchedSetAttr(0, attributes, 0)
	}
}

func clock(which int32) int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(which, &now)
	return now.Nano()
}

func (s *server) spacedPeriod() float64 { return s.spacing * float64(s.period) }

func (s *server) take(r request, files []*os.File) {
	now := clock(unix.CLOCK_MONOTONIC)
	for _, t := range r.Added {
		if len(files) <= len(t.Images) {
			s.noteProblem(t.ID, "the sampler has too many open files")
			continue
		}
		p, err := s.binaries.open(t, files[0], files[1:][:len(t.Images)])
		if err == nil {
			s.processes[t.ID] = p
		} else {
			s.noteProblem(t.ID, err.Error())
		}
		files = files[1+len(t.Images):]
	}
	wire.CloseFiles(files...)
	unwanted := s.processes
	s.processes, s.targets, s.period = map[int64]*process{}, [tiers][]Target{}, r.Period
	for _, target := range r.Targets {
		p := unwanted[target.ID]
		if p == nil {
			continue
		}
		delete(unwanted, target.ID)
		s.processes[target.ID], s.targets[target.Tier] = p, append(s.targets[target.Tier], target)
		if r.Dump {
			s.reply.Dumps = append(s.reply.Dumps, p.dump(target, now)...)
		}
	}
	for _, p := range unwanted {
		wire.CloseFiles(p.memory, p.stat)
	}
	s.pace(now)
}

func (s *server) noteProblem(id int64, why string) {
	s.reply.Problems[id] = Problem{why, "use a standard build of Python 3.9 to 3.14"}
}

func (s *server) pace(now int64) {
	const every, maxSpacing = int64(2 * time.Second), 20
	if now-s.cpuSince < every {
		return
	}
	cpu := clock(unix.CLOCK_THREAD_CPUTIME_ID)
	share := float64(cpu-s.cpuAt) / float64(now-s.cpuSince)
	s.spacing = min(max(s.spacing*share/maxCPU, 1), 2*s.spacing, maxSpacing)
	s.cpuAt, s.cpuSince = cpu, now
}

func (s *server) sampleRound() {
	s.round++
	for tier, targets := range s.targets {
		n := min(turns[tier].processes, len(targets))
		if s.round%turns[tier].rounds != 0 || len(s.reply.Samples) >= maxSamples {
			continue
		}
		for range n {
			s.next[tier] = (s.next[tier] + 1) % len(targets)
			s.sample(targets[s.next[tier]], s.spacedPeriod()*float64(turns[tier].rounds*len(targets))/float64(n))
		}
	}
}

func (s *server) sample(target Target, ns float64) {
	// So many failures in a row are no chance.
	const hopeless = 50
	p, now := s.processes[target.ID], clock(unix.CLOCK_MONOTONIC)
	stack, running, err := p.sample(target.Thread, s.frames, now)
	switch {
	case errors.Is(err, errIdle):
		return
	case err != nil:
		s.reply.Torn++
		p.failures++
		if p.failures == hopeless {
			s.noteProblem(target.ID, "its memory is not laid out as a standard CPython's")
		}
		return
	case p.failures >= hopeless:
		s.reply.Problems[target.ID] = Problem{}
	}
	p.failures, s.frames = 0, stack.Frames
	number, added := s.stacks.number(stack.Frames)
	if added != nil {
		s.reply.Stacks = append(s.reply.Stacks, added)
	}
	s.reply.Samples = append(s.reply.Samples, Sample{
		ID: target.ID, Time: now, NS: int64(ns), Thread: target.Thread, Stack: number,
		Running: running, HoldsGIL: stack.HoldsGIL, InGC: stack.Collecting,
	})
}
