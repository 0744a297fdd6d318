// Package ledger divides a mean step among its causes, so that every nanosecond has one owner.
//
// Each producer takes the time of one cause from an account, by the best evidence that the run has: a capture, the
// GPU's clock, or the host's phases with the cards' busy time. What it takes, no later one can. docs/findings.md
// gives the rules.
package ledger

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// producers go from the most particular cause to the vaguest, so that a loss gets the name that says most.
var producers = []func(*account){
	// One card or rank holds up the rest.
	throttledCards, stragglers,
	// Only some steps have these.
	checkpoints, epochStarts, recompiles, garbageCollection,
	// The card has work, or something that passes for it.
	communication, cudnnSearches, pageableCopies, exposedCopies, untracedWork,
	// The card waits for the host, because of something that the host need not do at all.
	debugSettings, allocatorChurn, microBatchReads,
	// The card waits for the host's work.
	slowCode, stalls, input, synchronizes, crowdedCPUs, hostDelays,
	// What is left of the card's work could be quicker.
	fullPrecision, costlyOptimizer, tinyKernels, lowWork,
}

// Ledger is a run's mean step, divided.
type Ledger struct {
	// Entries add up to the mean step exactly, the longest first.
	Entries []model.Entry
	// Losses has what is known of each cause, even where its time is too small for an entry, or was not measured.
	Losses []*Loss
	// Doubts says what the figures could not tell.
	Doubts []trace.Unmeasured
	Job    Features
	// UsualNS is the mean step without one-off stalls, or 0 if there are too few steps to judge.
	UsualNS float64
	// CapturedNS is a captured step as it would have been with no profiler, or 0 if no capture saw the cards.
	CapturedNS float64
	// SteadyBusy is the share of the steady steps in which the cards were busy, if that was measured.
	SteadyBusy *float64
}

// Loss is the time of one cause, with the evidence for it.
type Loss struct {
	// Cause is a finding's id, and Reason tells apart those that need different advice.
	Cause  string
	Reason Reason
	// These are where it applies, as far as is known.
	Phase, Host string
	Rank        *int32
	Where       *trace.Frame
	GPUs        []string

	// NS is its time in a step that takes OfNS, which is 0 if there are too few steps to judge.
	NS, OfNS float64
	// MeanNS is its part of the run's mean step. That is less than NS if only one launch of several has it.
	MeanNS float64
	// RunNS is its time over the run.
	RunNS float64
	// Share, if it is set, stands in for NS over OfNS.
	Share float64
	// IsBound says that fixing it may gain less. NextLimit may say why, and FloorNS how long a step would stay.
	IsBound   bool
	NextLimit string
	FloorNS   float64
	// InCapture says that a capture measured it. IsChance says that it was seen too seldom to give advice on.
	InCapture, IsChance bool
	// IsPinpointed says that the change to make is known, so that a smaller loss is worth reporting.
	IsPinpointed bool

	// Subject and Detail are names and figures for its finding's sentence.
	Subject, Detail string
	Evidence        string

	// hostNS, if it is set, is how long the host spends on it, of which the card may hide some.
	hostNS float64
	// weight, if it is set, turns NS into MeanNS.
	weight float64
}

// Reason is why a cause arises.
type Reason string

// Of divides the mean step of a report that has its figures.
func Of(r *model.Report) *Ledger {
	a := open(r)
	for _, produce := range producers {
		produce(a)
	}
	a.allowForNextLimits()
	l := &Ledger{Entries: a.entries(), Losses: a.losses, Doubts: a.doubts, Job: a.job, SteadyBusy: a.steadyBusy}
	if a.captured != nil {
		l.CapturedNS = a.captured.stepNS
	}
	if r.Steps.Duration != nil && (r.Steps.Steady >= model.LeastStepsForFindings || r.Job.Imported) {
		l.UsualNS = a.meanNS - a.lost("stall")
	}
	for _, loss := range l.Losses {
		loss.OfNS = cmp.Or(loss.OfNS, l.UsualNS)
		loss.RunNS = cmp.Or(loss.RunNS, loss.MeanNS*float64(r.Steps.InTurn.AfterWarmup))
		if l.UsualNS == 0 && !loss.InCapture {
			loss.OfNS = 0
		}
	}
	return l
}

// Basis says how far its time can be trusted as a prediction.
func (l *Loss) Basis() model.CostBasis {
	return lo.Ternary(l.IsBound, model.UpperBound, model.Measured)
}

// entries closes the account: what no producer took is useful work, or else unexplained.
func (a *account) entries() []model.Entry {
	entries := []model.Entry{}
	if a.Steps.Duration == nil {
		return entries
	}
	unowned := a.Steps.Duration.MeanNS
	for _, loss := range slices.Concat(a.losses, a.remainder()) {
		e := model.Entry{
			Cause: loss.Cause, Phase: lo.EmptyableToPtr(loss.Phase), Rank: loss.Rank, Where: loss.Where, Basis: loss.Basis(),
		}
		if e.StepNS = min(int64(loss.MeanNS), unowned); e.StepNS > 0 {
			entries, unowned = append(entries, e), unowned-e.StepNS
		}
	}
	slices.SortStableFunc(entries, func(a, b model.Entry) int { return cmp.Compare(b.StepNS, a.StepNS) })
	if len(entries) == 0 {
		entries = append(entries, model.Entry{Cause: model.Unexplained, Basis: model.Measured})
	}
	// Each was rounded down, by under a nanosecond.
	entries[0].StepNS += unowned
	return entries
}

func (a *account) remainder() (rest []*Loss) {
	if a.captured != nil || a.steadyBusy != nil {
		rest = append(rest, &Loss{Cause: model.Unexplained, MeanNS: a.drawEvenly(a.idleNS)})
	}
	// With no busy figure, a phase on the card may have gaps between its kernels.
	isBound := a.UsesGPU() && a.steadyBusy == nil && a.captured == nil
	unphased := &Loss{Cause: model.Compute, IsBound: isBound}
	for _, phase := range pools {
		switch {
		case phase == "comm", (phase == "other" || phase == "") && !a.hasDevice:
			rest = append(rest, &Loss{Cause: model.Unexplained, Phase: phase, MeanNS: a.left[phase]})
		// The host's phases do not say where the card's work is.
		case phase == "", a.hasDevice && a.Steps.DevicePhases == nil:
			unphased.MeanNS += a.left[phase]
		default:
			rest = append(rest, &Loss{Cause: model.Compute, Phase: phase, MeanNS: a.left[phase], IsBound: isBound})
		}
	}
	return append(rest, unphased)
}
