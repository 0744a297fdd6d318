package ledger

import (
	"slices"
	"strconv"

	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// The settings that are for debugging.
const (
	Anomalies        Reason = "anomaly detection"
	LaunchBlocking   Reason = "launch blocking"
	DistributedDebug Reason = "distributed debug"
)

// isOn and number read what the hook has said of a setting.
func (a *account) isOn(setting string) bool { return a.Context[setting] == "true" }

func (a *account) number(setting string) float64 {
	number, _ := strconv.ParseUint(a.Context[setting], 10, 64)
	return float64(number)
}

// debugSettings enters each that is on, whatever it costs. It takes a run without them to know that, so the first is
// given all that it could explain.
func debugSettings(a *account) {
	// With no hook, only the variables that the job started with are known.
	isSet := func(variable, value string) bool {
		return a.Context["version.python"] == "" && a.Context["env."+variable] == value
	}
	if a.isOn("torch.anomaly_detection") {
		a.enterAnomalyDetection()
	}
	if a.isOn("torch.launch_blocking") || isSet("CUDA_LAUNCH_BLOCKING", "1") && a.UsesGPU() {
		l := &Loss{Cause: "debug_setting", Reason: LaunchBlocking, Subject: "CUDA_LAUNCH_BLOCKING=1"}
		l.sayf("Each launch then waits for its kernel, so the host never works ahead of the card.")
		a.enterSetting(l, a.idleNS-a.left["data"])
	}
	if a.Context["torch.distributed_debug"] == "DETAIL" || isSet("TORCH_DISTRIBUTED_DEBUG", "DETAIL") && a.WorldSize() > 1 {
		l := &Loss{Cause: "debug_setting", Reason: DistributedDebug, Subject: "TORCH_DISTRIBUTED_DEBUG=DETAIL"}
		l.sayf("Before each collective, the ranks then meet on the host to compare their arguments.")
		a.enterSetting(l, a.spareIdleNS())
	}
}

// enterSetting leaves the cost unmeasured where the cards were not.
func (a *account) enterSetting(l *Loss, idleNS float64) {
	if a.steadyBusy == nil || idleNS < leastLineShare*a.meanNS {
		idleNS = 0
	}
	l.IsBound = true
	a.enter(l, a.drawHostWork(idleNS))
}

func (a *account) enterAnomalyDetection() {
	l := &Loss{Cause: "debug_setting", Reason: Anomalies, Subject: "Anomaly detection"}
	l.sayf("It keeps a Python stack for each operation, and checks each gradient for NaN.")
	if l.Where = a.lineOf("torch.anomaly_detection"); l.Where != nil {
		l.sayf("It is turned on in %v.", *l.Where)
	}
	tracingNS := takeAll(a.passingThrough(trace.Frame.TracesForAnomalies))
	if a.UsesGPU() {
		a.enterSetting(l, a.spareIdleNS())
		return
	}
	// The checks leave no frame. For small tensors they cost less than the stacks do.
	l.IsBound = true
	a.enter(l, a.drawIdle(tracingNS, "forward", "other")+a.drawIdle(tracingNS, "backward"))
}

// cudnnSearches is for cudnn.benchmark, which tries every algorithm on each shape that it has not seen.
func cudnnSearches(a *account) {
	// One new shape, as in an epoch's last batch, is a stall.
	ns := a.calls.searchNS - a.stalled["forward"] - a.stalled["backward"]
	if ns < leastLineShare*a.meanNS {
		return
	}
	l := &Loss{Cause: "cudnn_search", IsBound: true}
	l.sayf("cudnn.benchmark is on, and after warm-up cuDNN still tries its algorithms on new shapes for %s a step.",
		duration(a.calls.searchNS))
	if lines := slices.DeleteFunc(a.waitingLines(), func(c *profile.Culprit) bool {
		return !isInModel(c) || passesThrough(c.Sampled[0], "torch/autograd/")
	}); len(lines) > 0 {
		l.Where = &lines[0].Frame
		l.sayf("The convolutions are in %v.", *l.Where)
	}
	// PyTorch empties its cache after each search.
	var idleNS float64
	if a.steadyBusy != nil {
		idleNS = a.drawHostWork(a.spareIdleNS())
	}
	a.enter(l, idleNS+a.drawEvenly(ns))
}
