package main

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// stretch is how many launches are timed together: about half a second's, or one sampling period's.
const stretch = 100_000

// streak is the stretches of a thread that launched without a break.
type streak []timing

// gaps checks the slowdown of the launch workloads at a duty of 100%, which turns cannot reach.
func (b *bench) gaps() {
	b.page.heading("A thread that never stops launching")
	b.page.text(`The thread runs alone and times every launch. Lost time is what it took beyond bare's median launch. A gap of
over 200 µs is a stall, in which the thread was off its core; the recorder causes some, and so does anything else
on the machine. The target is %g, stalls included. The report's figure also covers the first half second, which
the others leave out.`, slowdownTarget)
	b.page.table("Workload",
		"Contender", "Lost in short gaps", "Lost in stalls", "Cost in its report", "Slowdown without stalls",
		"Slowdown", "Target")
	for _, w := range b.workloads {
		if !w.trains() {
			b.gapsRows(w)
		}
	}
}

func (b *bench) gapsRows(w workload) {
	const bare, bareAgain, profiled = 0, 1, 2
	var streaks [3][]streak
	var claimed []float64
	for range cmp.Or(b.pairs, 3) {
		for _, side := range rand.Perm(len(streaks)) {
			s, r := b.launchAlone(w, side == profiled)
			streaks[side] = append(streaks[side], s)
			if pct := r.Overhead.ProbePct; pct != nil {
				claimed = append(claimed, *pct/100)
			}
		}
	}
	usual := streak(slices.Concat(streaks[bare]...)).medianLaunch()
	row := func(label, contender string, side int, more ...any) {
		inGaps, inStalls := lost(streaks[side], usual)
		b.page.row(append([]any{label, contender, percent(inGaps), percent(inStalls)}, more...)...)
	}
	runningFloor, floor := compareStreaks(streaks[bare], streaks[bareAgain])
	running, whole := compareStreaks(streaks[bare], streaks[profiled])
	row(w.title, "bare", bare, "", "", "", "")
	row("", "bare again", bareAgain, "", runningFloor, floor, "")
	row("", "gpuprof", profiled, percent(medianOf(claimed)), running, whole, judgeSlowdown(whole.widen(floor)))
}

// launchAlone runs a job from start to finish. A bare one's report is empty.
func (b *bench) launchAlone(w workload, profiled bool) (s streak, r report) {
	l := b.prepare(w)
	if profiled {
		b.profile(l)
	}
	j := b.startReady(l)
	defer j.close()
	s = j.streak(b.stretchesIn(2500 * time.Millisecond))
	if profiled {
		r = b.finishProfiled(j, true)
	}
	return s, r
}

func (b *bench) stretchesIn(length time.Duration) int {
	return max(int(b.scaled(length)/(stretch*5*time.Microsecond)), 2)
}

// streak has a job launch for one stretch of warm-up and then some more. It
// orders them all at once, so the thread never waits in between.
func (j *job) streak(stretches int) streak {
	s := make(streak, 1+stretches)
	for range s {
		j.order(stretch)
	}
	for i := range s {
		s[i] = j.collect()
	}
	return s[1:]
}

func (s streak) medianLaunch() time.Duration {
	var medians []float64
	for _, t := range s {
		medians = append(medians, float64(t.median))
	}
	return time.Duration(medianOf(medians))
}

// lost gives shares of the time that the launches would have taken at the usual pace.
func lost(streaks []streak, usual time.Duration) (inGaps, inStalls float64) {
	var ideal, elapsed, stalled time.Duration
	for _, t := range slices.Concat(streaks...) {
		ideal, elapsed, stalled = ideal+stretch*usual, elapsed+t.elapsed, stalled+t.stalled
	}
	return float64(elapsed-stalled-ideal) / float64(ideal), float64(stalled) / float64(ideal)
}

// compareStreaks gives the ratio of totals, without stalls and with them.
func compareStreaks(bare, other []streak) (running, whole estimate) {
	ratio := func(of func(timing) time.Duration) estimate {
		pairs := make([]pairTimes, len(bare))
		for i := range pairs {
			for k := range bare[i] {
				pairs[i] = append(pairs[i], turnTimes{of(bare[i][k]).Seconds(), of(other[i][k]).Seconds()})
			}
		}
		return bootstrap(pairs, totalRatio)
	}
	return ratio(func(t timing) time.Duration { return t.elapsed - t.stalled }), ratio(func(t timing) time.Duration { return t.elapsed })
}
