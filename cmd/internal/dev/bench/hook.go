package main

import (
	"fmt"
	"math"
	"time"
)

const hookTargetUS = 10

// A mark costs several times as much once real work has emptied the caches, so both ends are measured.
// A step has seven marks, and nearly all of their cost is cache misses.
var hookWorkloads = []workload{
	{name: "tiny", title: "Steps with next to no work", loop: "tiny_steps", ranks: 1, turn: 50, pairs: 6, bout: 3 * time.Second},
	{name: "short", title: "PyTorch, short steps", loop: "short_steps", ranks: 1, turn: 10, pairs: 6, bout: 4 * time.Second},
}

func (b *bench) hook() {
	b.page.heading("The Python hook")
	b.page.table("Workload", "Pairs", "Bare again", "Hooked", "Added to a step", fmt.Sprintf("At most %d µs", hookTargetUS))
	hooked := contender{name: subject, isGpuprof: true, arrange: profiledWith("--probes", "python")}
	for _, w := range hookWorkloads {
		results := b.compete(w, []contender{{name: noiseFloor}, hooked})
		added := func(ratio float64) float64 { return (ratio - 1) * bareSeconds(w, results) * 1e6 }
		e := bootstrap(results[subject], medianRatio)
		verdict := judge(estimate{Low: added(e.Low), High: added(e.High)}, math.Inf(-1), hookTargetUS)
		b.page.row(fmt.Sprintf("%s (%s)", w.title, barePace(w, results)), len(results[subject]),
			bootstrap(results[noiseFloor], medianRatio), e,
			fmt.Sprintf("%.0f µs (%.0f–%.0f)", added(e.Value), added(e.Low), added(e.High)), verdict)
	}
}
