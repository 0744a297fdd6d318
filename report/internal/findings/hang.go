package findings

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func hang(e *evidence) []model.Finding {
	r, h := e.Report, e.Hang
	if h == nil {
		return nil
	}
	found := model.Finding{ID: "hang", CostNS: &h.StalledNS, Summary: "The job hung for " + units.Duration(h.StalledNS)}
	switch {
	case h.UsualStepNS > 0:
		found.Summary += ", where a step takes " + units.Duration(h.UsualStepNS)
	case r.Job.Attached && r.Job.Scheduled == nil:
		found.Summary += " while it was recorded"
	default:
		found.Summary += " before its third step"
	}
	if h.Resumed {
		found.Summary += ", and then went on"
	}
	who := "the job"
	if p := h.Absent; p != nil && p.Rank != nil {
		found.Rank, found.Host, found.Phase, who = p.Rank, &p.Host, &p.Phase, fmt.Sprint("rank ", *p.Rank)
		found.Summary += fmt.Sprintf(": rank %d on %s never arrived", *p.Rank, p.Host)
	}
	found.Summary, found.Evidence = found.Summary+".", lastSeen(h)
	var waitsAreBusy string
	if r.UsesGPU() {
		waitsAreBusy = " A card that waits still reads 100% busy."
	}
	found.Advice = "While it hangs, `gpuprof stacks --pid N` shows where " + who + " is." + waitsAreBusy
	if found.Where = stuckAt(h, profile.RolesIn(r.Profile)); found.Where != nil {
		found.Advice = fmt.Sprintf("Look at why %s does not get past %v.", who, *found.Where)
	} else if len(h.Stacks) > 0 {
		found.Advice = "Compare the ranks' stacks: each must make the same collectives, in the same order." + waitsAreBusy
	}
	if call := otherCollective(h); call != "" {
		// One that ran out has asked its loader as often as the others have.
		if h.Absent.Fetches > 0 && !slices.ContainsFunc(h.Ranks, func(p trace.Progress) bool { return p.Fetches > h.Absent.Fetches }) {
			found.Evidence += fmt.Sprintf(" Rank %d had a batch fewer than the others, and waits in another collective, `%s`.", *h.Absent.Rank, call)
			found.Advice = "Give every rank as many batches, as DistributedSampler does, or use DDP's model.join()." +
				" If it skipped a batch to make that call, every rank must make it."
		} else {
			found.Evidence += fmt.Sprintf(" Rank %d waits in a collective that the others did not make, `%s`.", *h.Absent.Rank, call)
			found.Advice = "Make that call on every rank, or on none."
		}
	}
	if p := h.Absent; p != nil && p.Ended {
		found.Advice = "Look in the log of " + who + " for why it ended."
	}
	return []model.Finding{found}
}

// otherCollective names the one in which the absent rank waits, if the others have gone on to a further backward pass.
func otherCollective(h *trace.Hang) string {
	p := h.Absent
	if p == nil || p.Rank == nil || !slices.ContainsFunc(h.Ranks, func(other trace.Progress) bool { return other.BackwardPasses > p.BackwardPasses }) {
		return ""
	}
	for _, g := range h.Stacks {
		isAbsent := func(m trace.StackMember) bool { return m.Host == p.Host && m.PID == p.PID }
		call := g.Frames.Call(g.Frames.Own())
		// One in the middle of its forward pass has a batch, and has merely taken another branch.
		if g.Role == trace.MainThread && slices.ContainsFunc(g.Members, isAbsent) && call >= 0 &&
			g.Frames[call].In("torch/distributed/") && !profile.NewStack(g.Frames).IsModel {
			return g.Frames[call].Function
		}
	}
	return ""
}

// stuckAt gives the line of the rank that never arrived or, if there is none, the one that all are at.
// If it waits for a loader's worker, that is the worker's.
func stuckAt(h *trace.Hang, roles profile.Roles) *trace.Frame {
	isBlamed := func(m trace.StackMember) bool {
		return h.Absent == nil || m.Host == h.Absent.Host && (m.PID == h.Absent.PID || ptr.Equal(m.Rank, h.Absent.Rank))
	}
	groupsOf := func(role string) []trace.StackGroup {
		return slices.DeleteFunc(slices.Clone(h.Stacks), func(g trace.StackGroup) bool {
			return g.Role != role || len(g.Frames) == 0 || !slices.ContainsFunc(g.Members, isBlamed)
		})
	}
	mains, workers := groupsOf(trace.MainThread), groupsOf(trace.WorkerThread)
	if len(mains) != 1 {
		return nil
	}
	stack := profile.NewStack(mains[0].Frames)
	if len(workers) > 0 && profile.AwaitsWorkers(stack) {
		stack = profile.NewStack(workers[0].Frames)
	}
	if own := profile.OwnFrame(stack); !roles.IsHelper(own) || len(stack.Users) < 2 {
		return &own
	}
	return new(profile.CallerFrame(stack))
}

func lastSeen(h *trace.Hang) string {
	var states []string
	who := map[string][]int32{}
	for _, p := range h.Ranks {
		state := fmt.Sprintf("in %s after %d steps", p.Phase, p.Steps)
		if p.Ended {
			state = "ended " + state
		}
		if p.Collectives != nil {
			state += fmt.Sprintf(" and %d collectives", *p.Collectives)
		}
		label := "rank"
		if p.Rank == nil {
			label = "pid"
		}
		state = label + " %s " + state
		if who[state] == nil {
			states = append(states, state)
		}
		who[state] = append(who[state], ptr.Deref(p.Rank, p.PID))
	}
	for i, state := range states {
		if len(who[state]) > 1 {
			states[i] = strings.Replace(state, " %s", "s %s", 1)
		}
		states[i] = strings.Replace(states[i], "%s", units.List(who[state], len(who[state])), 1)
	}
	return "Last seen: " + strings.Join(states[:min(len(states), units.MaxListed)], "; ") + "."
}
