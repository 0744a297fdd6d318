package main

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

func (b *bench) slowdown() {
	heading("Slowdown", `Time over bare time for the same work in steady state, with 95%% intervals. Each contender
takes short turns with a bare process on one core. A median over turns skips sampling windows, so gpuprof is judged on
the totals where the job launches, and on the median elsewhere unless the totals show a miss. The target is %g. It is
met or missed only if the whole interval says so, once widened by any distance between bare again's interval and 1.
An interval from one pair of processes leaves out how much two processes differ. Stated is the slowdown that the run's
own costs add up to. It is judged only where the interval is narrow enough to tell a factor of 1.5.`, slowdownTarget)
	b.slowdownTable(workloads, contenders...)
}

var hookAlone = contender{name: subject, title: "the hook", isJudged: true, arrange: profiledWith("--probes", "python")}

func (b *bench) clock() {
	heading("The GPU's clock", "Real PyTorch on the simulated card, whose driver's calls do not cost what NVIDIA's do.")
	onCard := func(title, loop string, turn int) workload {
		return workload{name: loop, title: title, loop: loop, isOnCard: true, turn: turn, pairs: 5, seconds: 4}
	}
	off := profiledWith("--probes", "python", "--device-timing", "off")
	// The host sets the pace of the first two, so all that the clock costs it is seen.
	b.slowdownTable([]workload{
		onCard("Launch-bound, few layers", "card_short", 10),
		onCard("Launch-bound, many layers", "card_deep", 2),
		onCard("GPU-bound, reading each loss", "card_bound", 1),
	}, bareAgain, contender{name: "off", title: "the hook, --device-timing off", arrange: off}, hookAlone)
}

func (b *bench) hook() {
	const target = 10e-6
	heading("The Python hook", "A mark costs several times as much once real work has emptied the caches.")
	table("Workload", "Pairs", "Bare again", "Hooked", "Added to a step", "At most "+duration(target))
	tiny := workload{name: "tiny", title: "Steps with next to no work", loop: "tiny_steps", turn: 50, seconds: 3}
	for _, w := range []workload{tiny, shortSteps} {
		w.pairs = 6
		m := b.compete(w, bareAgain, hookAlone)
		e, step := bootstrap(m.times[subject], medianRatio), m.bareSeconds()
		added := func(ratio float64) string { return duration((ratio - 1) * step) }
		row(m.label(), len(m.times[subject]), bootstrap(m.times[noiseFloor], medianRatio), e,
			fmt.Sprintf("%s (%s to %s)", added(e.Value), added(e.Low), added(e.High)),
			judge(e, math.Inf(-1), 1+target/step))
	}
}

func (b *bench) slowdownTable(workloads []workload, contenders ...contender) {
	table("Workload", "Contender", "Pairs", "Turns", "Median of turns", "Totals", "Target", "Stated", "Within 1.5")
	var failures error
	for _, w := range workloads {
		failures = errors.Join(failures, b.isolate(func() { b.compete(w, contenders...).printRows(contenders) }))
	}
	check(failures)
}

// match is how contenders did on one workload, by their names.
type match struct {
	workload
	times map[string][]pairTimes
	// stated has the seconds that each of gpuprof's runs says that it took from a step.
	stated map[string][]float64
}

func (m match) printRows(contenders []contender) {
	label := m.label()
	for _, c := range contenders {
		pairs := m.times[c.name]
		if pairs == nil {
			continue
		}
		ofTurns := bootstrap(pairs, medianRatio)
		var target, stated, isNear any = "", "", ""
		if c.isJudged {
			target = m.verdict(pairs)
		}
		if costs := m.stated[c.name]; costs != nil {
			const factor = 1.5
			share := medianOf(costs) / m.bareSeconds()
			stated, isNear = fmt.Sprintf("%.4f", 1+share), judge(ofTurns, 1+share/factor, 1+share*factor)
		}
		row(label, c.title, len(pairs), len(slices.Concat(pairs...)),
			ofTurns, bootstrap(pairs, totalRatio), target, stated, isNear)
		label = ""
	}
}

