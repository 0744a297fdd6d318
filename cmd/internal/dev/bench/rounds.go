package main

import (
	"errors"
	"math/rand/v2"
	"time"
)

const (
	// warmUp is long enough for gpuprof to start sampling a hot function.
	warmUp = 500 * time.Millisecond
	// leastTurns keeps a short run from resting an interval on next to nothing.
	leastTurns = 10
)

// round starts a fresh bare job and one for each contender, and has each
// contender take turns with bare alone. With more in the rotation a job would
// be idle for most of the time, and gpuprof would take it for a cool one.
func (b *bench) round(w workload, entrants []contender, results map[string][]pairTimes) {
	entrants = append([]contender{{}}, entrants...)
	jobs := make([]*job, len(entrants))
	for _, i := range rand.Perm(len(entrants)) {
		l := b.prepare(w)
		if arrange := entrants[i].arrange; arrange != nil {
			arrange(b, l)
		}
		jobs[i] = b.start(l)
		defer jobs[i].close()
	}
	for _, j := range jobs {
		check(j.awaitReady())
	}
	bare, jobs, entrants := jobs[0], jobs[1:], entrants[1:]
	for _, i := range rand.Perm(len(entrants)) {
		c := entrants[i]
		results[c.name] = append(results[c.name], b.bout(bare, jobs[i], c))
		if c.isGpuprof {
			b.finishProfiled(jobs[i], w.launches())
			b.stated[c.name] = append(b.stated[c.name], statedCost(jobs[i].launch).Seconds())
		} else {
			jobs[i].finish()
		}
	}
	bare.finish()
}

// bout measures a contender's job against bare.
func (b *bench) bout(bare, j *job, c contender) (pair pairTimes) {
	length := b.scaled(j.bout)
	if c.rival {
		length /= 2
	}
	measure := func() {
		alternate(bare, j, warmUp, 3)
		pair = alternate(bare, j, length, leastTurns)
	}
	if c.attach == nil {
		measure()
		return pair
	}
	profiler := c.attach(b, j)
	check(errors.Join(attempt(measure), attempt(func() { c.detach(profiler) })))
	return pair
}

// alternate gives two jobs the same turns. A coin says who goes first in each,
// so that neither falls in step with anything periodic.
func alternate(bare, other *job, length time.Duration, least int) (pair pairTimes) {
	jobs := [2]*job{bare, other}
	for start := time.Now(); time.Since(start) < length || len(pair) < least; {
		var took [2]timing
		for _, i := range rand.Perm(2) {
			took[i] = jobs[i].take(bare.turn)
		}
		pair = append(pair, turnTimes{Bare: took[0].elapsed.Seconds(), Contender: took[1].elapsed.Seconds()})
	}
	return pair
}
