package explore

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	maxLines = 8
	// A stretch is over once its process has begun openStretches more.
	openStretches = 64
)

// Stretch is the samples of one process, or of its loader's workers, in some steps. A recorder keeps
// those of a slow step apart, and pools the others.
type Stretch struct {
	Process int   `json:"process"`
	Workers bool  `json:"workers,omitempty"`
	Slow    bool  `json:"slow,omitempty"`
	First   int64 `json:"first"`
	Last    int64 `json:"last"`
	// Samples and NS include the lines that were too light to keep.
	Samples int64  `json:"samples"`
	NS      int64  `json:"ns"`
	Lines   []Line `json:"lines"`
}

// Line is the samples that have one outline and phase.
type Line struct {
	Outline int    `json:"outline"`
	Phase   string `json:"phase"`
	NS      int64  `json:"ns"`

	frames string
}

type thread struct {
	process   int
	isWorkers bool
}

// stacks gathers rows into the stretches that reach into some steps.
type stacks struct {
	data      *Data
	steps     []int64
	open      map[thread][]*Stretch
	outlineAt map[string]int
}

// takes is false for a row of the next stretch, which may begin in this one's last step.
func (s *Stretch) takes(first, last int64, isSlow bool) bool {
	if isSlow || s.Slow {
		return isSlow == s.Slow && first == s.First && last == s.Last
	}
	isNested := first >= s.First && last <= s.Last || first <= s.First && last >= s.Last
	return isNested || first < s.Last && last > s.First
}

func (all *stacks) add(row *trace.Stack) {
	if ptr.Deref(row.StepKind, "") != trace.Train || row.Step == nil || row.LastStep == nil {
		return
	}
	owner := thread{all.data.process(row.Host, row.TrainerPID), row.Role == trace.WorkerThread}
	s := all.stretchFor(owner, *row.Step, *row.LastStep, row.Slow)
	s.Samples, s.NS = s.Samples+row.Count, s.NS+row.SampledNS

	var frames []string
	if row.InGC {
		frames = append(frames, "(garbage collector)")
	}
	for _, frame := range (trace.StackGroup{Frames: row.Frames()}).Outline() {
		frames = append(frames, units.LineName(frame))
	}
	next := Line{Phase: row.Phase, frames: strings.Join(frames, "\x00")}
	at := slices.IndexFunc(s.Lines, func(l Line) bool { return l.Phase == next.Phase && l.frames == next.frames })
	if at < 0 {
		at, s.Lines = len(s.Lines), append(s.Lines, next)
	}
	s.Lines[at].NS += row.SampledNS
}

func (all *stacks) stretchFor(owner thread, first, last int64, isSlow bool) *Stretch {
	open := all.open[owner]
	for i, s := range slices.Backward(open) {
		if s.takes(first, last, isSlow) {
			s.First, s.Last = min(s.First, first), max(s.Last, last)
			// The one that is in use must outlast the slow steps that come between its rows.
			all.open[owner] = append(slices.Delete(open, i, i+1), s)
			return s
		}
	}
	if len(open) >= openStretches {
		all.close(open[0])
		open = open[1:]
	}
	s := &Stretch{Process: owner.process, Workers: owner.isWorkers, Slow: isSlow, First: first, Last: last}
	all.open[owner] = append(open, s)
	return s
}

func (all *stacks) close(s *Stretch) {
	if at, _ := slices.BinarySearch(all.steps, s.First); at == len(all.steps) || all.steps[at] > s.Last {
		return
	}
	slices.SortStableFunc(s.Lines, func(a, b Line) int { return cmp.Compare(b.NS, a.NS) })
	s.Lines = slices.Clone(s.Lines[:min(len(s.Lines), maxLines)])
	for i := range s.Lines {
		line := &s.Lines[i]
		at, isKnown := all.outlineAt[line.frames]
		if !isKnown {
			at = len(all.data.Outlines)
			all.outlineAt[line.frames] = at
			all.data.Outlines = append(all.data.Outlines, strings.Split(line.frames, "\x00"))
		}
		line.Outline, line.NS, line.frames = at, rounded(line.NS), ""
	}
	s.NS = rounded(s.NS)
	all.data.Stacks = append(all.data.Stacks, s)
}

func (all *stacks) finish() {
	// In order, so that a page comes out the same each time.
	for process := range all.data.Processes {
		for _, s := range slices.Concat(all.open[thread{process, false}], all.open[thread{process, true}]) {
			all.close(s)
		}
	}
}
