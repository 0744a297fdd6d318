package findings

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// lastLaunch gives the ranks that should all be there, or nil. Whoever imports or selects some knows of the others.
func (e *evidence) lastLaunch() []model.Rank {
	launches := e.Launches()
	if len(launches) == 0 || e.Job.Imported || e.Part != nil {
		return nil
	}
	return launches[len(launches)-1]
}

// diedUntrained counts the ranks that were recorded, and died before their first step.
func diedUntrained(r *model.Report, ranks []model.Rank) int {
	dead := map[int32]bool{}
	for _, d := range r.Deaths {
		if d.Role == trace.MainProcess && d.Rank != nil && reflect.DeepEqual(d.Restart, ranks[0].Restart) {
			dead[*d.Rank] = true
		}
	}
	for _, rank := range ranks {
		delete(dead, *rank.Rank)
	}
	return len(dead)
}

func missingRanks(e *evidence) []model.Finding {
	r, ranks := e.Report, e.lastLaunch()
	if ranks == nil {
		return nil
	}
	size := int(ptr.Deref(ranks[0].WorldSize, 0))
	if len(ranks)+diedUntrained(r, ranks) >= size {
		return nil
	}
	var missing []int32
	for rank := int32(0); int(rank) < size && len(missing) < units.MaxListed; rank++ {
		if !slices.ContainsFunc(ranks, func(r model.Rank) bool { return *r.Rank == rank }) {
			missing = append(missing, rank)
		}
	}
	noun := "ranks"
	if size-len(ranks) == 1 {
		noun = "rank"
	}
	return []model.Finding{
		{
			ID:       "missing_ranks",
			Summary:  fmt.Sprintf("Only %d of %d ranks were recorded.", len(ranks), size),
			Evidence: fmt.Sprintf("There are no steps from %s %s.", noun, units.List(missing, size-len(ranks))),
			Advice:   "Start gpuprof on every node, inside the launcher: `srun gpuprof run -- ...`. Without Slurm, give each the same --run-id.",
		},
	}
}

func truncatedRanks(e *evidence) []model.Finding {
	r, ranks := e.Report, e.lastLaunch()
	if ranks == nil {
		return nil
	}
	closed := func(host string) bool {
		return !slices.ContainsFunc(r.Recorders, func(recorder model.Recorder) bool { return recorder.Host == host && !recorder.Closed })
	}
	bySteps := func(a, b model.Rank) int { return cmp.Compare(a.Steps, b.Steps) }
	least, most := slices.MinFunc(ranks, bySteps), slices.MaxFunc(ranks, bySteps)
	// Ranks that are killed together end a step apart, and those of a running job reach the disk at different times.
	slack := int64(1)
	if r.Job.Attached {
		slack += most.Steps / 10
	}
	if most.Steps-least.Steps <= slack || !slices.ContainsFunc(r.Recorders, func(recorder model.Recorder) bool { return recorder.Closed }) {
		return nil
	}
	found := model.Finding{
		ID:       "truncated_rank",
		Rank:     least.Rank,
		Host:     &least.Host,
		Summary:  fmt.Sprintf("Rank %d on %s stops early.", *least.Rank, least.Host),
		Evidence: fmt.Sprintf("It has %d steps, and rank %d has %d.", least.Steps, *most.Rank, most.Steps),
		Advice:   "Look in its log for why it ended.",
	}
	if !closed(least.Host) {
		found.Advice = "A recorder there was killed or is still running, so the rank itself may have gone on."
	}
	return []model.Finding{found}
}
