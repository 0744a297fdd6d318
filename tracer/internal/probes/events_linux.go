package probes

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/trace"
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
	ranksBySize := lo.GroupByMap(lo.Values(p.communicators), func(c communicator) (size, rank int32) {
		return lo.FromPtr(c.size), lo.FromPtr(c.rank)
	})
	most := lo.Max(lo.Keys(ranksBySize))
	if ranks := lo.Uniq(ranksBySize[most]); len(ranks) == 1 && most > ptr.Deref(s.job.Places[p.pid].WorldSize, 1) {
		// The communicator may be only a part of the job, so its size is not the job's.
		s.job.LearnPlace(p.pid, at, ranks[0], nil)
	}
}

func (p *process) communicator(handle uint64) communicator {
	if _, known := p.communicators[handle]; !known && handle != 0 && len(p.communicators) < maxCommunicators {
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
	histograms := map[bpf.CallsKey][]bpf.Calls{}
	through, err := s.kernel.Calls(func(c bpf.Calls) { histograms[c.CallsKey] = append(histograms[c.CallsKey], c) })
	if err != nil {
		s.problem(trace.Unmeasured{
			ID: "calls", What: "some CUDA and NCCL calls", Why: err.Error(), Remedy: "report this as a bug in gpuprof",
		})
	}
	// In order, since a communicator that was made unseen gets its number from its first call.
	inOrder := func(a, b bpf.CallsKey) int {
		return cmp.Or(cmp.Compare(a.Anchor, b.Anchor), cmp.Compare(a.Function, b.Function))
	}
	for _, key := range slices.SortedFunc(maps.Keys(histograms), inOrder) {
		if p := s.processes[key.PID]; p != nil {
			p.addCalls(histograms[key])
		}
	}
	return through
}

// addCalls takes the buckets of one histogram.
func (p *process) addCalls(buckets []bpf.Calls) {
	slices.SortFunc(buckets, func(a, b bpf.Calls) int { return cmp.Compare(a.LatencyNS, b.LatencyNS) })
	first := buckets[0]
	f, c := numbered(first.Function), p.communicator(first.Communicator)
	call := &trace.Call{
		API: f.api, Kind: f.kind, Coverage: 1, Captured: first.Captured && f.runsOnDevice(),
		Communicator: c.number, CommRank: c.rank, CommSize: c.size, Direction: lo.EmptyableToPtr(f.direction),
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
	if !e.Sampled {
		p.emit(e)
	}
	for _, w := range p.windows {
		if w.number == first.Window && w.functions.Has(first.Function) {
			w.calls[first.Function] = append(w.calls[first.Function], e)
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
