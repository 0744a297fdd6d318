package findings

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/ledger"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	// A capture's figures are exact, so a loss that it measured is reported from capturedShare of a step.
	capturedShare = 0.1
	// One whose remedy is known exactly is reported from pinpointedShare.
	pinpointedShare = 0.15
	// Under noiseNS, a loss may be the scheduler's doing, and must be plainShare of a step.
	noiseNS, plainShare = 2e6, 0.35
)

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
	case l.IsPinpointed:
		return matters(l.NS, l.OfNS, pinpointedShare)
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
		ID: l.Cause, Rank: l.Rank, Host: lo.EmptyableToPtr(l.Host), Phase: lo.EmptyableToPtr(l.Phase),
		Where: l.Where, GPUs: l.GPUs,
		Summary: fill(row.unpriced, l), Evidence: l.Evidence, Advice: fill(e.advise(l.Reason, row.advice...), l),
	}
	if row.unpriced != "" && (l.NS == 0 || l.OfNS == 0) {
		return f
	}
	f.Summary, f.CostNS, f.Basis = fill(row.sentence, l), new(int64(l.RunNS)), new(l.Basis())
	if l.NS == 0 {
		return f
	}
	f.StepCostNS, f.Prediction = new(int64(l.NS)), e.predict(l)
	if p := f.Prediction; p != nil && l.FloorNS > 0 {
		// A finding's cost is what fixing it would save, which is now less than its time.
		gainNS := p.StepNS - p.FixedStepNS
		f.StepCostNS, f.CostNS = &gainNS, new(int64(l.RunNS*float64(gainNS)/l.MeanNS))
		f.Evidence += fmt.Sprintf(" Fixing it alone would gain up to %s, since the loader is nearly as slow.",
			units.Duration(gainNS))
	}
	return f
}

// fill fills in the blanks of a sentence. A name from the job is never searched for blanks.
func fill(sentence string, l *ledger.Loss) string {
	time, share := duration(l.NS)+" of each "+duration(l.OfNS)+" step", percent(cmp.Or(l.Share, l.NS/l.OfNS))
	if l.IsBound && l.FloorNS == 0 {
		time = "up to " + time
	}
	var where, orFaster string
	if l.Where != nil {
		where, orFaster = l.Where.String(), " Or make `"+l.Where.Function+"` faster."
	}
	return strings.NewReplacer(
		"{cost}", time+" ("+share+")", "{time}", time, "{share}", share, "{run}", duration(l.RunNS),
		"{subject}", l.Subject, "{detail}", l.Detail, "{where}", where, "{or faster}", orFaster,
	).Replace(sentence)
}

// predict gives the mean step without a loss.
func (e *evidence) predict(l *ledger.Loss) *model.Prediction {
	if e.Steps.Duration == nil {
		return nil
	}
	stepNS := e.Steps.Duration.MeanNS
	fixedNS := max(stepNS-int64(l.MeanNS), int64(l.FloorNS), 1)
	return &model.Prediction{
		Finding: l.Cause, StepNS: stepNS, FixedStepNS: fixedNS,
		Speedup: math.Round(1e3*float64(stepNS)/float64(fixedNS)) / 1e3,
		Basis:   l.Basis(), NextLimit: lo.EmptyableToPtr(l.NextLimit),
	}
}
