package chart

import (
	"fmt"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/findings"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// LedgerBars are a mean step as it is and, to the same scale, as it would be with the first finding fixed.
type LedgerBars []LedgerBar

// LedgerBar is one step, divided.
type LedgerBar struct {
	Label    string
	Segments []Segment
}

// LedgerClass is the colour of one of the ledger's rows. Each loss has its own.
func LedgerClass(rows []findings.Row, at int) string {
	classes := map[string]string{model.Compute: "work", model.Unexplained: "other", "": "unsampled"}
	if class, isFixed := classes[rows[at].Cause]; isFixed {
		return class
	}
	losses := slices.DeleteFunc(slices.Clone(rows[:at]), func(row findings.Row) bool { return classes[row.Cause] != "" })
	return fmt.Sprint("loss", len(losses))
}

// Ledger is nil if there are too few steps to judge.
func Ledger(r *model.Report) LedgerBars {
	rows := findings.Table(r)
	if rows == nil {
		return nil
	}
	now := LedgerBar{Label: "Now, " + units.Duration(r.Steps.Duration.MeanNS)}
	for i, row := range rows {
		key := Key{LedgerClass(rows, i), row.Name + ", " + units.Duration(row.NS)}
		now.Segments = append(now.Segments, Segment{key, float64(row.NS)})
	}
	// An attempt's prediction is of another step than this one.
	p := r.Prediction
	if p == nil || p.StepNS != r.Steps.Duration.MeanNS {
		return LedgerBars{now}
	}
	fixed := LedgerBar{Label: "Fixed, " + units.Duration(p.FixedStepNS)}
	if p.Basis == model.UpperBound {
		fixed.Label += " at best"
	}
	fixed.Segments = []Segment{
		{Key{"accent", fixed.Label}, float64(p.FixedStepNS)},
		{Key{"saved", "saved"}, float64(p.StepNS - p.FixedStepNS)},
	}
	return LedgerBars{now, fixed}
}
