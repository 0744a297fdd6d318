package stacks

import (
	"errors"
	"fmt"
	"slices"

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
	othersTrain := anyTrains(pythons)
	shown := slices.DeleteFunc(slices.Clone(pythons), func(p *process) bool {
		return !f.isMain(p, othersTrain) && (!p.isWorker || isIdleWorker[p.id])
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
				member.Running = d.State.IsRunning()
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
