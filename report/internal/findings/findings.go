// Package findings says what limits a run, from its figures. docs/findings.md and docs/ranks.md give the rules.
package findings

import (
	"cmp"
	"math"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/figures"
)

const leastSteps = figures.LeastStepsForFindings

// rules each give a finding, or nil.
var rules = []func(*evidence) *figures.Finding{
	inputBound, hostBound, commBound, lowWork, throttled, idleGPU, checkpointStalls, evalStalls, drift, memoryGrowth,
}

// Add puts findings in a report, the costliest first.
func Add(r *figures.Report) {
	r.Findings = []figures.Finding{}
	if r.Hang != nil {
		r.Findings = append(r.Findings, hang(r.Hang))
	}
	addRanks(r)
	e := gather(r)
	for _, rule := range rules {
		if found := rule(e); found != nil {
			r.Findings = append(r.Findings, *found)
		}
	}
	slices.SortStableFunc(r.Findings, func(a, b figures.Finding) int { return cmp.Compare(weight(b), weight(a)) })
}

// weight puts first what casts doubt on the rest, and last what has no measured cost.
func weight(f figures.Finding) int64 {
	if f.ID == "hang" || f.ID == "missing_ranks" || f.ID == "truncated_rank" {
		return math.MaxInt64
	}
	return *cmp.Or(f.CostNS, new(int64(-1)))
}
