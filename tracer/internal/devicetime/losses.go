package devicetime

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// A trace does not say that CUPTI's buffer filled, or that CUPTI failed. This file tells from what is left.

const (
	// A step is still whole if one launch in so many has no kernel, as when it fails or its clock is a little off.
	launchesPerStray = 500
	// Likewise if one part in so many of its GPU time has no launch.
	timePerStray = 100
	// Fewer operators than these do not show that calls are missing, at the end of a trace and within it.
	leastSilentAtEnd, leastSilentWithin = 3, 8
	// So many do, even with no other step to compare with.
	manySilent = 64
)

// Loss is why the GPU's time in some of a trace's steps is left out.
type Loss int

const (
	NoLoss Loss = iota
	// LostKernels is for launches whose kernels are missing, and LostGraphs for those of CUDA graphs.
	LostKernels
	LostGraphs
	// LostLaunches is for kernels whose launches are missing.
	LostLaunches
	// LostBoth is for a time in which the host ran its usual operators, and the trace has nothing of CUDA.
	LostBoth
	// LostAll is for a trace with nothing of CUDA at all.
	LostAll
)

// stepRecord is what a trace has and lacks of one step.
type stepRecord struct {
	launches, noKernel, emptyGraphs int64
	busyNS, unlaunchedNS            int64
	isSilent                        bool
}

func (s stepRecord) loss() Loss {
	switch {
	case s.isSilent:
		return LostBoth
	case s.noKernel*launchesPerStray > s.launches:
		return LostKernels
	case s.emptyGraphs > 0:
		return LostGraphs
	case s.unlaunchedNS*timePerStray > s.busyNS+s.unlaunchedNS:
		return LostLaunches
	}
	return NoLoss
}

// lacksCalls says that what the host did in the step is not all known either.
func (s stepRecord) lacksCalls() bool { return s.isSilent || s.loss() == LostLaunches }

// calls are those of all threads, in time order.
type calls []*kineto.Call

// auditSteps compares a trace's operators, calls and activities. It needs the activities sorted by correlation.
func (a *Analysis) auditSteps() {
	a.records = make([]stepRecord, a.Steps)
	var all calls
	for _, t := range a.threads {
		all = slices.AppendSeq(all, t.Calls.All)
	}
	if len(all) > 0 {
		slices.SortFunc(all, func(a, b *kineto.Call) int { return cmp.Compare(a.Start, b.Start) })
		a.matchLaunches(all)
		a.findSilences(all)
		a.matchActivities(all)
	}
}

// stepAt gives a record that counts for nothing, if the time is in no training step.
func (a *Analysis) stepAt(time int64) *stepRecord {
	step := a.phases[a.phases.find(time)].step
	if time < a.Within.Start || time >= a.Within.End || step < 0 || step >= int64(len(a.records)) {
		return &stepRecord{}
	}
	return &a.records[step]
}

// matchLaunches leaves out copies and memsets, since one of no bytes has no activity.
func (a *Analysis) matchLaunches(all calls) {
	var capturing int
	for _, call := range all {
		name, kind := a.trace.Names[call.Name], a.meanings[call.Name].callKind
		switch {
		// What is launched into a CUDA graph does not run until the graph does.
		case strings.Contains(name, "BeginCapture"):
			capturing++
		case strings.Contains(name, "EndCapture"):
			capturing = max(capturing-1, 0)
		case capturing > 0:
		case kind == "graph_launch" || kind == "launch" && strings.Contains(name, "Kernel"):
			step := a.stepAt(call.Start)
			step.launches++
			switch {
			case a.firstLaunchedBy(call) != nil:
			case kind == "graph_launch":
				step.emptyGraphs++
			default:
				step.noKernel++
			}
		}
	}
}

