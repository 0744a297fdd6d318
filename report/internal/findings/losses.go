package findings

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/ledger"
	"github.com/gpuprof/gpuprof/report/internal/model"
)

const (
	// A capture's figures are exact, so a loss that it measured is reported from capturedShare of a step.
	capturedShare = 0.1
	// Under noiseNS, a loss may be the scheduler's doing, and must be plainShare of a step.
	noiseNS, plainShare = 2e6, 0.35
)

// CauseName is what a table calls one of the ledger's causes.
func CauseName(id string) string {
	return cmp.Or(causes[id].name, map[string]string{model.Compute: "useful work", model.Unexplained: "not explained"}[id], id)
}

func (e *evidence) ofLosses() (all []model.Finding) {
	for _, l := range e.ledger.Losses {
		if row := causes[l.Cause]; row.reports(l) {
			all = append(all, e.describe(l, row))
		}
	}
	return all
}

func (c cause) reports(l *ledger.Loss) bool {
	switch {
	case c.share == 0:
		return true
	case l.IsChance || l.OfNS == 0:
		return false
	case l.InCapture:
		return l.NS >= capturedShare*l.OfNS
	case l.Share > 0:
		return l.Share >= c.share
	}
	return matters(l.NS, l.OfNS, c.share)
}

func matters(ns, stepNS, share float64) bool {
	return stepNS > 0 && ns >= share*stepNS && (ns >= noiseNS || ns >= plainShare*stepNS)
}

func (e *evidence) describe(l *ledger.Loss, row cause) model.Finding {
	f := model.Finding{
		ID: l.Cause, Rank: l.Rank, Host: orNil(l.Host), Phase: orNil(l.Phase), Where: l.Where, GPUs: l.GPUs,
		Summary: fill(row.unpriced, l), Evidence: l.Evidence, Advice: fill(e.advise(l.Reason, row.advice...), l),
	}
	if row.unpriced != "" && (l.NS == 0 || l.OfNS == 0) {
		return f
	}
	f.Summary, f.CostNS, f.Basis = fill(row.sentence, l), new(int64(l.RunNS)), new(l.Basis())
	if l.NS > 0 {
		f.StepCostNS, f.Prediction = new(int64(l.NS)), e.predict(l)
	}
	return f
}

// fill fills in the blanks of a sentence. A name from the job is never searched for blanks.
func fill(sentence string, l *ledger.Loss) string {
	cost := fmt.Sprintf("%s of each %s step (%s)", duration(l.NS), duration(l.OfNS), percent(l.NS/l.OfNS))
	if l.IsBound {
		cost = "up to " + cost
	}
	var where, orFaster string
	if l.Where != nil {
		where, orFaster = l.Where.String(), " Or make `"+l.Where.Function+"` faster."
	}
	return strings.NewReplacer(
		"{cost}", cost, "{run}", duration(l.RunNS), "{share}", percent(l.Share),
		"{subject}", l.Subject, "{detail}", l.Detail, "{where}", where, "{or faster}", orFaster,
	).Replace(sentence)
}

// predict gives the mean step without a loss.
func (e *evidence) predict(l *ledger.Loss) *model.Prediction {
	if e.Steps.Duration == nil {
		return nil
	}
	stepNS := float64(e.Steps.Duration.MeanNS)
	fixedNS := max(stepNS-l.MeanNS, l.FloorNS, 1)
	return &model.Prediction{
		Finding: l.Cause, StepNS: int64(stepNS), FixedStepNS: int64(fixedNS), Speedup: math.Round(1e3*stepNS/fixedNS) / 1e3,
		Basis: l.Basis(), NextLimit: orNil(l.NextLimit),
	}
}

func orNil(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
