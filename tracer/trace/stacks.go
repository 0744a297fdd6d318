package trace

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
)

// Values of Stack.Role and StackGroup.Role.
const (
	// MainThread is the thread of a process that trains or, until one does, its first.
	MainThread = "main"
	// WorkerThread is that of a DataLoader's worker.
	WorkerThread = "worker"
	// OtherThread is any other that runs the user's code. Only a StackGroup has it.
	OtherThread = "thread"
)

// Values of Stack.Phase for samples in no step.
const (
	StartupPhase = "startup"
	OutsidePhase = "outside"
)

// Stack is a row of the stacks table: the samples of one process that had the same stack,
// phase and state, in a stretch of time.
type Stack struct {
	Process
	// Start and LastTime are the first and last samples' times.
	Start    time.Time `parquet:"start,timestamp(microsecond)"`
	LastTime time.Time `parquet:"last_time,timestamp(microsecond)"`
	// Role is "main" for the training thread, or "worker".
	Role string `parquet:"role,dict"`
	// TrainerPID is the process whose steps these are: itself, or a worker's rank.
	TrainerPID int32 `parquet:"trainer_pid,dict"`
	// These are the kind of step, the first and last step in which it was seen, and how many steps had it.
	StepKind *string `parquet:"step_kind,dict"`
	Step     *int64  `parquet:"step"`
	LastStep *int64  `parquet:"last_step"`
	Steps    int64   `parquet:"steps"`
	// Phase is the phase, which for a worker is "data". Outside steps it is "startup" or "outside".
	Phase string `parquet:"phase,dict"`
	// Slow is whether the step took 20% and 2 ms longer than the median of the 15 before it.
	Slow bool `parquet:"slow"`
	// These are whether the thread was on a CPU or queued for one, held the GIL, and was in a process that was
	// collecting garbage.
	Running  *bool `parquet:"running"`
	HoldsGIL bool  `parquet:"holds_gil"`
	InGC     bool  `parquet:"in_gc"`
	// Count and SampledNS are the samples and the time that they stand for. Add up the time, since the rate varies.
	Count     int64 `parquet:"count"`
	SampledNS int64 `parquet:"sampled_ns"`
	// These are the frames, from the outermost. A child's frames start where multiprocessing started it, and a
	// compiler's are cut short.
	Functions []string `parquet:"functions,list" parquet-element:",dict"`
	Files     []string `parquet:"files,list" parquet-element:",dict"`
	Lines     []int64  `parquet:"lines,list" parquet-element:",dict"`
}

// Frames joins the row's three lists.
func (s *Stack) Frames() Frames {
	frames := make(Frames, min(len(s.Functions), len(s.Files), len(s.Lines)))
	for i := range frames {
		frames[i] = Frame{s.Functions[i], s.Files[i], int(s.Lines[i])}
	}
	return frames
}

// StackDump is where a recorder's processes were at one moment.
type StackDump struct {
	// Request is the id of the `gpuprof stacks` request that it answers, or empty.
	Request string `json:"request"`
	// Groups lists the threads, grouped by stack.
	Groups []StackGroup `json:"groups"`
}

// StackGroup is threads that have the same stack, or whose stacks could not be read for the same Problem.
type StackGroup struct {
	// Role is "main", "worker", or "thread" for any other.
	Role string `json:"role"`
	// Members lists the threads that have this stack.
	Members []StackMember `json:"members"`
	// Frames is the stack, from the outermost call.
	Frames Frames `json:"frames"`
	// Problem is why the stack could not be read.
	Problem *string `json:"problem"`
}

// StackMember is the process of one of those threads.
type StackMember struct {
	// These are the thread's process, and whether the thread was running.
	Host    string `json:"host"`
	PID     int32  `json:"pid"`
	Rank    *int32 `json:"rank"`
	Running *bool  `json:"running"`
}

