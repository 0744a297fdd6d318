package stacks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/stacks/sampler"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// groupsOf leaves out launchers, helpers and workers with nothing to do, unless there is nothing else.
func (f *family) groupsOf(host string, answer sampler.Answer) []trace.StackGroup {
	pythons, dumps := f.pythons(), answer.Dumps
	isIdleWorker := map[int64]bool{}
	for _, d := range dumps {
		if p := f.byID[d.ID]; p != nil && d.IsSampled {
			t := traitsOf(d.Frames)
			p.isWorker, isIdleWorker[d.ID] = p.isWorker || t.isWorker, t.isIdleWorker
			if len(p.recent) == 0 {
				p.add(0, look{traits: &t})
			}
		}
	}
	othersTrain := slices.ContainsFunc(pythons, trains)
	shown := lo.Filter(pythons, func(p *process, _ int) bool {
		return f.isMain(p, othersTrain) || p.isWorker && !isIdleWorker[p.id]
	})
	if len(shown) == 0 {
		shown = pythons
	}
	var groups []trace.StackGroup
	for _, p := range shown {
		member := trace.StackMember{Host: host, PID: p.pid, Rank: p.rank}
		if p.problem.Why != "" || answer.Failure != nil {
			problem := fmt.Sprintf("%s; %s", p.problem.Why, p.problem.Remedy)
			if answer.Failure != nil {
				problem = answer.Failure.Error()
			}
			groups = append(groups, trace.StackGroup{Role: trace.MainThread, Members: []trace.StackMember{member}, Problem: &problem})
			continue
		}
		for _, d := range dumps {
			if d.ID == p.id {
				member.Running = d.Running
				groups = append(groups, trace.StackGroup{Role: roleOf(p, d), Members: []trace.StackMember{member}, Frames: d.Frames})
			}
		}
	}
	return trace.MergeStacks(groups)
}

func roleOf(p *process, d sampler.Dump) string {
	switch {
	case !d.IsSampled:
		return trace.OtherThread
	case p.isWorker:
		return trace.WorkerThread
	}
	return trace.MainThread
}

// DumpTree gives the stacks of a running process and its descendants. start is as sampler.NewClient takes it.
func DumpTree(host string, pid int32, start wire.Starter) ([]trace.StackGroup, error) {
	follower, _, err := tree.Attach(pid, "")
	if err != nil {
		return nil, err
	}
	f := newFamily()
	follower.Changes(0, f.change)
	order := sampler.Order{Dump: true}
	for _, p := range f.pythons() {
		p.rank = source.RankOf(p.pid)
		target := sampler.Target{ID: p.id}
		order.Processes = append(order.Processes, sampler.Process{Target: target, PID: p.pid, Images: p.images})
	}
	if order.Processes == nil {
		return nil, fmt.Errorf("neither process %d nor any below it runs Python; give the pid of the job or of its launcher", pid)
	}
	client := sampler.NewClient(start, nil)
	defer client.Close()
	answer := client.Exchange(order)
	if answer.Failure != nil {
		return nil, fmt.Errorf("cannot read stacks: %w; try again", answer.Failure)
	}
	var first sampler.Problem
	for id, problem := range answer.Problems {
		f.byID[id].problem, first = problem, problem
	}
	switch {
	case len(answer.Dumps) > 0:
		return f.groupsOf(host, answer), nil
	case first.Why != "":
		return nil, fmt.Errorf("cannot read process %d: %s; %s", pid, first.Why, first.Remedy)
	}
	return nil, errors.New("the job's stacks kept changing as they were read; try again")
}

const (
	lookEvery = time.Second
	// An answer stays in the manifest for keptFor, and a stall's stacks until they are staleAfter old.
	keptFor, staleAfter = int64(time.Minute), int64(5 * time.Second)
)

// dumps is the stacks of one moment, for `gpuprof stacks` and for hangs.
type dumps struct {
	requests <-chan string
	// asked is the request that is being answered, and answered the last that was.
	asked, answered     string
	isWanted, isDumping bool
	groups              []trace.StackGroup
	takenAt, answeredAt int64
}

// watchRequests has a goroutine, since a file system can stall.
func watchRequests(ctx context.Context, dir string) <-chan string {
	requests := make(chan string, 1)
	go func() {
		for ticks, last := time.Tick(lookEvery), ""; ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			if id := layout.StacksRequestID(dir); id != "" && id != last && len(requests) == 0 {
				requests <- id
				last = id
			}
		}
	}()
	return requests
}

func (d *dumps) isDumpDue() bool {
	select {
	case d.asked = <-d.requests:
	default:
	}
	return d.isWanted || d.asked != ""
}

func (s *Source) noteDump(groups []trace.StackGroup) {
	if s.asked != "" {
		s.answered, s.answeredAt, s.job.FlushManifest = s.asked, s.now, true
	}
	if s.isWanted || s.asked != "" {
		s.groups, s.takenAt = groups, s.now
	}
	s.asked, s.isWanted = "", false
}

// Refresh asks for a new dump, and gives the latest if that is recent.
func (d *dumps) Refresh(now int64) []trace.StackGroup {
	d.isWanted = true
	if now-d.takenAt > staleAfter {
		return nil
	}
	return d.groups
}

func (d *dumps) forManifest(now int64) *trace.StackDump {
	switch {
	case d.answered != "" && now-d.answeredAt < keptFor:
		return &trace.StackDump{Request: d.answered, Groups: d.groups}
	case d.groups != nil && now-d.takenAt < staleAfter:
		return &trace.StackDump{Groups: d.groups}
	}
	return nil
}