// matchActivities puts one that has no launch in the step of the call before it, since correlations count calls.
// Those from before the first call were queued before the trace began. It reorders the calls.
func (a *Analysis) matchActivities(all calls) {
	all = slices.DeleteFunc(all, func(c *kineto.Call) bool { return c.Correlation == 0 })
	slices.SortFunc(all, func(a, b *kineto.Call) int { return cmp.Compare(a.Correlation, b.Correlation) })
	for activity := range a.trace.Activities.All {
		if activity.Launched {
			a.stepAt(activity.Launch.Start).busyNS += activity.Duration()
			continue
		}
		next := sort.Search(len(all), func(i int) bool { return all[i].Correlation > activity.Correlation })
		if next > 0 {
			a.stepAt(all[next-1].Start).unlaunchedNS += activity.Duration()
		}
	}
}

// gapOf gives the call before which an operator lies, or false if it made a call. After the last, that is len(all).
// It goes by time alone, since some traces number a thread's calls and its operators differently.
func (all calls) gapOf(op *kineto.Operator) (before int, isSilent bool) {
	before = sort.Search(len(all), func(i int) bool { return all[i].Start >= op.Start })
	return before, before == len(all) || all[before].Start > op.End
}

// skippedCalls counts the calls between one and the one before it that the trace does not have, such as queries.
// It is 0 for the gaps at either end.
func (all calls) skippedCalls(before int) int {
	if before == 0 || before == len(all) {
		return 0
	}
	return int(int64(all[before].Correlation) - int64(all[before-1].Correlation) - 1)
}

// mayHideCalls is true of the gaps in which launches could have gone unrecorded.
func (all calls) mayHideCalls(before int) bool {
	return before == 0 || before == len(all) || all.skippedCalls(before) >= leastSilentWithin
}

// silentOperators gives, for each such gap, the starts of the operators in it that call CUDA wherever else they run.
func (a *Analysis) silentOperators(all calls) map[int][]int64 {
	calledCUDA, stayedOnCPU := make([]bool, len(a.meanings)), make([]bool, len(a.meanings))
	suspects := map[int][]*kineto.Operator{}
	for _, t := range a.threads {
		for op := range t.Operators.All {
			switch before, isSilent := all.gapOf(op); {
			case !isSilent:
				calledCUDA[op.Name] = true
			case all.mayHideCalls(before) && a.phases[a.phases.find(op.Start)].phase != trace.IdleForData:
				suspects[before] = append(suspects[before], op)
			default:
				stayedOnCPU[op.Name] = true
			}
		}
	}
	starts := map[int][]int64{}
	for before, ops := range suspects {
		for _, op := range ops {
			if calledCUDA[op.Name] && !stayedOnCPU[op.Name] {
				starts[before] = append(starts[before], op.Start)
			}
		}
	}
	return starts
}

// findSilences marks the steps in which both calls and activities are missing, as they are once the buffer is full.
func (a *Analysis) findSilences(all calls) {
	mostLaunches := lo.MaxBy(a.records, func(a, b stepRecord) bool { return a.launches > b.launches }).launches
	for before, starts := range a.silentOperators(all) {
		isCertain := before == len(all) && len(starts) >= leastSilentAtEnd ||
			len(starts) >= manySilent && all.skippedCalls(before) >= len(starts)
		for _, start := range starts {
			// Fewer may have run on the CPU, unless the step is also short of launches.
			if step := a.stepAt(start); isCertain || len(starts) >= leastSilentWithin && step.launches < mostLaunches {
				step.isSilent = true
			}
		}
	}
	// A step that only replays a graph has no operators to go by.
	lastCall := all[len(all)-1].Start
	for i, stretch := range a.phases {
		if stretch.start > lastCall && (i == 0 || stretch.step != a.phases[i-1].step) && mostLaunches > 0 {
			a.stepAt(stretch.start).isSilent = true
		}
	}
}

// longestWhole gives the first and the end of the longest run of whole steps.
// The gaps between two runs would seem idle.
func longestWhole(steps []stepRecord) (first, end int64) {
	var from int64
	for i, step := range steps {
		if next := int64(i + 1); step.loss() != NoLoss {
			from = next
		} else if next-from > end-first {
			first, end = from, next
		}
	}
	return first, end
}
