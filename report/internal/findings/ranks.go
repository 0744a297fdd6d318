package findings

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxRanksNamed = 8

// addRanks adds what comparing ranks shows, and says where the evidence cannot tell.
func addRanks(r *model.Report) {
	attempts := attemptsOf(r.Ranks)
	if found := lastInCollectives(r); found != nil {
		r.Findings = append(r.Findings, *found)
	}
	for i, ranks := range attempts {
		// Whoever imports some ranks' traces knows that there are others.
		if r.Job.Imported && r.Device != nil {
			break
		} else if i == len(attempts)-1 && !r.Job.Imported && r.Part == nil {
			r.Findings = slices.Concat(r.Findings, missingRanks(r, ranks), truncatedRanks(r, ranks))
		}
	}
	for _, ranks := range groupsOf(r) {
		found, doubt := straggler(r, ranks)
		named := func(f model.Finding) bool { return f.ID == found.ID && ptr.Equal(f.Rank, found.Rank) }
		if found != nil && !slices.ContainsFunc(r.Findings, named) {
			r.Findings = append(r.Findings, *found)
		}
		if doubt != nil && !slices.Contains(r.Unmeasured, *doubt) {
			r.Unmeasured = append(r.Unmeasured, *doubt)
		}
	}
}

// groupsOf gives the processes that are compared with each other.
func groupsOf(r *model.Report) (groups [][]model.Rank) {
	if r.Job.Imported && r.Device != nil {
		return nil
	}
	alone := slices.DeleteFunc(slices.Clone(r.Ranks), func(rank model.Rank) bool { return rank.Rank != nil })
	for _, ranks := range attemptsOf(r.Ranks) {
		if len(ranks) > 1 {
			groups = append(groups, ranks)
			continue
		}
		// Under Slurm, the processes that one task spawns all have its rank.
		ranks[0].Rank = nil
		alone = append(alone, ranks[0])
	}
	alone = slices.DeleteFunc(alone, func(rank model.Rank) bool { return rank.Duration == nil })
	slices.SortFunc(alone, byStart)
	for len(alone) > 0 {
		n := 1
		for n < len(alone) && stepTogether(alone[0], alone[n]) {
			n++
		}
		groups, alone = append(groups, alone[:n]), alone[n:]
	}
	return groups
}

// stepTogether is true of processes that left warm-up within a step or two of each other, and took as many steps.
func stepTogether(a, b model.Rank) bool {
	steadyFrom := func(r model.Rank) time.Time { return r.StartedAt.Add(time.Duration(r.WarmupNS)) }
	apart := steadyFrom(a).Sub(steadyFrom(b)).Abs()
	return max(a.Steps-b.Steps, b.Steps-a.Steps) <= 1 && apart <= time.Duration(2*a.Duration.MeanNS)+time.Second/4
}

// allWereCompared is false where a rank was not recorded, or was not compared with the rest.
func allWereCompared(r *model.Report) bool {
	return slices.ContainsFunc(groupsOf(r), func(ranks []model.Rank) bool { return len(inLockStep(ranks)) >= max(r.WorldSize(), 2) }) &&
		!slices.ContainsFunc(r.Unmeasured, func(u trace.Unmeasured) bool { return u.ID == "straggler" })
}

// attemptsOf groups the processes that trained together, earliest first: a restart, or a later launch in one job, has new ones.
func attemptsOf(ranks []model.Rank) [][]model.Rank {
	type launch struct{ size, restart, nth int32 }
	groups, earlier := map[launch][]model.Rank{}, map[[3]int32]int32{}
	for _, r := range slices.SortedFunc(slices.Values(ranks), byStart) {
		if r.Rank != nil {
			size, restart := ptr.Deref(r.WorldSize, 0), ptr.Deref(r.Restart, 0)
			key := launch{size, restart, earlier[[3]int32{size, restart, *r.Rank}]}
			groups[key] = append(groups[key], r)
			earlier[[3]int32{size, restart, *r.Rank}]++
		}
	}
	attempts := slices.SortedFunc(maps.Values(groups), func(a, b []model.Rank) int { return byStart(a[0], b[0]) })
	for _, attempt := range attempts {
		slices.SortFunc(attempt, func(a, b model.Rank) int { return cmp.Compare(*a.Rank, *b.Rank) })
	}
	return attempts
}

func byStart(a, b model.Rank) int {
	return cmp.Or(a.StartedAt.Compare(b.StartedAt), cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID))
}

func list(ranks []int32, total int) string {
	words := strings.Fields(strings.Trim(fmt.Sprint(ranks[:min(len(ranks), maxRanksNamed)]), "[]"))
	if total > len(words) {
		return fmt.Sprintf("%s and %d more", strings.Join(words, ", "), total-len(words))
	}
	return strings.Join(words, ", ")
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

func missingRanks(r *model.Report, ranks []model.Rank) []model.Finding {
	size := int(ptr.Deref(ranks[0].WorldSize, 0))
	if len(ranks)+diedUntrained(r, ranks) >= size {
		return nil
	}
	var missing []int32
	for rank := int32(0); int(rank) < size && len(missing) < maxRanksNamed; rank++ {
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
			Evidence: fmt.Sprintf("There are no steps from %s %s.", noun, list(missing, size-len(ranks))),
			Advice:   "Start gpuprof on every node, inside the launcher: `srun gpuprof run -- ...`. Without Slurm, give each the same --run-id.",
		},
	}
}

func truncatedRanks(r *model.Report, ranks []model.Rank) []model.Finding {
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
