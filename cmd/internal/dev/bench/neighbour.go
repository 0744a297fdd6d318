package main

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

func (b *bench) neighbour() {
	var beside [2][]streak // a bare job, and a profiled one
	strays := 0
	for round := range cmp.Or(b.pairs, 4) {
		for _, side := range rand.Perm(2) {
			// The kernel picks whom to trap both when a probe is attached and when a file is mapped.
			s, seen := b.launchBeside(side == 1, round%2 == 0)
			beside[side], strays = append(beside[side], s), strays+seen
		}
	}
	running, whole := compareStreaks(beside[0], beside[1])
	b.page.heading("A neighbour")
	b.page.text("Two jobs launch through the same library file, each on its own core. This is what profiling one of them with\n" +
		"`--budget 100%%` does to the other. Stalls are not judged, since the recorder may have no third core to run on.")
	b.page.table("The other job's", "Measured", "At most", "Target")
	b.page.row("Slowdown without stalls", running, slowdownTarget, judgeSlowdown(running))
	b.page.row("Slowdown", whole, "", "")
	b.page.row("Calls in the run", strays, 0, metIf(strays == 0))
}

// launchBeside times a neighbour of a busy job, and counts the calls recorded that were not that job's.
func (b *bench) launchBeside(profiled, neighbourFirst bool) (s streak, strays int) {
	launches := [2]*launch{b.prepare(steppedLaunches), b.prepare(steppedLaunches)}
	shared := launches[1].path(libcuda)
	check(errors.Join(os.Remove(shared), os.Symlink(launches[0].path(libcuda), shared)))
	launches[0].env["BENCH_CORE"] = b.otherCore
	if profiled {
		b.profile(launches[0], "--budget", "100%")
	}
	order := []int{0, 1}
	if neighbourFirst {
		order = []int{1, 0}
	}
	var jobs [2]*job
	for _, i := range order {
		jobs[i] = b.startReady(launches[i])
		defer jobs[i].close()
		// Time for the probes to go on before the next job starts.
		jobs[i].work(100 * time.Millisecond)
	}
	busy, neighbour := jobs[0], jobs[1]
	timed := make(chan error, 1)
	go func() { timed <- attempt(func() { s = neighbour.streak(b.stretchesIn(time.Second)) }) }()
	for len(timed) == 0 {
		busy.take(busy.turn)
	}
	check(<-timed)
	if !profiled {
		return s, 0
	}
	b.finishProfiled(busy, false)
	return s, strayCalls(busy)
}

// strayCalls counts calls under another pid, and any beyond those that the job made.
func strayCalls(j *job) int {
	own, others := 0, 0
	j.scan(func(rows trace.Rows) {
		for _, c := range rows.Calls {
			if int(c.PID) == j.workers[0].pid {
				own += int(c.Count)
			} else {
				others += int(c.Count)
			}
		}
	})
	return others + max(own-j.done, 0)
}
