package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/bench/stats"
)

const hookTargetUS = 10

// A mark costs several times as much once real work has emptied the caches, so both ends are measured.
// A step has seven marks, and nearly all of their cost is cache misses.
var hookWorkloads = []workload{
	{name: "tiny", title: "Steps with next to no work", loop: "tiny_steps", ranks: 1, turn: 50, pairs: 6, bout: 3 * time.Second},
	{name: "short", title: "PyTorch, short steps", loop: "short_steps", ranks: 1, turn: 10, pairs: 6, bout: 4 * time.Second},
}

func (b *bench) hook() error {
	b.page.heading("The Python hook")
	b.page.table("Workload", "Pairs", "Bare again", "Hooked", "Added to a step", fmt.Sprintf("At most %d µs", hookTargetUS))
	hooked := contender{name: subject, isGpuprof: true, arrange: profiledWith("--probes", "python")}
	for _, w := range hookWorkloads {
		results, err := b.compete(w, []contender{{name: noiseFloor}, hooked})
		if err != nil {
			return err
		}
		var bare []float64
		for _, turn := range slices.Concat(results[subject]...) {
			bare = append(bare, turn.Bare*1e6/float64(w.turn))
		}
		added := func(ratio float64) float64 { return (ratio - 1) * stats.Median(bare) }
		e := stats.Bootstrap(results[subject], stats.MedianRatio)
		verdict := metIf(added(e.High) <= hookTargetUS)
		if added(e.Low) <= hookTargetUS && verdict == verdictMissed {
			verdict = verdictUnclear
		}
		b.page.row(fmt.Sprintf("%s (%s)", w.title, barePace(w, results)), len(results[subject]),
			stats.Bootstrap(results[noiseFloor], stats.MedianRatio), e,
			fmt.Sprintf("%.0f µs (%.0f–%.0f)", added(e.Value), added(e.Low), added(e.High)), verdict)
	}
	return nil
}
