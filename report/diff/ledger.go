package diff

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/findings"
	"github.com/gpuprof/gpuprof/report/internal/model"
)

// The text lists the causes that have leastCauseShare of a step in either run.
const leastCauseShare = 0.01

// ledgerRows has each cause's time in a mean step, by how much it changed. It is empty unless both runs have a ledger
// of the steps that are compared.
func ledgerRows(base, run *model.Report) []row {
	rows := []row{}
	if len(base.Ledger) == 0 || len(run.Ledger) == 0 || base.Steps.IsOnDevice() != run.Steps.IsOnDevice() {
		return rows
	}
	for _, e := range slices.Concat(base.Ledger, run.Ledger) {
		if !slices.ContainsFunc(rows, func(r row) bool { return r.Name == e.Cause }) {
			rows = append(rows, newRow(e.Cause, compare.Nanoseconds, new(base.TimeOf(e.Cause)), new(run.TimeOf(e.Cause)))...)
		}
	}
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(math.Abs(b.grew()), math.Abs(a.grew())) })
	return rows
}

// explainCause names the cause that moved most with the step.
func (c *comparison) explainCause(base, run *model.Report, grew float64) {
	cause := largest(c.Ledger, grew)
	if cause == nil || cause.Name == model.Unexplained {
		return
	}
	slower := run
	if grew < 0 {
		slower = base
	}
	entry := slower.Ledger[slices.IndexFunc(slower.Ledger, func(e model.Entry) bool { return e.Cause == cause.Name })]
	c.Explanation.Cause = &cause.Name
	c.Summary += fmt.Sprintf(" The cause is %s (%s)", findings.CauseName(cause.Name), signed(cause.grew()))
	// Most ranks only wait for a slow one, and so hide its phase in the means.
	if entry.Rank != nil && entry.Phase != nil {
		c.Explanation.Phase = entry.Phase
		c.Summary += fmt.Sprintf(": the others wait for rank %d's %s", *entry.Rank, *entry.Phase)
	}
	c.Summary += "."
}

// shownCauses gives the rows that a reader sees, under the names that the report has.
func (c *comparison) shownCauses() (shown []row) {
	stepNS := lo.SumBy(c.Ledger, func(r row) float64 { return *r.Run })
	for _, r := range c.Ledger {
		if r.Name = findings.CauseName(r.Name); max(*r.Base, *r.Run) >= leastCauseShare*stepNS {
			shown = append(shown, r)
		}
	}
	return shown
}
