package main

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"
)

func (b *bench) slowdown() {
	b.page.heading("Slowdown")
	b.page.text(`Time over bare time for the same work in steady state, with 95%% intervals. Each contender takes short turns
with a bare process on one core. A median over turns skips sampling windows, so gpuprof is judged on the totals
where the job launches, and on the median elsewhere unless the totals show a miss. The target is %g. It is met
or missed only if the whole interval says so, once widened by any distance between bare again's interval and 1.
An interval from one pair of processes leaves out how much two processes differ. Stated is the slowdown that
the run's own costs add up to. It is judged only where the interval is narrow enough to tell a factor of 1.5.`, slowdownTarget)
	b.slowdownTable()
	var failures error
	for _, w := range b.workloads {
		measure := func() { b.slowdownRows(w, b.contenders, b.compete(w, b.contenders)) }
		failures = errors.Join(failures, attempt(measure))
	}
	check(failures)
}

func (b *bench) compete(w workload, contenders []contender) map[string][]pairTimes {
	results := map[string][]pairTimes{}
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
		b.round(w, entrants, results)
	}
	return results
}

func (b *bench) slowdownTable() {
	b.page.table("Workload", "Contender", "Pairs", "Turns", "Median of turns", "Totals", "Target", "Stated", "Within 1.5")
}

func (b *bench) slowdownRows(w workload, contenders []contender, results map[string][]pairTimes) {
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
			share := medianOf(b.stated[c.name]) / bareSeconds(w, results)
			const factor = 1.5
			stated = fmt.Sprintf("%.4f", 1+share)
			isNear = judge(bootstrap(pairs, medianRatio), 1+share/factor, 1+share*factor)
		}
		b.page.row(label, c.title, len(pairs), len(slices.Concat(pairs...)),
			bootstrap(pairs, medianRatio), bootstrap(pairs, totalRatio), target, stated, isNear)
		label = ""
	}
}

func judgeWorkload(w workload, pairs, floor []pairTimes) verdict {
	by := func(ratio func([]turnTimes) float64) verdict {
		e := bootstrap(pairs, ratio)
		if floor != nil {
			e = e.widen(bootstrap(floor, ratio))
		}
		return judgeSlowdown(e)
	}
	if totals := by(totalRatio); w.launches() || totals == verdictMissed {
		return totals
	}
	return by(medianRatio)
}

func bareSeconds(w workload, results map[string][]pairTimes) float64 {
	var seconds []float64
	for _, pairs := range results {
		for _, turn := range slices.Concat(pairs...) {
			seconds = append(seconds, turn.Bare/float64(w.turn))
		}
	}
	return medianOf(seconds)
}

func barePace(w workload, results map[string][]pairTimes) string {
	each := bareSeconds(w, results) * float64(time.Second)
	if w.trains() {
		return fmt.Sprintf("%.1f ms a step", each/float64(time.Millisecond))
	}
	return fmt.Sprintf("%.1f µs a launch", each/float64(time.Microsecond))
}
