package main

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

func (b *bench) neighbour() error {
	var beside [2][]streak // a bare job, and a profiled one
	strays := 0
	for round := range cmp.Or(b.pairs, 4) {
		for _, side := range rand.Perm(2) {
			// The kernel picks whom to trap both when a probe is attached and when a file is mapped.
			s, seen, err := b.launchBeside(side == 1, round%2 == 0)
			if err != nil {
				return err
			}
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
	return nil
}

// launchBeside times a neighbour of a busy job, and counts the calls recorded that were not that job's.
func (b *bench) launchBeside(profiled, neighbourFirst bool) (s streak, strays int, err error) {
	launches, err := b.sharingALibrary()
	if err != nil {
		return nil, 0, err
	}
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
		if jobs[i], err = b.startReady(launches[i]); err != nil {
			return nil, 0, err
		}
		defer jobs[i].close()
		// Time for the probes to go on before the next job starts.
		if err := jobs[i].work(100 * time.Millisecond); err != nil {
			return nil, 0, err
		}
	}
	busy, neighbour := jobs[0], jobs[1]
	if s, err = b.streakWhileBusy(neighbour, busy); err != nil || !profiled {
		return s, 0, err
	}
	if _, err := b.finishProfiled(busy, false); err != nil {
		return nil, 0, err
	}
	strays, err = strayCalls(busy)
	return s, strays, err
}

func (b *bench) sharingALibrary() (launches [2]*launch, err error) {
	for i := range launches {
		if launches[i], err = b.prepare(steppedLaunches); err != nil {
			return launches, err
		}
	}
	own := launches[1].path(libcuda)
	return launches, errors.Join(os.Remove(own), os.Symlink(launches[0].path(libcuda), own))
}

func (b *bench) streakWhileBusy(timed, busy *job) (s streak, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		s, err = timed.streak(b.stretchesIn(time.Second))
	}()
	for {
		select {
		case <-done:
			return s, err
		default:
		}
		if _, failure := busy.take(busy.turn); failure != nil {
			<-done
			return nil, failure
		}
	}
}

// strayCalls counts calls under another pid, and any beyond those that the job made.
func strayCalls(j *job) (int, error) {
	run, err := trace.Open(j.path(runDir))
	if err != nil {
		return 0, err
	}
	own, others := 0, 0
	damaged := run.Scan(func(rows trace.Rows) {
		for _, c := range rows.Calls {
			if int(c.PID) == j.workers[0].pid {
				own += int(c.Count)
			} else {
				others += int(c.Count)
			}
		}
	})
	return others + max(own-j.done, 0), errors.Join(damaged...)
}
