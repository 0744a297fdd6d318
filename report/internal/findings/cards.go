package findings

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	busyShare    = 0.7
	throttledPct = 10
	// A card that works hard sits at its power cap by design, at a somewhat lower clock.
	cappedClock = 0.7
)

var throttleAdvice = map[string]string{
	"sw_thermal": checkCooling, "hw_thermal": checkCooling,
	"hw_slowdown": "Have the node's cooling and power supply checked, or leave the node out.",
	"power_brake": "Have the node's power supply checked, or leave the node out.",
	"power_cap":   "Ask whether its power limit was lowered: `nvidia-smi -q -d POWER` shows the default.",
	"app_clocks":  "Ask for its clocks to be reset, with `nvidia-smi -rac` or `-rgc`.",
}

const checkCooling = "Have that card's cooling checked, or leave its node out."

func lowWork(e *evidence) *model.Finding {
	work := stats.MeanOf(e.working, func(g model.GPU) *float64 {
		if g.WorkWindow == nil || *g.WorkWindow != model.Steady {
			return nil
		}
		return g.SMActivePct
	})
	if e.stepNS == 0 || !e.steadyCards || work == nil || e.straggler != nil || *e.busy < busyShare || *work/100 >= *e.busy/2 {
		return nil
	}
	// NCCL's kernels keep a card busy on a few SMs, and a capture has shown that this is why.
	if exposedComm(e) != nil {
		return nil
	}
	// So has the GPU's clock, if the card is busy and full outside comm.
	if comm := e.Steps.DevicePhases["comm"]; comm != nil && *work/100 >= (*e.busy-comm.SharePct/100)/2 {
		return nil
	}
	found := e.costing("low_work", e.stepNS*(*e.busy-*work/100), "Busy with little work: empty SMs cost up to")
	found.Evidence = fmt.Sprintf("The cards are %s busy, but their SMs have work %s of the time.", percent(*e.busy), units.Percent(*work))
	found.Advice = "Try a larger batch for each card, so that a kernel fills it."
	if e.callsPerStep("collective") > 0 {
		found.Evidence += " Small kernels cause that, and so does NCCL while it waits."
		found.Advice = "Try a larger batch for each card: kernels fill it better, and gradients are exchanged less often."
	}
	return found
}

// throttled names the card that lost the most of its clock. Ranks in lock step all lose as much.
func throttled(e *evidence) *model.Finding {
	var worst *model.Finding
	var worstLoss float64
	var cards []string
	fastest := fastestClocks(e.working)
	for _, g := range e.working {
		loss := 0.0
		if g.SMClockMHz != nil && fastest[modelOf(g)] > 0 {
			loss = 1 - *g.SMClockMHz/fastest[modelOf(g)]
		}
		reason := throttleReason(g, loss, e.hasDefaultLimit(g))
		if reason == "" {
			continue
		}
		cards = append(cards, g.UUID)
		if worst == nil || loss > worstLoss {
			worst, worstLoss = e.throttling(g, reason, loss, fastest[modelOf(g)]), loss
		}
	}
	if worst != nil {
		worst.GPUs = cards
	}
	if len(cards) > 1 {
		worst.Evidence += fmt.Sprintf(" In all, %d cards are throttled.", len(cards))
	}
	return worst
}

func modelOf(g model.GPU) string { return ptr.Deref(g.Name, g.UUID) }

// fastestClocks is the highest that a card of each model was seen at.
func fastestClocks(cards []model.GPU) map[string]float64 {
	fastest := map[string]float64{}
	for _, g := range cards {
		fastest[modelOf(g)] = max(fastest[modelOf(g)], ptr.Deref(g.SMClockPeakMHz, 0))
	}
	return fastest
}

// hasDefaultLimit is true of a card that is known to have all the power that it was built for.
func (e *evidence) hasDefaultLimit(g model.GPU) bool {
	for _, recorder := range e.Recorders {
		for _, card := range recorder.Hardware.Accelerators {
			if ptr.Deref(card.UUID, "") == g.UUID && card.DefaultPowerLimitW != nil && g.PowerLimitW != nil {
				return *g.PowerLimitW >= *card.DefaultPowerLimitW-1
			}
		}
	}
	return false
}

func throttleReason(g model.GPU, clockLoss float64, hasDefaultLimit bool) (worst string) {
	for _, reason := range slices.Sorted(maps.Keys(throttleAdvice)) {
		byDesign := (reason == "power_cap" || reason == "app_clocks") && 1-clockLoss > cappedClock
		byDesign = byDesign || reason == "power_cap" && hasDefaultLimit
		if pct := g.Throttled[reason].Pct; pct >= throttledPct && !byDesign && pct > g.Throttled[worst].Pct {
			worst = reason
		}
	}
	return worst
}

func (e *evidence) throttling(g model.GPU, reason string, clockLoss, fastest float64) *model.Finding {
	found := &model.Finding{ID: "throttled", Summary: "Card " + cardName(g) + " is throttled."}
	if e.stepNS > 0 && clockLoss > 0.01 && g.BusyPct != nil {
		found = e.costing("throttled", e.stepNS**g.BusyPct/100*clockLoss, "Card "+cardName(g)+" is throttled, which costs up to")
	}
	found.Evidence = fmt.Sprintf("Its clock is held down by %s for %s of the time", reason, units.Percent(g.Throttled[reason].Pct))
	if clockLoss > 0.01 {
		found.Evidence += fmt.Sprintf(", and runs at %.0f MHz, against a highest clock of %.0f MHz", *g.SMClockMHz, fastest)
	}
	found.Evidence, found.Advice = found.Evidence+".", throttleAdvice[reason]
	return place(found, g)
}

func idleGPU(e *evidence) *model.Finding {
	idle := len(e.GPUs) - len(e.working)
	if idle == 0 {
		return nil
	}
	first := e.GPUs[slices.IndexFunc(e.GPUs, isIdle)]
	verb := "are"
	if idle == 1 {
		verb = "is"
	}
	found := &model.Finding{
		ID: "idle_gpu", Summary: fmt.Sprintf("%d of %s %s allocated and idle.", idle, units.Counted(len(e.GPUs), "card"), verb),
		Evidence: "Card " + cardName(first) + " is under 1% busy.", Advice: "Start one rank for each card, or ask for fewer cards.",
	}
	if e.Time != nil {
		found.CostNS = new(e.Time.WallNS / int64(len(e.GPUs)) * int64(idle))
	}
	if len(e.working) == 0 {
		found.Advice = "Check that the model is moved to the card, and that torch.cuda.is_available() is true."
	}
	return place(found, first)
}
