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
An interval from one pair of processes leaves out how much two processes differ. Stated is the slowdown that
the run's own costs add up to. It is judged only where the interval is narrow enough to tell a factor of 1.5.`, slowdownTarget)
	b.slowdownTable()
	for _, w := range b.workloads {
		results, failure := b.compete(w, b.contenders)
		if failure == nil {
			b.slowdownRows(w, b.contenders, results)
		}
		err = errors.Join(err, failure)
	}
	return err
}

func (b *bench) compete(w workload, contenders []contender) (map[string][]stats.Pair, error) {
	results := map[string][]stats.Pair{}
	clear(b.stated)
	rounds := cmp.Or(b.pairs, w.pairs)
	for round := range rounds {
		entrants := slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool {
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

func (b *bench) slowdownTable() {
	b.page.table("Workload", "Contender", "Pairs", "Turns", "Median of turns", "Totals", "Target", "Stated", "Within 1.5")
}

func (b *bench) slowdownRows(w workload, contenders []contender, results map[string][]stats.Pair) {
	label := fmt.Sprintf("%s (%s)", w.title, barePace(w, results))
	for _, c := range contenders {
		pairs := results[c.name]
		if pairs == nil {
			continue
		}
		var target, stated, isNear any = "", "", ""
		if c.isJudged {
			target = judgeWorkload(w, pairs, results[noiseFloor])
		}
		if c.isGpuprof && w.trains() {
			share := stats.Median(b.stated[c.name]) / bareSeconds(w, results)
			stated, isNear = fmt.Sprintf("%.4f", 1+share), judgeStated(share, stats.Bootstrap(pairs, stats.MedianRatio))
		}
		b.page.row(label, c.title, len(pairs), len(slices.Concat(pairs...)),
			stats.Bootstrap(pairs, stats.MedianRatio), stats.Bootstrap(pairs, stats.TotalRatio), target, stated, isNear)
		label = ""
	}
}

func judgeStated(share float64, measured stats.Estimate) verdict {
	const factor = 1.5
	least, most := 1+share/factor, 1+share*factor
	switch {
	case measured.Low >= least && measured.High <= most:
		return verdictMet
	case measured.High < least || measured.Low > most:
		return verdictMissed
	}
	return verdictUnclear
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

func bareSeconds(w workload, results map[string][]stats.Pair) float64 {
	var seconds []float64
	for _, pairs := range results {
		for _, turn := range slices.Concat(pairs...) {
			seconds = append(seconds, turn.Bare/float64(w.turn))
		}
	}
	return stats.Median(seconds)
}

func barePace(w workload, results map[string][]stats.Pair) string {
	each := bareSeconds(w, results) * float64(time.Second)
	if w.trains() {
		return fmt.Sprintf("%.1f ms a step", each/float64(time.Millisecond))
	}
	return fmt.Sprintf("%.1f µs a launch", each/float64(time.Microsecond))
}
