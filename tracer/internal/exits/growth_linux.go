package exits

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxGrown, leastGrowthBytes = 8, 32 << 20

// growth follows each process's size from the first step on, since any grows as it starts.
type growth struct {
	running map[int32]trace.Growth
	ended   []trace.Growth
}

func (g *growth) note(now trace.Growth) {
	if g.running == nil {
		g.running = map[int32]trace.Growth{}
	}
	before := g.running[now.PID]
	// A process gives memory back as it ends.
	now.FirstRSSBytes, now.LastRSSBytes = cmp.Or(before.FirstRSSBytes, now.LastRSSBytes), max(before.LastRSSBytes, now.LastRSSBytes)
	g.running[now.PID] = now
}

func (g *growth) end(pid int32) {
	if last, isKnown := g.running[pid]; isKnown {
		g.ended = mostGrown(append(g.ended, last))
		delete(g.running, pid)
	}
}

func (g *growth) list() []trace.Growth {
	return mostGrown(slices.AppendSeq(append([]trace.Growth{}, g.ended...), maps.Values(g.running)))
}

func mostGrown(all []trace.Growth) []trace.Growth {
	grown := func(g trace.Growth) int64 { return g.LastRSSBytes - g.FirstRSSBytes }
	all = slices.DeleteFunc(all, func(g trace.Growth) bool { return grown(g) < leastGrowthBytes })
	slices.SortFunc(all, func(a, b trace.Growth) int { return cmp.Or(cmp.Compare(grown(b), grown(a)), cmp.Compare(a.PID, b.PID)) })
	return all[:min(len(all), maxGrown)]
}
