package model

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/utils/ptr"
)

// Launches groups the ranks that trained together, earliest first. A restart, or a later launch in one job, has new
// processes.
func (r *Report) Launches() [][]Rank {
	type launch struct{ size, restart, nth int32 }
	groups, earlier := map[launch][]Rank{}, map[[3]int32]int32{}
	for _, rank := range slices.SortedFunc(slices.Values(r.Ranks), ByStart) {
		if rank.Rank != nil {
			size, restart := ptr.Deref(rank.WorldSize, 0), ptr.Deref(rank.Restart, 0)
			key := launch{size, restart, earlier[[3]int32{size, restart, *rank.Rank}]}
			groups[key] = append(groups[key], rank)
			earlier[[3]int32{size, restart, *rank.Rank}]++
		}
	}
	launches := slices.SortedFunc(maps.Values(groups), func(a, b []Rank) int { return ByStart(a[0], b[0]) })
	for _, ranks := range launches {
		slices.SortFunc(ranks, func(a, b Rank) int { return cmp.Compare(*a.Rank, *b.Rank) })
	}
	return launches
}

// ByStart orders processes by their first step.
func ByStart(a, b Rank) int {
	return cmp.Or(a.StartedAt.Compare(b.StartedAt), cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID))
}
