package findings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/ledger"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	// The table has up to maxLosses, each with leastRowShare of a step. The others share a row.
	maxLosses, leastRowShare = 4, 0.05
	// Under leastNamedShare, neither that row nor a phase of the useful work is worth its room.
	leastNamedShare = 0.01
	// No fix leaves so little of a step that it is over mostSpeedup times as fast.
	mostSpeedup = 20
)

// Row is some of the ledger's entries, for a reader.
type Row struct {
	// Cause is "" in the row that has the small entries.
	Cause, Name, Where string
	NS                 int64
	IsBound            bool
}

// CauseName is what a table calls one of the ledger's causes.
func CauseName(id string) string {
	others := map[string]string{model.Compute: "useful work", model.Unexplained: "not explained"}
	return cmp.Or(causes[id].name, others[id], id)
}

// Table gives a report's ledger in a few rows that add up to the step, or none if there are too few steps to judge.
func Table(r *model.Report) (rows []Row) {
	if r.Steps.Duration == nil || r.Steps.Steady < model.LeastStepsForFindings && !r.Job.Imported {
		return nil
	}
	leastNS := int64(leastRowShare * float64(r.Steps.Duration.MeanNS))
	namedNS := int64(leastNamedShare * float64(r.Steps.Duration.MeanNS))
	useful, unexplained := Row{Cause: model.Compute}, Row{Cause: model.Unexplained}
	rest := Row{Name: "smaller parts"}
	for _, e := range r.Ledger {
		switch {
		case e.Cause == model.Compute:
			useful.add(e, namedNS)
		case e.Cause == model.Unexplained:
			unexplained.add(e, namedNS)
		case e.StepNS < leastNS || len(rows) == maxLosses:
			rest.NS += e.StepNS
		default:
			rows = append(rows, Row{e.Cause, CauseName(e.Cause), placeOf(e), e.StepNS, e.Basis == model.UpperBound})
		}
	}
	for _, row := range []Row{useful, unexplained} {
		if row.Name = CauseName(row.Cause); row.NS >= max(leastNS, 1) {
			rows = append(rows, row)
		} else {
			rest.NS += row.NS
		}
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return cmp.Compare(b.NS, a.NS) })
	if rest.NS > namedNS {
		rows = append(rows, rest)
	}
	return rows
}

// add takes one phase's entry into a row that has several.
func (row *Row) add(e model.Entry, leastNS int64) {
	row.NS, row.IsBound = row.NS+e.StepNS, row.IsBound || e.Basis == model.UpperBound
	if e.Phase != nil && e.StepNS >= leastNS {
		row.Where = strings.TrimPrefix(row.Where+", "+*e.Phase+" "+units.Duration(e.StepNS), ", ")
	}
}

func placeOf(e model.Entry) string {
	var parts []string
	if e.Rank != nil {
		parts = append(parts, fmt.Sprint("rank ", *e.Rank))
	}
	if e.Where != nil {
		parts = append(parts, units.LineName(*e.Where))
	} else if e.Phase != nil {
		parts = append(parts, *e.Phase)
	}
	return strings.Join(parts, ", ")
}

var nextLimits = map[string]string{
	ledger.LoaderLimit: "The loader would then set the pace.",
	ledger.HostLimit:   "The host may then set the pace.",
}

// Forecast is the report's prediction in words, or "".
func Forecast(r *model.Report) string {
	p := r.Prediction
	if p == nil {
		return ""
	}
	at := slices.IndexFunc(r.Findings, func(f model.Finding) bool { return f.ID == p.Finding })
	which := "the first finding"
	if at > 0 {
		which = fmt.Sprint("finding ", at+1)
	}
	if p.Speedup > mostSpeedup {
		return fmt.Sprintf("Nearly all of a step is in %s, so the job gains as much as that does.", which)
	}
	// One decimal would make a small gain look like none.
	times := fmt.Sprintf("%.1f times as fast", p.Speedup)
	if p.Speedup < 1.2 {
		times = fmt.Sprintf("%.2f times as fast", p.Speedup)
	}
	if p.Basis == model.UpperBound {
		times = "up to " + times
	}
	sentence := fmt.Sprintf("Fixing %s would take a step from %s to %s, %s.",
		which, units.Duration(p.StepNS), units.Duration(p.FixedStepNS), times)
	if p.NextLimit != nil {
		sentence += " " + nextLimits[*p.NextLimit]
	}
	return sentence
}
