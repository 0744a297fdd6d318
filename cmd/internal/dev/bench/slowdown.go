package main

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/bench/stats"
)

func (b *bench) slowdown() (err error) {
	b.page.heading("Slowdown")
	b.page.text(`Time over bare time for the same work in steady state, with 95%% intervals. Each contender takes short turns
with a bare process on one core. A median over turns skips sampling windows, so gpuprof is judged on the totals
where the job launches, and on the median elsewhere unless the totals show a miss. The target is %g. It is met
or missed only if the whole interval says so, once widened by any distance between bare again's interval and 1.
An interval from one pair of processes leaves out how much two processes differ.`, slowdownTarget)
	b.page.table("Workload", "Contender", "Pairs", "Turns", "Median of turns", "Totals", "Target")
	for _, w := range b.workloads {
		results, failure := b.compete(w)
		if failure == nil {
			b.slowdownRows(w, results)
		}
		err = errors.Join(err, failure)
	}
	return err
}

func (b *bench) compete(w workload) (map[string][]stats.Pair, error) {
	results := map[string][]stats.Pair{}
	rounds := cmp.Or(b.pairs, w.pairs)
	for round := range rounds {
		entrants := slices.DeleteFunc(slices.Clone(b.contenders), func(c contender) bool {
			return c.needsPython && !w.trains() || c.rival && round > 0
		})
		if len(entrants) == 0 {
			break
		}
		log.Printf("%s: round %d of %d", w.name, round+1, rounds)
		if err := b.round(w, entrants, results); err != nil {
			return nil, err
		}
	}
	return results, nil
}

func (b *bench) slowdownRows(w workload, results map[string][]stats.Pair) {
	label := fmt.Sprintf("%s (%s)", w.title, barePace(w, results))
	for _, c := range b.contenders {
		pairs := results[c.name]
		if pairs == nil {
			continue
		}
		var target any = ""
		if c.name == subject {
			target = judgeWorkload(w, pairs, results[noiseFloor])
		}
		b.page.row(label, c.title, len(pairs), len(slices.Concat(pairs...)),
			stats.Bootstrap(pairs, stats.MedianRatio), stats.Bootstrap(pairs, stats.TotalRatio), target)
		label = ""
	}
}

func judgeWorkload(w workload, pairs, floor []stats.Pair) verdict {
	judge := func(ratio func([]stats.Turn) float64) verdict {
		e := stats.Bootstrap(pairs, ratio)
		if floor != nil {
			e = e.Widen(stats.Bootstrap(floor, ratio))
		}
		return judgeSlowdown(e)
	}
	if totals := judge(stats.TotalRatio); w.launches() || totals == verdictMissed {
		return totals
	}
	return judge(stats.MedianRatio)
}

func barePace(w workload, results map[string][]stats.Pair) string {
	var seconds []float64
	for _, pairs := range results {
		for _, turn := range slices.Concat(pairs...) {
			seconds = append(seconds, turn.Bare/float64(w.turn))
		}
	}
	each := stats.Median(seconds) * float64(time.Second)
	if w.trains() {
		return fmt.Sprintf("%.1f ms a step", each/float64(time.Millisecond))
	}
	return fmt.Sprintf("%.1f µs a launch", each/float64(time.Microsecond))
}
