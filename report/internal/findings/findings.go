// Package findings says what limits a run, from its figures. docs/findings.md and docs/ranks.md give the rules.
package findings

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

const leastSteps = model.LeastStepsForFindings

// rules each give a finding, or nil.
var rules = []func(*evidence) *model.Finding{
	inputBound, hostBound, commBound, lowWork, blockingCopies,
	exposedComm, pageableCopies, drainingSyncs, slowLaunches, exposedCopies, tinyKernels, untracedWork,
	throttled, idleGPU, checkpointStalls, evalStalls, shape, memoryGrowth,
	slowCode, gcPauses, recompiles, oneOffStalls, epochStalls, cpuStarved,
}

// Add puts findings in a report, the costliest first.
func Add(r *model.Report) {
	r.Findings = processesDied(r)
	if r.Hang != nil {
		r.Findings = append(r.Findings, hang(r))
	}
	addRanks(r)
	e := gather(r)
	for _, rule := range rules {
		if found := rule(e); found != nil {
			r.Findings = append(r.Findings, *found)
		}
	}
	slices.SortStableFunc(r.Findings, byWeight)
}

// OfAttempts gives the findings of a job that had several, each from the latest attempt that has it.
func OfAttempts(attempts []*model.Report) (all []model.Finding) {
	for i, attempt := range slices.Backward(attempts) {
		later := slices.Clone(all)
		for _, f := range attempt.Findings {
			// An attempt that was cut off leaves its ranks uneven.
			isMoot := i < len(attempts)-1 && (f.ID == "missing_ranks" || f.ID == "truncated_rank")
			if isMoot || slices.ContainsFunc(later, func(other model.Finding) bool { return other.ID == f.ID }) {
				continue
			}
			f.Attempt, f.Summary = new(i+1), fmt.Sprintf("Attempt %d: %s", i+1, f.Summary)
			all = append(all, f)
		}
	}
	slices.SortStableFunc(all, byWeight)
	return all
}

func byWeight(a, b model.Finding) int { return cmp.Compare(weight(b), weight(a)) }

// weight puts first what casts doubt on the rest, and last what has no measured cost.
func weight(f model.Finding) int64 {
	if slices.Contains([]string{"process_died", "hang", "missing_ranks", "truncated_rank"}, f.ID) {
		return math.MaxInt64
	}
	return ptr.Deref(f.CostNS, -1)
}
