// Package findings says what limits a run, and what to do about it. docs/findings.md and docs/ranks.md give the rules.
//
// A part of each step comes from the ledger, through one row of causes. Trends and failures are no share of a step,
// and stand beside it.
package findings

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/ledger"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// failures come first, in this order, since they cast doubt on the rest.
var failures = []func(*evidence) []model.Finding{outOfMemory, processesDied, hang, missingRanks, truncatedRanks}

// besideTheLedger each give a finding that is no part of a step, or nil.
var besideTheLedger = []func(*evidence) *model.Finding{idleGPU, strayContext, evalStalls, memoryGrowth}

// evidence is a report with its ledger.
type evidence struct {
	*model.Report
	ledger *ledger.Ledger
}

// Add gives a report its ledger, its findings with the costliest first, its prediction and its one-line answer.
// A job that had several attempts has their findings.
func Add(r *model.Report, attempts []*model.Report) {
	e := &evidence{r, ledger.Of(r)}
	r.Ledger = e.ledger.Entries
	if r.Findings = ofAttempts(attempts); attempts == nil {
		r.Findings = e.findings()
	}
	slices.SortStableFunc(r.Findings, func(a, b model.Finding) int { return cmp.Compare(weight(b), weight(a)) })
	for _, f := range r.Findings {
		r.Prediction = cmp.Or(r.Prediction, f.Prediction)
	}
	e.conclude()
}

func (e *evidence) findings() (all []model.Finding) {
	for _, find := range failures {
		all = append(all, find(e)...)
	}
	all = slices.DeleteFunc(all, func(f model.Finding) bool { return e.RanOutOfMemory() && isOfUnevenRanks(f) })
	all = append(all, e.withTrend(e.ofLosses())...)
	for _, find := range besideTheLedger {
		if found := find(e); found != nil {
			all = append(all, *found)
		}
	}
	for _, doubt := range e.ledger.Doubts {
		if !slices.Contains(e.Unmeasured, doubt) {
			e.Unmeasured = append(e.Unmeasured, doubt)
		}
	}
	return all
}

// isOfUnevenRanks is true of what any job has that was cut off.
func isOfUnevenRanks(f model.Finding) bool {
	return f.ID == "missing_ranks" || f.ID == "truncated_rank"
}

// ofAttempts takes each finding from the latest attempt that has it.
func ofAttempts(attempts []*model.Report) (all []model.Finding) {
	for i, attempt := range slices.Backward(attempts) {
		later := slices.Clone(all)
		for _, f := range attempt.Findings {
			isMoot := i < len(attempts)-1 && isOfUnevenRanks(f)
			if isMoot || slices.ContainsFunc(later, func(other model.Finding) bool { return other.ID == f.ID }) {
				continue
			}
			f.Attempt, f.Summary = new(i+1), fmt.Sprintf("Attempt %d: %s", i+1, f.Summary)
			all = append(all, f)
		}
	}
	return all
}

// weight puts failures first, then what would gain most, and last what has no measured cost.
func weight(f model.Finding) int64 {
	switch f.ID {
	case "out_of_memory", "process_died", "hang", "missing_ranks", "truncated_rank":
		return math.MaxInt64
	}
	return ptr.Deref(f.CostNS, -1)
}

// advise gives the first advice that suits the job, and a reason that it has.
func (e *evidence) advise(reason ledger.Reason, choices ...advice) string {
	return choices[slices.IndexFunc(choices, func(a advice) bool {
		return (a.reason == "" || a.reason == reason) && e.ledger.Job.Has(a.needs)
	})].text
}

func duration(ns float64) string { return units.Duration(int64(ns)) }

func percent(share float64) string { return units.Percent(100 * share) }
