package ledger

import (
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// costlyOptimizer has what is left of the optimizer's phase on the GPU's clock, which is the card's own work.
func costlyOptimizer(a *account) {
	ns := a.left["optimizer"]
	// With no busy figure, a host that is as slow as the card may be what the card waits for.
	mayBeIdle := a.steadyBusy == nil && a.captured == nil && a.Steps.PhaseNS("optimizer") > ns/2
	// A smaller one is part of the useful work.
	if a.Steps.DevicePhases == nil || ns < CostlyOptimizerShare*a.meanNS || mayBeIdle ||
		a.Context["optimizer.on_card"] == "false" {
		return
	}
	l := a.enter(&Loss{Cause: "costly_optimizer", Phase: "optimizer", IsBound: true}, a.draw(ns, "optimizer"))
	l.sayf("On the GPU's clock, forward and backward take %s together.",
		duration(a.Steps.LeadingPhaseNS("forward")+a.Steps.LeadingPhaseNS("backward")))
	a.explainOptimizer(l)
}

// CostlyOptimizerShare of a step is the least that is entered.
const CostlyOptimizerShare = 0.3

var optimizerKernels = map[string]string{
	"each_tensor": "one by one",
	"foreach":     "with foreach kernels",
	"fused":       "with fused kernels",
	"own":         "with code of its own",
}

// explainOptimizer goes by the settings that the hook read from the job's largest optimizer.
func (a *account) explainOptimizer(l *Loss) {
	kernels, best := a.Context["optimizer.kernels"], a.Context["optimizer.best_kernels"]
	if optimizerKernels[kernels] == "" {
		a.pointAtPhase(l)
		return
	}
	l.sayf("%s updates %s %s.", a.Context["optimizer.class"],
		units.Counted(int64(a.number("optimizer.tensors")), "tensor"), optimizerKernels[kernels])
	switch {
	case kernels == "own":
		l.Reason = OwnOptimizer
	case kernels == best:
	case best == "fused":
		l.Reason = CanFuse
	case best == "foreach":
		l.Reason = CanForeach
	}
	if l.Where = a.lineOf("optimizer"); l.Where != nil {
		l.sayf("It is made in %v.", *l.Where)
	}
}
