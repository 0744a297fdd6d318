package findings

import (
	"fmt"
	"slices"
	"strconv"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// evidence is a report, with what several rules need of it.
type evidence struct {
	*model.Report
	// stepNS is the mean step without one-off stalls, or 0 if there are too few to judge.
	stepNS float64
	// working has the cards that are not idle, and busy their mean share of time, if it was measured.
	working []model.GPU
	busy    *float64
	// steadyCards says that their figures are of steady steps, with no start-up in them.
	steadyCards bool
	// straggler is the finding that says why ranks wait for each other, if there is one.
	straggler *model.Finding
	// captured is nil unless a capture saw the cards. Its findings replace those that guess.
	captured *capturedStep
	roles    profile.Roles
}

func gather(r *model.Report) *evidence {
	e := &evidence{Report: r, working: slices.DeleteFunc(slices.Clone(r.GPUs), isIdle), roles: profile.RolesIn(r.Profile)}
	if r.Steps.Duration != nil && (r.Steps.Steady >= leastSteps || r.Job.Imported) {
		e.stepNS = float64(r.Steps.Duration.MeanNS)
		for _, stall := range r.Steps.Stalls {
			e.stepNS = max(e.stepNS-float64(stall.ExcessNS)/e.steadySteps(), float64(r.Steps.Duration.P50NS))
		}
	}
	e.busy = r.BusyPct()
	if e.busy != nil {
		*e.busy /= 100
		e.steadyCards = !slices.ContainsFunc(e.working, func(g model.GPU) bool { return g.Window != model.Steady })
	}
	if at := slices.IndexFunc(r.Findings, func(f model.Finding) bool { return f.ID == "straggler" || f.ID == "uneven_ranks" }); at >= 0 {
		e.straggler = new(r.Findings[at])
	}
	e.captured = newCapturedStep(e)
	return e
}

// steadySteps is how many steps in a row the mean step stands for.
func (e *evidence) steadySteps() float64 { return float64(max(e.Steps.InTurn.Timed, 1)) }

// epochNS is what the starts of epochs add to the mean step's wait for data.
func (e *evidence) epochNS() float64 {
	return e.Steps.Epochs.Share * e.Steps.Epochs.ExcessNS
}

// usualPhaseNS is a phase's part of the mean step, without one-off stalls or those that start an epoch.
func (e *evidence) usualPhaseNS(phase string) float64 {
	ns := e.Steps.PhaseNS(phase)
	if phase == "data" {
		ns -= e.epochNS()
	}
	for _, stall := range e.Steps.Stalls {
		if stall.Phase == phase {
			ns -= float64(stall.GrewNS) / e.steadySteps()
		}
	}
	if measured := e.Steps.Phases[phase]; measured != nil {
		return max(ns, min(float64(measured.P50NS), e.Steps.PhaseNS(phase)))
	}
	return 0
}

// loaderWorkers is known where the Python hook saw the DataLoader.
func (e *evidence) loaderWorkers() (workers int, isKnown bool) {
	workers, err := strconv.Atoi(e.Context["loader.num_workers"])
	return workers, err == nil
}

func isIdle(g model.GPU) bool { return g.Idle != nil && *g.Idle }

// idleNS is the part of a step in which the cards had nothing to run: all of it, as far as anybody knows, if none was measured.
func (e *evidence) idleNS() float64 { return e.stepNS * (1 - ptr.Deref(e.busy, 0)) }

// exposedNS caps a phase's time on the host by what the GPU's clock shows of it. The card hid the rest.
func (e *evidence) exposedNS(phase string, hostNS float64) float64 {
	if e.Steps.DevicePhases[phase] == nil {
		return hostNS
	}
	return min(hostNS, e.Steps.LeadingPhaseNS(phase))
}

// matters asks for a share of the step, and a larger one where the time is within a scheduler's noise.
func (e *evidence) matters(ns, share float64) bool {
	const noiseNS, plainShare = 2e6, 0.35
	return e.stepNS > 0 && ns >= share*e.stepNS && (ns >= noiseNS || ns >= plainShare*e.stepNS)
}

// costing starts a finding that takes so much of each step.
func (e *evidence) costing(id string, ns float64, summary string) *model.Finding {
	return &model.Finding{
		ID: id, StepCostNS: new(int64(ns)), CostNS: new(int64(ns * float64(e.Steps.InTurn.AfterWarmup))),
		Summary: fmt.Sprintf("%s %s of each %s step (%s).", summary, duration(ns), duration(e.stepNS), percent(ns/e.stepNS)),
	}
}

// callsPerStep is of the functions of one kind.
func (e *evidence) callsPerStep(kind string) (n float64) {
	for _, call := range e.Calls {
		if call.Kind == kind && call.PerStep != nil {
			n += *call.PerStep
		}
	}
	return n
}

func percent(share float64) string { return units.Percent(100 * share) }

func cardName(g model.GPU) string {
	return g.UUID[:min(len(g.UUID), len("GPU-12345678"))] + " on " + g.Host
}

// place says whose card a finding is about.
func place(found *model.Finding, g model.GPU) *model.Finding {
	found.Host = &g.Host
	if len(g.Ranks) == 1 {
		found.Rank = &g.Ranks[0]
	}
	return found
}
