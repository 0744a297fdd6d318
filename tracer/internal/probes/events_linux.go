package probes

import (
	"cmp"
	"math"
	"slices"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"k8s.io/utils/ptr"
)

const (
	forever          = math.MaxInt64
	maxCommunicators = 4096
)

// process outlives its program, until its last events have come out of the kernel.
type process struct {
	pid     int32
	rank    *int32
	program *program
	exited  int64

	events *event.Queue
	// latest is the time of its latest event.
	latest  int64
	windows []*window
	// endedSampling are programs whose last windows are still to be settled.
	endedSampling []*program

	communicators    map[uint64]communicator
	nextCommunicator int32
	// rankedBy is how many communicators it had when they were last asked for its rank.
	rankedBy int
}

type communicator struct{ number, rank, size *int32 }

var activities = [...]event.Activity{
	bpf.Fetch: event.Fetch, bpf.Optimizer: event.Optimizer, bpf.ZeroGrad: event.ZeroGrad, bpf.Forward: event.Forward,
	bpf.Backward: event.Backward, bpf.GradientWait: event.Comm, bpf.CollectiveWait: event.Comm,
	bpf.GPUWait: event.GPUWait, bpf.GraphReplay: event.GraphLaunch,
	bpf.Checkpoint: event.Checkpoint, bpf.Step: event.Step, bpf.Named: event.Named,
}

// hookMarks are the activities that the hook marks too.
var hookMarks = []bpf.Activity{bpf.Fetch, bpf.Optimizer, bpf.ZeroGrad, bpf.Forward, bpf.Backward, bpf.Named}

func (s *Source) record(r bpf.Record) {
	p := s.processes[r.PID]
	if p == nil || p.program == nil {
		return
	}
	g := p.program
	if r.Lost > g.recordsLost {
		g.recordsLost = r.Lost
		p.emit(event.Event{Kind: event.Gap, Time: r.Time})
	}
	e := event.Event{Time: r.Time, Thread: r.Thread, Activity: activities[r.Activity]}
	e.Fallback = slices.Contains(hookMarks, r.Activity)
	if r.Activity == bpf.GradientWait && len(p.communicators) > 0 {
		return // Its probes are coming off.
	}
	switch r.Kind {
	case bpf.Begin:
		e.Kind, e.Name = event.Begin, event.CleanName(r.Name)
		if e.Activity == event.Comm || e.Activity == event.Checkpoint {
			e.Kind = event.Waiting
		}
		s.checkFirstMark(p, r.Time)
		if r.Activity == bpf.Backward || r.Activity == bpf.Optimizer {
			s.trained(g)
			s.learnRank(p, r.Time)
		}
	case bpf.End:
		e.Kind = event.End
		if r.Activity == bpf.Step {
			s.sawStep = true
			if !s.admitStep(g, r.Time) {
				return
			}
			s.checkFirstMark(p, r.Time)
		}
	case bpf.Blocked:
		e.Kind, e.Duration = event.Blocked, int64(r.Value)
	case bpf.Tripped:
		s.tripped(p, r.Time)
		return
	default:
		p.noteResource(r)
		return
	}
	e.CostNS = max(r.MarksSpent-g.marksSpent, 0)
	g.marksSpent += e.CostNS
	p.emit(e)
}

func (p *process) noteResource(r bpf.Record) {
	switch r.Kind {
	case bpf.Allocated:
		p.program.memory.allocated(r.Handle, int64(r.Value))
	case bpf.Freed:
		p.program.memory.freed(r.Handle)
	case bpf.Communicator:
		delete(p.communicators, r.Handle)
		if c := p.communicator(r.Handle); c.number != nil && r.Value>>32 > 0 {
			c.size, c.rank = new(int32(r.Value>>32)), new(int32(r.Value))
			p.communicators[r.Handle] = c
		}
	}
}

// learnRank takes that of its largest communicator, where the environment knows of fewer ranks.
// A process that has several ranks in one drives several cards, and has none of its own.
func (s *Source) learnRank(p *process, at int64) {
	if p.rankedBy == len(p.communicators) {
		return
	}
	p.rankedBy = len(p.communicators)
	most, ranks := ptr.Deref(s.job.Places[p.pid].WorldSize, 1), map[int32]bool{}
	known := most
	for _, c := range p.communicators {
		if c.size != nil && *c.size > most {
			most, ranks = *c.size, map[int32]bool{}
		}
		if c.size != nil && *c.size == most && most > known {
			ranks[*c.rank] = true
		}
	}
	for rank := range ranks {
		if len(ranks) == 1 {
			// The communicator may be only a part of the job, so its size is not the job's.
			s.job.LearnPlace(p.pid, at, rank, nil)
		}
	}
}

