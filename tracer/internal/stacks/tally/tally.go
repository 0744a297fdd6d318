// Package tally gives each sampled stack its step and phase, and counts the like ones into rows of the stacks table.
// It is a pure function of its input. Times are on the monotonic clock.
package tally

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	second = int64(time.Second)
	// A step is kept for lateSamples after it has ended.
	lateSamples = 3 * second
	// A sample waits startupHold for its process to begin a step, and stepHold for that to end.
	startupHold, stepHold = 45 * second, 600 * second
	// A step is slow if it takes slowFactor times the median of the recentSteps before it, and slowMargin more.
	recentSteps, leastRecent = 15, 3
	slowFactor, slowMargin   = 1.2, int64(2 * time.Millisecond)
)

// Sample is one look at a thread, which stands for NS of its time.
type Sample struct {
	PID      int32
	Rank     *int32
	Thread   uint32
	Time, NS int64
	Frames   *trace.Frames
	// IsWorker says that it is of a loader's worker, which goes by its trainer's steps.
	IsWorker       bool
	Running        *bool
	HoldsGIL, InGC bool
}

// Tally is for one recorder.
type Tally struct {
	Origin trace.Origin
	Epoch  time.Time
	// Unstepped gives the phase for samples from before a process's first step, or "" to drop them.
	Unstepped func(pid int32, hasStepped bool) string

	trainers map[int32]*trainer
	stretch  stretch
}

// trainer is a process whose steps some samples wait for. It may never make one.
type trainer struct {
	waiting []Sample
	steps   []step
	// firstStart is that of its first step, and forgotten the end of the last that is no longer kept.
	firstStart, forgotten int64
	recent                []int64
	hasBegun, hasEnded    bool
}

type step struct {
	steps.Timeline
	isSlow bool
}

func (t *Tally) trainer(pid int32) *trainer {
	if t.trainers == nil {
		t.trainers = map[int32]*trainer{}
	}
	if t.trainers[pid] == nil {
		t.trainers[pid] = &trainer{}
	}
	return t.trainers[pid]
}

// Add takes a sample, with the process whose steps it goes by. It may come before its step, or soon after.
func (t *Tally) Add(trainer int32, s Sample) {
	owner := t.trainer(trainer)
	owner.waiting = append(owner.waiting, s)
}

// AddStep takes the next of a process.
func (t *Tally) AddStep(timeline steps.Timeline) {
	owner, next := t.trainer(timeline.PID), step{Timeline: timeline}
	owner.firstStart, owner.hasBegun = cmp.Or(owner.firstStart, timeline.Start), true
	if ns := cmp.Or(timeline.NS, timeline.End-timeline.Start); timeline.Kind == trace.Train {
		next.isSlow = owner.isSlow(ns)
		owner.recent = append(owner.recent[max(len(owner.recent)+1-recentSteps, 0):], ns)
	}
	owner.steps = append(owner.steps, next)
}

func (t *trainer) isSlow(ns int64) bool {
	exceeded := 0
	for _, earlier := range t.recent {
		if float64(ns-slowMargin) > slowFactor*float64(earlier) {
			exceeded++
		}
	}
	return len(t.recent) >= leastRecent && 2*exceeded > len(t.recent)
}

// Begin says that a process is in its first step, or a later one.
func (t *Tally) Begin(pid int32) { t.trainer(pid).hasBegun = true }

// End says that a process will have no more steps or samples.
func (t *Tally) End(pid int32) {
	if owner := t.trainers[pid]; owner != nil {
		owner.hasEnded = true
	}
}

// Take gives the rows of a stretch, once its oldest sample is as old as length. A length of 0 ends every process.
func (t *Tally) Take(now int64, length time.Duration) []trace.Stack {
	for pid, owner := range t.trainers {
		owner.hasEnded = owner.hasEnded || length == 0
		t.settle(pid, owner, now)
		if owner.hasEnded {
			delete(t.trainers, pid)
		}
	}
	if len(t.stretch.counts) == 0 || length > 0 && now-t.stretch.oldest < int64(length) {
		return nil
	}
	rows := t.stretch.rows(t.Origin, t.Epoch)
	t.stretch = stretch{}
	return rows
}

// settle counts the samples whose step is known, or is not worth waiting for.
func (t *Tally) settle(pid int32, owner *trainer, now int64) {
	known := owner.forgotten
	if n := len(owner.steps); n > 0 {
		known = owner.steps[n-1].End
	}
	hold := lo.Ternary(owner.hasBegun, stepHold, startupHold)
	// Half of the wait's samples go at once, so that they share rows.
	switch {
	case owner.hasEnded:
		known = now + 1
	case len(owner.waiting) > 0 && now-owner.waiting[0].Time > hold:
		known = max(known, now-hold/2)
	}
	settled := 0
	for ; settled < len(owner.waiting) && owner.waiting[settled].Time < known; settled++ {
		t.count(pid, owner, &owner.waiting[settled])
	}
	owner.waiting = slices.Delete(owner.waiting, 0, settled)

	old := sort.Search(len(owner.steps), func(i int) bool { return owner.steps[i].End > now-lateSamples })
	if old > 0 {
		owner.forgotten = owner.steps[old-1].End
		owner.steps = slices.Delete(owner.steps, 0, old)
	}
}

func (t *Tally) count(pid int32, owner *trainer, s *Sample) {
	at := sort.Search(len(owner.steps), func(i int) bool { return owner.steps[i].End > s.Time })
	switch {
	case owner.firstStart == 0 || s.Time < owner.firstStart:
		if phase := t.Unstepped(pid, owner.firstStart != 0); phase != "" {
			t.stretch.add(pid, s, nil, phase)
		}
	case s.Time < owner.forgotten:
	case at == len(owner.steps) || s.Time < owner.steps[at].Start:
		t.stretch.add(pid, s, nil, trace.OutsidePhase)
	case s.IsWorker:
		t.stretch.add(pid, s, &owner.steps[at], "data")
	// Otherwise it is from before the training thread was known.
	case s.Thread == owner.steps[at].Thread:
		t.stretch.add(pid, s, &owner.steps[at], owner.steps[at].PhaseAt(s.Time))
	}
}
