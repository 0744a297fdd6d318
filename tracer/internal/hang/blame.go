package hang

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// absent gives a rank that is behind most of the others. Stages of a pipeline
// differ in their counts at the best of times, and then there is no such majority.
func absent(ranks []trace.Progress) *trace.Progress {
	if len(ranks) < 2 || slices.ContainsFunc(ranks, func(p trace.Progress) bool { return p.Rank == nil }) {
		return nil
	}
	// One that has run out of batches may have begun as many collectives as the others, and the wrong one last.
	byPasses := behind(ranks, func(a, b trace.Progress) int { return cmp.Compare(a.BackwardPasses, b.BackwardPasses) })
	isCounted := !slices.ContainsFunc(ranks, func(p trace.Progress) bool { return p.Collectives == nil })
	differs := func(p trace.Progress) bool { return *p.Collectives != *ranks[0].Collectives }
	if !isCounted || !slices.ContainsFunc(ranks, differs) {
		return byPasses
	}
	byCollectives := behind(ranks, func(a, b trace.Progress) int { return cmp.Compare(*a.Collectives, *b.Collectives) })
	// Probes can miss a rank's first collectives.
	// One that waits in a later backward pass has arrived, whatever its count.
	isWaiting := byCollectives != nil && byCollectives.Phase == "comm"
	if isWaiting && byPasses != nil && byCollectives.BackwardPasses > byPasses.BackwardPasses {
		return byPasses
	}
	return byCollectives
}

// behind gives the lowest rank, if it is below the middle one and none is above that.
func behind(ranks []trace.Progress, compare func(a, b trace.Progress) int) *trace.Progress {
	sorted := slices.SortedStableFunc(slices.Values(ranks), compare)
	if compare(sorted[0], sorted[len(sorted)/2]) == 0 || compare(sorted[len(sorted)/2], sorted[len(sorted)-1]) != 0 {
		return nil
	}
	return &sorted[0]
}

// elsewhere gives the one rank that is not where ranks wait for each other, if all the others are.
func elsewhere(ranks []trace.Progress, stacks []trace.StackGroup, usesCUDA bool) *trace.Progress {
	var away []trace.Progress
	for _, p := range ranks {
		at := slices.IndexFunc(stacks, func(g trace.StackGroup) bool {
			isIt := func(m trace.StackMember) bool { return m.Host == p.Host && m.PID == p.PID }
			return g.Role == trace.MainThread && len(g.Frames) > 0 && slices.ContainsFunc(g.Members, isIt)
		})
		switch {
		case at < 0 || p.Rank == nil:
			return nil
		case mayAwaitPeers(stacks[at].Frames):
		// A wait for the card, as in loss.item(), spins with no frame of PyTorch's, and may be a wait for the others too.
		case usesCUDA && slices.ContainsFunc(stacks[at].Members, mayBeRunning):
			return nil
		default:
			away = append(away, p)
		}
	}
	if len(away) != 1 || len(ranks) < 2 || away[0].Phase == "gpu_wait" || away[0].Phase == "comm" {
		return nil
	}
	return &away[0]
}

func mayBeRunning(m trace.StackMember) bool { return m.Running == nil || *m.Running }

func mayAwaitPeers(frames trace.Frames) bool {
	return frames[len(frames)-1].In("torch/distributed/", "torch/autograd/", "torch/nn/parallel/", "torch/cuda/", "torch/_ops.py")
}

func describe(h *trace.Hang) []string {
	const maxGroups = 8
	line := fmt.Sprintf("the job may have hung: no progress for %v", time.Duration(h.StalledNS).Round(time.Second))
	if h.UsualStepNS > 0 {
		line += fmt.Sprintf(", where a step takes %v", time.Duration(h.UsualStepNS).Round(time.Millisecond))
	}
	switch p := h.Absent; {
	case p != nil && p.Ended:
		line += fmt.Sprintf("; rank %d on %s has ended, and the others wait for it", *p.Rank, p.Host)
	case p != nil:
		line += fmt.Sprintf("; rank %d (pid %d on %s) is in %s, and never arrived where the others wait", *p.Rank, p.PID, p.Host, p.Phase)
	case len(h.Ranks) == 1:
		line += fmt.Sprintf("; pid %d is in %s", h.Ranks[0].PID, h.Ranks[0].Phase)
	}
	lines := []string{line + "; gpuprof leaves it running"}
	for _, group := range h.Stacks[:min(len(h.Stacks), maxGroups)] {
		lines = append(lines, "  "+group.Summary())
		for _, frame := range group.Outline() {
			lines = append(lines, "      "+frame.String())
		}
	}
	if len(h.Stacks) > maxGroups {
		lines = append(lines, fmt.Sprintf("  and %d more stacks, which `gpuprof stacks` shows", len(h.Stacks)-maxGroups))
	}
	return lines
}
