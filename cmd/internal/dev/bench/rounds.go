package main

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/bench/stats"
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
func (b *bench) round(w workload, entrants []contender, results map[string][]stats.Pair) error {
	entrants = append([]contender{{}}, entrants...)
	jobs := make([]*job, len(entrants))
	for _, i := range rand.Perm(len(entrants)) {
		l, err := b.prepare(w)
		if arrange := entrants[i].arrange; err == nil && arrange != nil {
			err = arrange(b, l)
		}
		if err == nil {
			jobs[i], err = b.start(l)
		}
		if err != nil {
			return err
		}
		defer jobs[i].close()
	}
	for _, j := range jobs {
		if err := j.awaitReady(); err != nil {
			return err
		}
	}
	bare, jobs, entrants := jobs[0], jobs[1:], entrants[1:]
	for _, i := range rand.Perm(len(entrants)) {
		c := entrants[i]
		pair, err := b.bout(bare, jobs[i], c)
		if err != nil {
			return err
		}
		results[c.name] = append(results[c.name], pair)
	}
	return bare.finish()
}

// bout measures a contender's job against bare, and ends it.
func (b *bench) bout(bare, j *job, c contender) (pair stats.Pair, err error) {
	var profiler *process
	if c.attach != nil {
		if profiler, err = c.attach(b, j); err != nil {
			return nil, err
		}
	}
	length := b.scaled(j.bout)
	if c.rival {
		length /= 2
	}
	if _, err = alternate(bare, j, warmUp, 3); err == nil {
		pair, err = alternate(bare, j, length, leastTurns)
	}
	if profiler != nil {
		err = errors.Join(err, c.detach(profiler))
	}
	if err != nil {
		return nil, err
	}
	if !c.isGpuprof {
		return pair, j.finish()
	}
	if _, err = b.finishProfiled(j, j.launches()); err != nil {
		return nil, err
	}
	cost, err := statedCost(j.launch)
	b.stated[c.name] = append(b.stated[c.name], cost.Seconds())
	return pair, err
}

// alternate gives two jobs the same turns. A coin says who goes first in each,
// so that neither falls in step with anything periodic.
func alternate(bare, other *job, length time.Duration, least int) (pair stats.Pair, err error) {
	jobs := [2]*job{bare, other}
	for start := time.Now(); time.Since(start) < length || len(pair) < least; {
		var took [2]timing
		for _, i := range rand.Perm(2) {
			if took[i], err = jobs[i].take(bare.turn); err != nil {
				return nil, err
			}
		}
		pair = append(pair, stats.Turn{Bare: took[0].elapsed.Seconds(), Contender: took[1].elapsed.Seconds()})
	}
	return pair, nil
}