func (m match) verdict(pairs []pairTimes) verdict {
	by := func(ratio func([]turnTimes) float64) verdict {
		e := bootstrap(pairs, ratio)
		if floor := m.times[noiseFloor]; floor != nil {
			e = e.widen(bootstrap(floor, ratio))
		}
		return judgeSlowdown(e)
	}
	if totals := by(totalRatio); m.launches() || totals == verdictMissed {
		return totals
	}
	return by(medianRatio)
}

// bareSeconds is what one step or launch takes.
func (m match) bareSeconds() float64 {
	turns := slices.Concat(slices.Concat(lo.Values(m.times)...)...)
	return medianBy(turns, func(t turnTimes) float64 { return t.Bare }) / float64(m.turn)
}

func (m match) label() string {
	return fmt.Sprintf("%s (%s a %s)", m.title, duration(m.bareSeconds()), lo.Ternary(m.trains(), "step", "launch"))
}

func (b *bench) compete(w workload, contenders ...contender) match {
	m := match{w, map[string][]pairTimes{}, map[string][]float64{}}
	rounds := cmp.Or(b.pairs, w.pairs)
	for round := range rounds {
		entrants := slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool {
			return c.needsPython && !w.trains() || c.rival && round > 0
		})
		if len(entrants) > 0 {
			log.Printf("%s: round %d of %d", w.name, round+1, rounds)
			b.round(m, entrants)
		}
	}
	return m
}

// round starts a fresh bare job and one for each contender, and has each
// contender take turns with bare alone. With more in the rotation a job would
// be idle for most of the time, and gpuprof would take it for a cool one.
func (b *bench) round(m match, entrants []contender) {
	withBare := append(slices.Clip(entrants), contender{})
	jobs := make([]*job, len(withBare))
	for _, i := range rand.Perm(len(jobs)) {
		jobs[i] = b.prepare(m.workload)
		if arrange := withBare[i].arrange; arrange != nil {
			arrange(jobs[i])
		}
		jobs[i].launch()
	}
	for _, j := range jobs {
		j.awaitReady()
	}
	bare := jobs[len(entrants)]
	for _, i := range rand.Perm(len(entrants)) {
		c, j := entrants[i], jobs[i]
		m.times[c.name] = append(m.times[c.name], b.bout(bare, j, c))
		j.finish(true)
		if j.isProfiled && j.trains() {
			m.stated[c.name] = append(m.stated[c.name], statedCost(j))
		}
	}
	bare.hangUp()
}

// statedCost is the seconds that a run says that its marks and probes took from a step, of all ranks together.
func statedCost(j *job) float64 {
	steps, _ := j.recorded()
	ns := lo.MeanBy(steps, func(s trace.Step) int64 { return lo.FromPtr(s.ProbeCostNS) + lo.FromPtr(s.SamplingCostNS) })
	return time.Duration(ns).Seconds() * float64(j.ranks())
}

const (
	// warmUp is long enough for gpuprof to start sampling a hot function.
	warmUp = 500 * time.Millisecond
	// leastTurns keeps a short run from resting an interval on next to nothing.
	leastTurns = 10
)

// bout measures a contender's job against bare.
func (b *bench) bout(bare, j *job, c contender) pairTimes {
	length := b.scaled(time.Duration(j.seconds) * time.Second)
	if c.rival {
		length /= 2
	}
	var profiler *process
	if c.attach != nil {
		profiler = c.attach(j)
	}
	alternate(bare, j, warmUp, 3)
	pair := alternate(bare, j, length, leastTurns)
	if profiler != nil {
		detach(profiler)
	}
	return pair
}

// alternate gives two jobs the same turns. A coin says who goes first in each,
// so that neither falls in step with anything periodic.
func alternate(bare, other *job, length time.Duration, least int) (pair pairTimes) {
	jobs := [2]*job{bare, other}
	for start := time.Now(); time.Since(start) < length || len(pair) < least; {
		var took [2]float64
		for _, i := range rand.Perm(2) {
			took[i] = jobs[i].take(bare.turn).elapsed.Seconds()
		}
		pair = append(pair, turnTimes{Bare: took[0], Contender: took[1]})
	}
	return pair
}
