package sampler

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// Of a deeper stack, the middle is left out.
	outerFrames, innerFrames = 64, 64
	compilerFrames           = 4
	maxStacks                = 2048
)

func isHooks(f trace.Frame) bool { return strings.Contains(f.File, "/_gpuprof/") }

func isImporter(f trace.Frame) bool { return strings.HasPrefix(f.File, "<frozen importlib.") }

// trim gives a copy without what only makes stacks differ. It is empty for a capture's own work.
func trim(whole trace.Frames) trace.Frames {
	frames := trace.Frames{}
	for _, f := range whole {
		switch {
		case strings.HasSuffix(f.File, "/_gpuprof/profiler.py"):
			return trace.Frames{}
		// A forked child still has the frames in which its parent started it.
		case f.Function == "_bootstrap" && f.In("python/multiprocessing/process.py"):
			frames = append(frames[:0], f)
		case isHooks(f), isImporter(f) && len(frames) > 0 && isImporter(frames[len(frames)-1]):
		default:
			frames = append(frames, f)
		}
	}
	if at := frames.Compiler(); at >= 0 {
		frames = frames[:min(at+compilerFrames, len(frames))]
	}
	if len(frames) > outerFrames+innerFrames {
		gap := trace.Frame{Function: "(more frames)", File: "<left out>"}
		frames = slices.Replace(frames, outerFrames, len(frames)-innerFrames+1, gap)
	}
	return frames
}

// stackList numbers stacks, so that each is trimmed and sent once. Its zero value is empty.
type stackList struct {
	// numbers is by the hash of a stack, both before and after it was trimmed.
	numbers map[uint64]int
	count   int
}

var seed = maphash.MakeSeed()

func hashOf(frames trace.Frames) uint64 {
	var hash maphash.Hash
	hash.SetSeed(seed)
	for _, f := range frames {
		maphash.WriteComparable(&hash, f)
	}
	return hash.Sum64()
}

// number also gives the trimmed stack, if that is new to the list.
func (l *stackList) number(frames trace.Frames) (number int, added trace.Frames) {
	hash := hashOf(frames)
	number, isKnown := l.numbers[hash]
	if isKnown {
		return number, nil
	}
	if l.numbers == nil {
		l.numbers = map[uint64]int{}
	}
	trimmed := trim(frames)
	number, isKnown = l.numbers[hashOf(trimmed)]
	if !isKnown {
		number, added = l.count, trimmed
		l.numbers[hashOf(trimmed)] = number
		l.count++
	}
	l.numbers[hash] = number
	return number, added
}

func (l *stackList) restartIfFull() bool {
	isFull := len(l.numbers) >= maxStacks
	if isFull {
		*l = stackList{}
	}
	return isFull
}
