package steps

import (
	"cmp"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

// launch is processes whose steady steps overlap in time. A restart, or a script's next program, makes another.
type launch struct {
	model.Interval
	members []*process
}

// widen makes the process's steady time include some more.
func (p *process) widen(more model.Interval) {
	if p.Steady == nil {
		p.Steady = new(more)
	}
	*p.Steady = p.Steady.Union(more)
}

// launches has the earliest first.
func launches(processes []*process) (all []launch) {
	processes = slices.DeleteFunc(slices.Clone(processes), func(p *process) bool { return p.Steady == nil })
	slices.SortFunc(processes, func(a, b *process) int { return cmp.Compare(a.Steady.FromUS, b.Steady.FromUS) })
	for _, p := range processes {
		if len(all) == 0 || p.Steady.FromUS > all[len(all)-1].ToUS {
			all = append(all, launch{Interval: *p.Steady})
		}
		last := &all[len(all)-1]
		last.ToUS, last.members = max(last.ToUS, p.Steady.ToUS), append(last.members, p)
	}
	return all
}

// inTurn adds a count up over launches, and takes the most of processes that ran side by side.
// Nodes' clocks may disagree, so it follows each rank apart, and each node's processes that have none.
func (g *group) inTurn(count func(*process) int64) (most int64) {
	type slot struct {
		rank int32
		host string
	}
	slots := map[slot][]*process{}
	for _, p := range g.members {
		at := slot{rank: -1, host: p.ID.Host}
		if p.Rank != nil {
			at = slot{rank: *p.Rank}
		}
		slots[at] = append(slots[at], p)
	}
	for _, processes := range slots {
		var sum int64
		for _, l := range launches(processes) {
			sum += count(slices.MaxFunc(l.members, func(a, b *process) int { return cmp.Compare(count(a), count(b)) }))
		}
		most = max(most, sum)
	}
	return most
}
