package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// A card's busy figure covers up to a second before it is read, so over a shorter time it is partly of start-up.
const leastBusyEvidence = 2 * time.Second

var (
	// pools are the phases, and "" for time that is in none.
	pools = append(slices.Clone(model.PhaseNames), "")
	// hostWork are the phases in which the host launches the card's work.
	hostWork = []string{"forward", "backward", "optimizer", "other"}
	// cardWork are the phases that the card's work lengthens, on either clock.
	cardWork = []string{"gpu_wait", "graph", "backward", "forward", "optimizer", "other", ""}
	// peerWaits are where a rank waits for another. The Python hook sees no wait, and so has it in backward.
	peerWaits = []string{"comm", "gpu_wait", "backward"}
)

// account is the time of a mean step that has no owner yet.
type account struct {
	*model.Report
	meanNS float64
	// left has that time by pool. At most idleNS of it is time in which the cards had nothing to run.
	left   map[string]float64
	idleNS float64
	// stalled is the part of left that is in one-off stalls.
	stalled map[string]float64
	// samples are the stacks, less their time that has an owner.
	samples []model.Sampled
	losses  []*Loss
	doubts  []trace.Unmeasured

	job Features
	// hasDevice says that work goes on after the host has queued it. JAX's device may be the CPU.
	hasDevice bool
	// working has the cards that are not idle. Their steadyBusy share is nil unless it is of steady steps alone.
	working    []model.GPU
	steadyBusy *float64
	// captured is nil unless a capture saw the cards.
	captured *capturedStep
	calls    hostCalls
	roles    profile.Roles
}

func open(r *model.Report) *account {
	a := &account{
		Report: r, left: map[string]float64{}, stalled: map[string]float64{}, samples: slices.Clone(r.Profile),
		job: featuresOf(r), working: r.WorkingGPUs(), roles: profile.RolesIn(r.Profile),
	}
	a.hasDevice = r.UsesGPU() || r.Device != nil || r.Sources["marks"] == trace.JAXMarks
	if d := r.Steps.Duration; d != nil {
		a.meanNS = float64(d.MeanNS)
	}
	for _, stall := range r.Steps.Stalls {
		a.stalled[stall.Phase] += float64(stall.ExcessNS) / a.steadySteps()
	}
	a.idleNS = a.meanNS
	if busy := r.BusyPct(); busy != nil {
		*busy = min(max(*busy/100, 0), 1)
		a.idleNS *= 1 - *busy
		isOfRun := func(g model.GPU) bool { return g.Window != model.Steady }
		if !slices.ContainsFunc(a.working, isOfRun) && a.meanNS*a.steadySteps() >= float64(leastBusyEvidence) {
			a.steadyBusy = busy
		}
	}
	if a.captured = a.newCapturedStep(); a.captured != nil {
		a.meanNS = cmp.Or(a.meanNS, a.captured.stepNS)
		a.idleNS = a.captured.mayBeIdleNS(a.meanNS)
	}
	a.calls = a.hostCalls()
	a.fillPools()
	return a
}

// fillPools allows for phases that are on another clock than the step, and so do not add up to it.
func (a *account) fillPools() {
	sum := lo.SumBy(model.PhaseNames, a.Steps.LeadingPhaseNS)
	for _, phase := range model.PhaseNames {
		a.left[phase] = a.Steps.LeadingPhaseNS(phase) * a.meanNS / max(sum, a.meanNS, 1)
	}
	a.left[""] = max(a.meanNS-sum, 0)
}

func (a *account) leftNS() float64 {
	return lo.SumBy(pools, func(phase string) float64 { return a.left[phase] })
}

// draw takes up to ns from some pools, in order, and says how much they had.
func (a *account) draw(ns float64, from ...string) (drawn float64) {
	for _, phase := range from {
		if part := min(ns-drawn, a.left[phase]); part > 0 {
			a.left[phase], drawn = a.left[phase]-part, drawn+part
		}
	}
	return drawn
}

// drawIdle is draw for time in which the cards had nothing to run. They are busy while the host waits for them, and
// while they wait for a collective.
func (a *account) drawIdle(ns float64, from ...string) (drawn float64) {
	for _, phase := range from {
		part := a.draw(ns-drawn, phase)
		if drawn += part; phase != "gpu_wait" && (phase != "comm" || a.Steps.DevicePhases == nil) {
			a.idleNS = max(a.idleNS-part, 0)
		}
	}
	return drawn
}

// enter records a loss, with the time that was drawn for it.
func (a *account) enter(l *Loss, drawnNS float64) *Loss {
	l.MeanNS, l.NS = drawnNS, drawnNS/cmp.Or(l.weight, 1)
	a.losses = append(a.losses, l)
	return l
}

// enterHostTime is for time on the host, which costs only as much of it as the cards were idle.
func (a *account) enterHostTime(l *Loss, hostNS float64, from ...string) *Loss {
	isSeen := a.captured != nil || a.Steps.DevicePhases != nil && a.steadyBusy != nil
	l.hostNS, l.IsBound = hostNS, l.IsBound || a.hasDevice && !isSeen
	return a.enter(l, a.drawIdle(min(hostNS, a.idleNS), from...))
}

// lost is the part of the mean step that some causes own so far.
func (a *account) lost(causes ...string) float64 {
	return lo.SumBy(a.losses, func(l *Loss) float64 { return lo.Ternary(slices.Contains(causes, l.Cause), l.MeanNS, 0) })
}

// steadySteps is how many steps in a row the mean step stands for.
func (a *account) steadySteps() float64 { return float64(max(a.Steps.InTurn.Timed, 1)) }

// sayf adds a sentence to the evidence.
func (l *Loss) sayf(format string, args ...any) {
	if l.Evidence != "" {
		l.Evidence += " "
	}
	l.Evidence += fmt.Sprintf(format, args...)
}

func duration(ns float64) string { return units.Duration(int64(ns)) }

func percent(share float64) string { return units.Percent(100 * share) }
