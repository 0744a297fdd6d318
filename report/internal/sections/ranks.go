package sections

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

var rankPhases = []string{"data", "forward", "backward", "optimizer", "comm", "gpu_wait", "other"}

// On a terminal, more than four ranks that are within alikeShare of a step of each other are not worth the room.
const alikeShare = 0.02

// ranksSection gives means, in which a rank that is only sometimes slow shows. Of many, it keeps those that are at the ends.
func ranksSection(l *section, r *model.Report) {
	ranks := slices.DeleteFunc(slices.Clone(r.Ranks), func(rank model.Rank) bool { return rank.Steps < 2 || rank.Duration == nil })
	if len(ranks) < 2 || len(r.Attempts) > 1 || r.Job.Imported {
		return
	}
	// The table keeps to one clock.
	isOnHost := slices.ContainsFunc(ranks, func(rank model.Rank) bool { return rank.DevicePhases == nil })
	for i := 0; isOnHost && i < len(ranks); i++ {
		ranks[i].DevicePhases = nil
	}
	own := func(rank model.Rank) (ns int64) {
		for _, phase := range []string{"data", "forward", "backward", "optimizer", "other"} {
			// On the host, backward may hold the wait for the other ranks.
			if mean, ok := rank.LeadingMeanNS(phase); ok && (phase != "backward" || rank.DevicePhases != nil) {
				ns += int64(mean)
			}
		}
		return ns
	}
	sorted := slices.SortedStableFunc(slices.Values(ranks), func(a, b model.Rank) int { return cmp.Compare(own(b), own(a)) })
	head, all := "Ranks, mean step", len(ranks)
	areAlike := float64(own(sorted[0])-own(sorted[all-1])) < alikeShare*float64(sorted[0].Duration.MeanNS)
	if most := l.limit(8, 32); all > most {
		head, ranks = "Slowest and quickest", slices.Concat(sorted[:most/4], sorted[all-most/4:])
	}
	if isOnHost && r.Steps.IsOnDevice() {
		head += ", host"
	}
	if areAlike && all > l.limit(4, all) {
		return
	}
	table := l.figures(append([]string{head, "step"}, rankPhases...)...)
	table.Obvious = dash
	for _, rank := range ranks {
		stepNS := lo.Ternary(isOnHost, rank.HostSteps.MeanNS, rank.Duration.MeanNS)
		name := rank.Name() + lo.Ternary(rank.Rank == nil, " on "+rank.Host, "")
		cells := []string{indent + l.fit(name, 22), duration(stepNS)}
		for _, phase := range rankPhases {
			mean, isMeasured := rank.LeadingMeanNS(phase)
			cells = append(cells, lo.Ternary(isMeasured, duration(int64(mean)), dash))
		}
		table.Add(cells...)
	}
}
