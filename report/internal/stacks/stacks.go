// Package stacks summarises the stacks table, over all ranks together.
package stacks

import (
	"encoding/binary"
	"math/bits"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Beyond maxSums, a new stack is kept only down to the library's call. Beyond twice that, only its phase is.
// Start-up and the steps each have so many, so that neither crowds the other out.
const maxSums = 4096

// Summary accumulates stacks. Its zero value is empty.
type Summary struct {
	Frames []trace.Frame
	// Stacks has indices into Frames.
	Stacks    [][]int32
	Sums      []sum
	Processes []*process

	frameAt   map[trace.Frame]int32        `cbor:"-"`
	stackAt   map[string]int32             `cbor:"-"`
	sumAt     map[key]int                  `cbor:"-"`
	processAt map[trace.ProcessID]*process `cbor:"-"`
	// described has one for each of Stacks.
	described []*model.Stack `cbor:"-"`
	// sums counts those outside steps, and those in them.
	sums [2]int `cbor:"-"`
}

type key struct {
	_           struct{} `cbor:",toarray"`
	Stack       int32
	Kind, Phase string
	// From is the first of the steps that it may be in.
	From                           int64
	IsWorker, Slow, HoldsGIL, InGC bool
	IsRunning, IsBlocked           bool
}

type sum struct {
	_                                     struct{} `cbor:",toarray"`
	Key                                   key
	Count, NS, Steps, FirstStep, LastStep int64
}

// Add takes a batch.
func (s *Summary) Add(rows trace.Rows) {
	for i := range rows.Stacks {
		row := &rows.Stacks[i]
		next := sum{
			Key: key{
				Phase: row.Phase, IsWorker: row.Role == trace.WorkerThread, Slow: row.Slow, HoldsGIL: row.HoldsGIL, InGC: row.InGC,
			},
			Count: max(row.Count, 0), NS: max(row.SampledNS, 0), Steps: row.Steps,
		}
		if row.Running != nil {
			next.Key.IsRunning, next.Key.IsBlocked = *row.Running, !*row.Running
		}
		if row.StepKind != nil && row.Step != nil && row.LastStep != nil {
			next.Key.Kind, next.FirstStep, next.LastStep = *row.StepKind, *row.Step, *row.LastStep
		}
		if next.Key.Kind == trace.Train && next.FirstStep > 0 {
			next.Key.From = 1 << (bits.Len64(uint64(min(next.FirstStep, model.OpeningSteps))) - 1)
		}
		stack := s.add(next, row.Frames())
		if next.Key.From > 0 {
			s.process(trace.ProcessID{Host: row.Host, PID: row.TrainerPID}).add(&next, stack)
		}
	}
}

// Merge takes over the stacks of another recorder.
func (s *Summary) Merge(other *Summary) {
	for _, next := range other.Sums {
		s.add(next, other.framesOf(next.Key.Stack))
	}
	for _, p := range other.Processes {
		s.process(p.ID).merge(p)
	}
}

func (s *Summary) framesOf(stack int32) trace.Frames {
	return lo.Map(s.Stacks[stack], func(at int32, _ int) trace.Frame { return s.Frames[at] })
}

// add gives the stack as it was kept.
func (s *Summary) add(next sum, frames trace.Frames) *model.Stack {
	if s.sumAt == nil {
		s.frameAt, s.stackAt, s.sumAt = map[trace.Frame]int32{}, map[string]int32{}, map[key]int{}
	}
	count := &s.sums[min(len(next.Key.Kind), 1)]
	at, isKnown := s.find(next.Key, frames)
	if !isKnown && *count >= maxSums {
		frames = frames.Shorten()
		at, isKnown = s.find(next.Key, frames)
	}
	if !isKnown && *count >= 2*maxSums {
		frames = nil
		at, isKnown = s.find(next.Key, frames)
	}
	switch {
	case isKnown:
		s.Sums[at].add(next)
	// Only a file with phases of its own making can have so many.
	case *count >= 3*maxSums:
		return &model.Stack{}
	default:
		next.Key.Stack, at = s.keep(frames), len(s.Sums)
		s.sumAt[next.Key], s.Sums = at, append(s.Sums, next)
		*count++
	}
	return s.described[s.Sums[at].Key.Stack]
}

func (s *sum) add(next sum) {
	// Where the two overlap, they may be the same steps on other ranks.
	if next.FirstStep > s.LastStep || next.LastStep < s.FirstStep {
		s.Steps += next.Steps
	} else {
		s.Steps = max(s.Steps, next.Steps)
	}
	s.Count, s.NS = s.Count+next.Count, s.NS+next.NS
	s.FirstStep, s.LastStep = min(s.FirstStep, next.FirstStep), max(s.LastStep, next.LastStep)
}

func (s *Summary) find(k key, frames trace.Frames) (at int, isKnown bool) {
	name := make([]byte, 0, 256)
	for _, f := range frames {
		frame, isKnown := s.frameAt[f]
		if !isKnown {
			return 0, false
		}
		name = binary.AppendUvarint(name, uint64(frame))
	}
	if k.Stack, isKnown = s.stackAt[string(name)]; isKnown {
		at, isKnown = s.sumAt[k]
	}
	return at, isKnown
}

func (s *Summary) keep(frames trace.Frames) int32 {
	var name []byte
	indices := make([]int32, len(frames))
	for i, f := range frames {
		at, isKnown := s.frameAt[f]
		if !isKnown {
			at = int32(len(s.Frames))
			s.frameAt[f], s.Frames = at, append(s.Frames, f)
		}
		indices[i], name = at, binary.AppendUvarint(name, uint64(at))
	}
	at, isKnown := s.stackAt[string(name)]
	if !isKnown {
		at = int32(len(s.Stacks))
		s.stackAt[string(name)], s.Stacks = at, append(s.Stacks, indices)
		s.described = append(s.described, profile.NewStack(s.framesOf(at)))
	}
	return at
}