// MergeStacks joins the groups that are alike. Main threads come first, and the largest groups first among those.
func MergeStacks(groups []StackGroup) []StackGroup {
	merged, places := []StackGroup{}, map[string]int{}
	for _, g := range groups {
		key := fmt.Sprint(g.Role, g.Frames, *cmp.Or(g.Problem, new("")))
		if at, known := places[key]; known {
			merged[at].Members = append(merged[at].Members, g.Members...)
		} else if len(g.Members) > 0 {
			g.Members, g.Frames = slices.Clone(g.Members), append(Frames{}, g.Frames...)
			places[key], merged = len(merged), append(merged, g)
		}
	}
	byRank := func(a, b StackMember) int {
		last := new(int32(1 << 30))
		return cmp.Or(cmp.Compare(*cmp.Or(a.Rank, last), *cmp.Or(b.Rank, last)), cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID))
	}
	for _, g := range merged {
		slices.SortFunc(g.Members, byRank)
	}
	roles := []string{MainThread, WorkerThread, OtherThread}
	slices.SortStableFunc(merged, func(a, b StackGroup) int {
		return cmp.Or(slices.Index(roles, a.Role)-slices.Index(roles, b.Role), len(b.Members)-len(a.Members), byRank(a.Members[0], b.Members[0]))
	})
	return merged
}

// Summary says who is where, as in "ranks 0–6 are in `train` at train.py:12".
func (g StackGroup) Summary() string {
	who, is := g.who(), lo.Ternary(len(g.Members) > 1, "are", "is")
	own := g.Frames.Own()
	switch {
	case g.Problem != nil:
		return fmt.Sprintf("%s could not be read: %s", who, *g.Problem)
	case own < 0:
		return fmt.Sprintf("%s %s in no Python code", who, is)
	case lo.EveryBy(g.Members, func(m StackMember) bool { return lo.FromPtr(m.Running) }):
		is += " running"
	}
	summary := fmt.Sprintf("%s %s in %v", who, is, g.Frames[own])
	if call := g.Frames.Call(own); call >= 0 {
		summary += fmt.Sprintf(", calling `%s`", g.Frames[call].Function)
	}
	return summary
}

func (g StackGroup) who() string {
	who := numbered("pid", lo.Map(g.Members, func(m StackMember, _ int) int32 { return m.PID }))
	hasRanks := lo.EveryBy(g.Members, func(m StackMember) bool { return m.Rank != nil })
	if hasRanks {
		who = numbered("rank", lo.Map(g.Members, func(m StackMember, _ int) int32 { return *m.Rank }))
	}
	switch n := len(g.Members); {
	case g.Role == WorkerThread && !hasRanks:
		return counted(n, "loader worker") + " (" + who + ")"
	case g.Role == WorkerThread:
		return counted(n, "loader worker") + " of " + who
	case g.Role == OtherThread:
		return counted(n, "other thread") + " of " + who
	}
	return who
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// numbered gives such as "ranks 0–6, 9".
func numbered(noun string, numbers []int32) string {
	const maxRuns = 8
	numbers = slices.Compact(slices.Sorted(slices.Values(numbers)))
	if len(numbers) != 1 {
		noun += "s"
	}
	var runs []string
	for len(numbers) > 0 && len(runs) < maxRuns {
		n := 1
		for n < len(numbers) && numbers[n] == numbers[n-1]+1 {
			n++
		}
		run := fmt.Sprint(numbers[0])
		if n > 1 {
			run += fmt.Sprint("–", numbers[n-1])
		}
		runs, numbers = append(runs, run), numbers[n:]
	}
	if len(numbers) > 0 {
		return fmt.Sprintf("%s %s and %d more", noun, strings.Join(runs, ", "), len(numbers))
	}
	return noun + " " + strings.Join(runs, ", ")
}

// Outline gives the frames that matter most, innermost first: the very innermost, the library's call, and the user's own.
func (g StackGroup) Outline() (outline Frames) {
	const maxFrames = 8
	own := g.Frames.Own()
	call := g.Frames.Call(own)
	for i, f := range slices.Backward(g.Frames) {
		if i == len(g.Frames)-1 || i == call || i == own || i < own && f.Library() == "" {
			outline = append(outline, f)
		}
	}
	return outline[:min(len(outline), maxFrames)]
}
