package main

// This file has the sections on a thread that launches without a break.

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// stretch is how many launches are timed together: about half a second's, or one sampling period's.
const stretch = 100_000

// streak is the stretches of a thread that launched without a break.
type streak []timing

// streak has a job launch for one stretch of warm-up, and then for about the
// length given. It orders them all at once, so the thread never waits in between.
func (j *job) streak(length time.Duration) streak {
	stretches := 1 + max(int(j.bench.scaled(length)/(stretch*5*time.Microsecond)), 2)
	for range stretches {
		j.order(stretch)
	}
	return lo.Times(stretches, func(int) timing { return j.collect() })[1:]
}

// compareStreaks gives the ratio of totals, without stalls and with them.
func compareStreaks(bare, other []streak) (running, whole estimate) {
	ratio := func(of func(timing) time.Duration) estimate {
		return bootstrap(lo.ZipBy2(bare, other, func(a, b streak) pairTimes {
			return lo.ZipBy2(a, b, func(a, b timing) turnTimes { return turnTimes{of(a).Seconds(), of(b).Seconds()} })
		}), totalRatio)
	}
	running = ratio(func(t timing) time.Duration { return t.elapsed - t.stalled })
	return running, ratio(func(t timing) time.Duration { return t.elapsed })
}

// gaps checks the slowdown of the launch workloads at a duty of 100%, which turns cannot reach.
func (b *bench) gaps() {
	heading("A thread that never stops launching", `The thread runs alone and times every launch. A gap of over 200 µs
is a stall, in which the thread was off its core; the recorder causes some, and so does anything else on the machine.
The target is %g, stalls included. Only the report's figure covers the first half second.`, slowdownTarget)
	table("Workload", "Contender", "Cost in its report", "Slowdown without stalls", "Slowdown", "Target")
	for _, w := range workloads {
		if !w.trains() {
			b.gapsRows(w)
		}
	}
}

func (b *bench) gapsRows(w workload) {
	const bare, again, profiled = 0, 1, 2
	var streaks [3][]streak
	var claimed []float64
	for range cmp.Or(b.pairs, 3) {
		for _, side := range rand.Perm(len(streaks)) {
			j := b.prepare(w)
			if side == profiled {
				j.profile()
			}
			streaks[side] = append(streaks[side], j.start().streak(2500*time.Millisecond))
			if pct := j.finish(true).Overhead.ProbePct; pct != nil {
				claimed = append(claimed, *pct/100)
			}
		}
	}
	runningFloor, floor := compareStreaks(streaks[bare], streaks[again])
	running, whole := compareStreaks(streaks[bare], streaks[profiled])
	row(w.title, "bare again", "", runningFloor, floor, "")
	row("", "gpuprof", percent(medianOf(claimed)), running, whole, judgeSlowdown(whole.widen(floor)))
}

func (b *bench) neighbour() {
	var beside [2][]streak // a bare job, and a profiled one
	var strays int64
	for round := range cmp.Or(b.pairs, 4) {
		for _, side := range rand.Perm(2) {
			busy := b.prepare(steppedLaunches).pin(b.otherCore)
			if side == 1 {
				busy.profile("--budget", "100%")
			}
			// The kernel picks whom to trap both when a probe is attached and when a file is mapped.
			beside[side] = append(beside[side], b.launchBeside(busy, round%2 == 0))
			if busy.isProfiled {
				strays += strayCalls(busy)
			}
		}
	}
	running, whole := compareStreaks(beside[0], beside[1])
	figures("A neighbour", `Two jobs launch through the same library file, each on its own core. This is what profiling
one of them with --budget 100%% does to the other. Stalls are not judged, since the recorder may have no third core.`)
	row("Slowdown without stalls", running, slowdownTarget, judgeSlowdown(running))
	figure("Slowdown", whole)
	atMost("Its calls in the run", number, float64(strays), 0)
}

// launchBeside runs a busy job, and times a neighbour that shares its library.
func (b *bench) launchBeside(busy *job, neighbourFirst bool) (s streak) {
	neighbour := b.prepare(steppedLaunches)
	check(os.Remove(neighbour.path(libcuda)))
	check(os.Symlink(busy.path(libcuda), neighbour.path(libcuda)))
	jobs := []*job{busy, neighbour}
	if neighbourFirst {
		slices.Reverse(jobs)
	}
	for _, j := range jobs {
		// Time for the probes to go on before the next job starts.
		j.start().work(100 * time.Millisecond)
	}
	timed := lo.Async(func() error { return attempt(func() { s = neighbour.streak(time.Second) }) })
	for len(timed) == 0 {
		busy.take(busy.turn)
	}
	check(<-timed)
	neighbour.hangUp()
	busy.finish(false)
	return s
}

// strayCalls counts calls under another pid, and any beyond those that the job made.
func strayCalls(j *job) int64 {
	_, calls := j.recorded()
	own, others := lo.FilterReject(calls, func(c trace.Call, _ int) bool { return int(c.PID) == j.workers[0].pid })
	count := func(c trace.Call) int64 { return c.Count }
	return lo.SumBy(others, count) + max(lo.SumBy(own, count)-int64(j.done), 0)
}

func (b *bench) accuracy() {
	figures("Accuracy when sampled", `The job counts its own launches. The true p50 is a bare thread's. Bursty launches
come in a fifth of every 47 ms.`)
	compare := func(name string, unit func(float64) string, got, truth, tolerance float64) {
		row(name, fmt.Sprintf("%s for %s (%+.1f%%)", unit(got), unit(truth), 100*(got/truth-1)),
			percent(tolerance)+" off", metIf(math.Abs(got/truth-1) <= tolerance))
	}
	for _, w := range []workload{emulatedLaunches, steppedLaunches} {
		bare := b.prepare(w).start()
		p50 := bare.take(stretch).median
		bare.hangUp()
		truth, got := b.sampleLauncher(w.cuda, "steady", 8*time.Second)
		compare("Count of steady launches, "+w.cuda, number, got.Count, truth, 0.1)
		compare("Their p50", duration, got.P50NS/1e9, p50.Seconds(), 0.2)
	}
	misses := 0.0
	for _, cuda := range []string{stepped, emulated, stepped, emulated, stepped} {
		truth, got := b.sampleLauncher(cuda, "bursty", 5*time.Second)
		if truth < got.CountLow || truth > got.CountHigh {
			misses++
		}
		figure("Count of bursty launches, "+cuda, fmt.Sprintf("%.0f (%.0f–%.0f) for %.0f (%+.1f%%)",
			got.Count, got.CountLow, got.CountHigh, truth, 100*(got.Count/truth-1)))
	}
	// A true 95% interval misses once in five runs 20% of the time, and more often only 2% of the time.
	atMost("Of those intervals, how many missed", number, misses, 1)
}

// sampleLauncher profiles tracertest's launcher in one of its patterns.
func (b *bench) sampleLauncher(cuda, pattern string, length time.Duration) (truth float64, got call) {
	j := b.prepareCommand(cuda, b.path("launcher"), fmt.Sprint(pattern, "=", b.scaled(length).Milliseconds()))
	truth = decode[float64](execute(j.profile().command()).output)
	r := b.reportOf(j.path(runDir))
	require(r.launches().Estimated, "gpuprof never sampled %s launches; unmeasured %v", pattern, r.Unmeasured)
	return truth, r.launches()
}
