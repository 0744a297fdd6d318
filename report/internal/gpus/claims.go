package gpus

import (
	"maps"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// claims is what the recorders of one node say of the job's cards.
type claims struct {
	gpus []trace.JobGPU
	// final is true if every one of them has given its last word.
	final bool
}

func claimsByHost(manifests []trace.Manifest) map[string]claims {
	hosts := map[string]claims{}
	for _, m := range manifests {
		c, known := hosts[m.Host]
		hosts[m.Host] = claims{append(c.gpus, m.GPUs...), (c.final || !known) && m.Closed && m.GPUs != nil}
	}
	return hosts
}

// disowns is true of a card that was sampled until it turned out to be another job's.
func (c claims) disowns(uuid string) bool {
	return c.final && !slices.ContainsFunc(c.gpus, func(g trace.JobGPU) bool { return g.UUID == uuid })
}

func (c claims) describe(g *model.GPU) {
	g.Ranks, g.Sources = []int32{}, map[string]string{}
	for _, claim := range c.gpus {
		if claim.UUID != g.UUID {
			continue
		}
		g.ParentUUID, g.FoundBy, g.Ranks = claim.ParentUUID, &claim.FoundBy, append(g.Ranks, claim.Ranks...)
		maps.Copy(g.Sources, claim.Sources)
		if claim.Shared != nil && (g.Shared == nil || !*g.Shared) {
			g.Shared = new(*claim.Shared && !c.areAllOurs(claim.OtherPIDs))
		}
	}
	slices.Sort(g.Ranks)
	g.Ranks = slices.Compact(g.Ranks)
}

// areAllOurs tells the run's other tasks, each with a recorder of its own, from another job.
func (c claims) areAllOurs(pids []int32) bool {
	return len(pids) > 0 && !slices.ContainsFunc(pids, func(pid int32) bool {
		return !slices.ContainsFunc(c.gpus, func(g trace.JobGPU) bool { return slices.Contains(g.PIDs, pid) })
	})
}
