package tally

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// Beyond maxRows in a stretch, a process's rarer stacks lose their frames below the library's
	// call. Beyond twice that, they lose all.
	maxRows = 100
	// Up to openingSteps, a row has at most as many steps as came before it, so that warm-up can be left out.
	openingSteps = 64
)

// stretch is the samples that have been counted since the last rows.
type stretch struct {
	oldest int64
	// counts are in the order of their first samples.
	counts []*count
	byKey  map[key]*count
}

type key struct {
	pid, trainer int32
	frames       *trace.Frames
	kind, phase  string
	// steps is the same for those that may share a row.
	steps                            int64
	isWorker, isSlow, holdsGIL, inGC bool
	isRunning, isBlocked             bool
}

type count struct {
	key
	rank                         *int32
	samples, ns, start, end      int64
	firstStep, lastStep, inSteps int64
}

// add takes a nil step for a sample in none.
func (s *stretch) add(trainer int32, sample *Sample, in *step, phase string) {
	next := count{
		key: key{
			pid: sample.PID, trainer: trainer, frames: sample.Frames, phase: phase,
			isWorker: sample.IsWorker, holdsGIL: sample.HoldsGIL, inGC: sample.InGC,
		},
		rank: sample.Rank, samples: 1, ns: sample.NS, start: sample.Time, end: sample.Time,
	}
	if sample.Running != nil {
		next.isRunning, next.isBlocked = *sample.Running, !*sample.Running
	}
	if in != nil {
		next.kind, next.isSlow = in.Kind, in.isSlow
		next.firstStep, next.lastStep, next.inSteps = in.Step, in.Step, 1
		next.steps = sharedBy(in.Step)
		// What made one step slow is worth knowing for that step.
		if in.isSlow || sample.InGC {
			next.steps = -1 - in.Step
		}
	}
	if len(s.counts) == 0 || sample.Time < s.oldest {
		s.oldest = sample.Time
	}
	s.merge(next)
}

func sharedBy(step int64) int64 { return int64(bits.Len64(uint64(min(step, openingSteps)))) }

func (s *stretch) merge(next count) {
	c := s.byKey[next.key]
	if c == nil {
		if s.byKey == nil {
			s.byKey = map[key]*count{}
		}
		s.byKey[next.key], s.counts = &next, append(s.counts, &next)
		return
	}
	// Where the two overlap, their steps may be the same ones.
	if next.firstStep > c.lastStep || next.lastStep < c.firstStep {
		c.inSteps += next.inSteps
	} else {
		c.inSteps = max(c.inSteps, next.inSteps)
	}
	c.samples, c.ns = c.samples+next.samples, c.ns+next.ns
	c.start, c.end = min(c.start, next.start), max(c.end, next.end)
	c.firstStep, c.lastStep = min(c.firstStep, next.firstStep), max(c.lastStep, next.lastStep)
}

// shorten leaves each process's commonest counts as they are, and merges the rest by what cut leaves of their stacks.
func (s *stretch) shorten(kept int, cut func(trace.Frames) trace.Frames) {
	counts, rows, alike := s.counts, map[int32]int{}, map[string]*trace.Frames{}
	s.counts, s.byKey = nil, nil
	slices.SortStableFunc(counts, func(a, b *count) int { return cmp.Compare(b.samples, a.samples) })
	for _, c := range counts {
		rows[c.pid]++
		if rows[c.pid] > kept {
			frames := cut(*c.frames)
			name := fmt.Sprint(frames)
			alike[name] = cmp.Or(alike[name], &frames)
			c.frames, c.steps = alike[name], sharedBy(c.firstStep)
		}
		s.merge(*c)
	}
}

func (s *stretch) rows(origin trace.Origin, epoch time.Time) []trace.Stack {
	if len(s.counts) > maxRows {
		s.shorten(maxRows, trace.Frames.Shorten)
		s.shorten(2*maxRows, func(trace.Frames) trace.Frames { return nil })
	}
	slices.SortStableFunc(s.counts, func(a, b *count) int { return cmp.Compare(a.start, b.start) })
	wallTime := func(ns int64) time.Time { return epoch.Add(time.Duration(ns)).Truncate(time.Microsecond).UTC() }
	rows := make([]trace.Stack, len(s.counts))
	for i, c := range s.counts {
		row := trace.Stack{
			Process: trace.Process{Origin: origin, PID: c.pid, Rank: c.rank}, Start: wallTime(c.start), LastTime: wallTime(c.end),
			Role:       lo.Ternary(c.isWorker, trace.WorkerThread, trace.MainThread),
			TrainerPID: c.trainer, Steps: c.inSteps, Phase: c.phase, Slow: c.isSlow,
			HoldsGIL: c.holdsGIL, InGC: c.inGC, Count: c.samples, SampledNS: c.ns,
		}
		if c.kind != "" {
			row.StepKind, row.Step, row.LastStep = &c.kind, &c.firstStep, &c.lastStep
		}
		if c.isRunning || c.isBlocked {
			row.Running = &c.isRunning
		}
		depth := len(*c.frames)
		row.Functions, row.Files, row.Lines = make([]string, depth), make([]string, depth), make([]int64, depth)
		for n, f := range *c.frames {
			row.Functions[n], row.Files[n], row.Lines[n] = f.Function, f.File, int64(f.Line)
		}
		rows[i] = row
	}
	return rows
}
