package main

import (
	"fmt"
	"math"
	"strconv"
	"time"
)

const (
	countTolerance = 0.1
	p50Tolerance   = 0.2
	// A true 95% interval misses once in five runs 20% of the time, and more often only 2% of the time.
	burstyRuns, burstyMisses = 5, 1
)

func (b *bench) accuracy() {
	b.page.heading("Accuracy when sampled")
	b.page.text(
		"The job counts its own launches. The true p50 is a bare thread's. The targets are %.0f%% for the count and %.0f%% for the p50.",
		100*countTolerance, 100*p50Tolerance)
	b.page.table("Steady launches", "True count", "Reported", "Target", "True p50", "Reported", "Target")
	for _, w := range launchWorkloads {
		b.steadyRow(w)
	}
	b.page.table("Launches in a fifth of every 47 ms", "True count", "Reported", "95% interval", "Truth inside")
	inside := 0
	for run := range burstyRuns {
		w := launchWorkloads[(run+1)%len(launchWorkloads)]
		truth, got := b.sampleLauncher(w, "bursty", 5*time.Second)
		answer := "no"
		if got.CountLow <= truth && truth <= got.CountHigh {
			answer = "yes"
			inside++
		}
		b.page.row(w.cuda, truth, withError(got.Count, float64(got.Count)/float64(truth)),
			fmt.Sprintf("%d–%d", got.CountLow, got.CountHigh), answer)
	}
	b.page.row(fmt.Sprintf("Target: at least %d of %d", burstyRuns-burstyMisses, burstyRuns), "", "", "",
		metIf(inside >= burstyRuns-burstyMisses))
}

func (b *bench) steadyRow(w workload) {
	p50 := b.bareLaunch(w)
	truth, got := b.sampleLauncher(w, "steady", 8*time.Second)
	countRatio, p50Ratio := float64(got.Count)/float64(truth), got.P50NS/float64(p50)
	b.page.row(w.cuda, truth, withError(got.Count, countRatio), metIf(math.Abs(countRatio-1) <= countTolerance),
		microseconds(float64(p50)), withError(microseconds(got.P50NS), p50Ratio), metIf(math.Abs(p50Ratio-1) <= p50Tolerance))
}

func (b *bench) bareLaunch(w workload) time.Duration {
	j := b.startReady(b.prepare(w))
	defer j.close()
	return j.take(stretch).median
}

// sampleLauncher profiles tracertest's launcher in one of its patterns.
func (b *bench) sampleLauncher(w workload, pattern string, length time.Duration) (truth int, got call) {
	l := b.prepare(w)
	l.argv = []string{b.path("launcher"), fmt.Sprintf("%s=%d", pattern, b.scaled(length).Milliseconds())}
	truth = must(strconv.Atoi(b.runToEnd(b.profile(l))))
	r := b.reportOf(l.path(runDir))
	if !r.launches().Estimated {
		failf("gpuprof never sampled %s launches; unmeasured %v", pattern, r.Unmeasured)
	}
	return truth, r.launches()
}

func withError(value any, ratio float64) string {
	return fmt.Sprintf("%v (%+.1f%%)", value, 100*(ratio-1))
}

func microseconds(ns float64) string { return fmt.Sprintf("%.2f µs", ns/1e3) }