func (p *process) communicator(handle uint64) communicator {
	if _, known := p.communicators[handle]; !known && handle != 0 && len(p.communicators) < maxCommunicators {
		if p.communicators == nil {
			p.communicators = map[uint64]communicator{}
		}
		p.communicators[handle] = communicator{number: new(p.nextCommunicator)}
		p.nextCommunicator++
	}
	return p.communicators[handle]
}

// readCalls queues exact calls and files sampled ones under their windows.
// None anchored before through is still to come.
func (s *Source) readCalls() (through int64) {
	if !s.seen[cuda] && !s.seen[nccl] {
		return forever
	}
	s.batch = s.batch[:0]
	through, err := s.kernel.Calls(func(c bpf.Calls) { s.batch = append(s.batch, c) })
	if err != nil {
		s.problem(trace.Unmeasured{
			ID: "calls", What: "some CUDA and NCCL calls", Why: err.Error(), Remedy: "report this as a bug in gpuprof",
		})
	}
	slices.SortFunc(s.batch, func(a, b bpf.Calls) int { return cmp.Or(compareGroups(&a, &b), cmp.Compare(a.LatencyNS, b.LatencyNS)) })
	for rest := s.batch; len(rest) > 0; {
		n := 1
		for n < len(rest) && compareGroups(&rest[0], &rest[n]) == 0 {
			n++
		}
		if p := s.processes[rest[0].PID]; p != nil {
			p.addCalls(rest[:n])
		}
		rest = rest[n:]
	}
	return through
}

func compareGroups(a, b *bpf.Calls) int {
	if a.Anchor != b.Anchor {
		return cmp.Compare(a.Anchor, b.Anchor)
	}
	if a.Captured != b.Captured {
		if a.Captured {
			return 1
		}
		return -1
	}
	return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(a.Function, b.Function), cmp.Compare(a.Communicator, b.Communicator),
		cmp.Compare(a.Window, b.Window), cmp.Compare(a.Thread, b.Thread))
}

// addCalls takes the buckets of one histogram.
func (p *process) addCalls(buckets []bpf.Calls) {
	first := buckets[0]
	f, c := numbered(first.Function), p.communicator(first.Communicator)
	call := &trace.Call{
		API: f.api, Kind: f.kind, Coverage: 1, Captured: first.Captured && f.runsOnDevice(),
		Communicator: c.number, CommRank: c.rank, CommSize: c.size,
		LatencyNS: make([]int64, len(buckets)), LatencyCount: make([]int64, len(buckets)),
	}
	e := event.Event{Kind: event.Called, Thread: first.Thread, Time: first.Anchor, Calls: call, Sampled: first.Window != 0}
	var bytes int64
	for i, b := range buckets {
		call.LatencyNS[i], call.LatencyCount[i] = b.LatencyNS, b.Count
		call.Count += b.Count
		call.Failures += b.Failures
		call.TotalNS += b.TotalNS
		bytes += b.Bytes
		e.CostNS += b.CostNS
	}
	if f.size != 0 {
		call.Bytes = &bytes
	}
	if f.direction != "" {
		call.Direction = &f.direction
	}
	if !e.Sampled {
		p.emit(e)
	}
	for _, w := range p.windows {
		if w.number == first.Window && w.functions.Has(first.Function) {
			w.calls = append(w.calls, sampledCalls{first.Function, e})
		}
	}
}

func (p *process) emit(e event.Event) {
	e.PID, p.latest = p.pid, max(p.latest, e.Time)
	p.events.Add(e)
}

// forgetIfEnded is for a time before which all of a process's events have come out of the kernel.
func (s *Source) forgetIfEnded(p *process, before int64) {
	if p.exited != 0 && p.exited < before {
		// One that goes on after the recording makes events until its probes are off.
		p.emit(event.Event{Kind: event.Exit, Time: max(p.exited, p.latest)})
		delete(s.processes, p.pid)
	}
}
