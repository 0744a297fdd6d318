package findings

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/ledger"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A job is GPU-bound if its cards compute for so much of a step, or else are so busy, or else its host waits so
	// long for them.
	boundCompute, boundBusy, boundWait = 0.7, 0.85, 0.5
	// On the CPU, a line that has leadingPct of a step is the answer.
	leadingPct = 50
)

const noCapture, addCapture = "no step was captured", "run with --capture auto"

var (
	noComm = trace.Unmeasured{
		ID: "exposed_comm", What: "exposed communication, and kernels", Why: noCapture, Remedy: addCapture,
	}
	noKernels = trace.Unmeasured{ID: "device", What: "kernels, and the gaps between them", Why: noCapture, Remedy: addCapture}
)

// conclude gives a report that has its findings its one-line answer, and says what a capture would add.
func (e *evidence) conclude() {
	// An attempt may lack what the run has.
	e.Unmeasured = slices.DeleteFunc(e.Unmeasured, func(u trace.Unmeasured) bool { return u == noComm || u == noKernels })
	e.Bottleneck = e.bottleneck()
	// With the job's own marks and no stacks, nothing says which framework it has.
	mayCapture := e.ledger.Job.Has(ledger.PyTorch) || e.Sources["marks"] == "the job" && len(e.Profile) == 0
	switch {
	case e.Device != nil || e.Job.Imported || e.Steps.Count == 0 || !mayCapture:
	case e.missedTheGPU():
		// The capture's own line has the cause and the remedy.
	case e.hidesComm():
		e.Unmeasured = append(e.Unmeasured, noComm)
	case e.UsesGPU():
		e.Unmeasured = append(e.Unmeasured, noKernels)
	}
}

// missedTheGPU is true if there was a capture or a trace of a job on a GPU, and it measured none of the GPU's time.
func (e *evidence) missedTheGPU() bool {
	return e.Device == nil && (e.Lacks("device") || e.Lacks("capture") && e.UsesGPU())
}

// hidesComm is true if the job uses NCCL, and its waits were not timed. Ranks on cards are taken to use it where no
// probe could see their calls.
func (e *evidence) hidesComm() bool {
	if e.Steps.DevicePhases["comm"] != nil {
		return false
	}
	return slices.ContainsFunc(e.Calls, func(c model.Call) bool { return strings.HasPrefix(c.API, "nccl") }) ||
		len(e.Calls) == 0 && e.UsesGPU() && e.WorldSize() > 1
}

func answer(id, format string, args ...any) model.Bottleneck {
	return model.Bottleneck{ID: id, Summary: strings.TrimSpace(fmt.Sprintf(format, args...))}
}

func (e *evidence) bottleneck() model.Bottleneck {
	// Only PyTorch can be captured.
	hint := e.advise("", advice{"", ledger.PyTorch, "--capture auto names the kernels."}, advice{})
	if e.hidesComm() {
		hint = e.advise("",
			advice{"", ledger.PyTorch, "That includes NCCL: add --capture auto."},
			advice{"", 0, "That includes NCCL."})
	}
	stepNS, busy, waitNS := e.ledger.UsualNS, e.ledger.SteadyBusy, e.Steps.PhaseNS("gpu_wait")
	switch {
	case len(e.Findings) > 0:
		return answer(e.Findings[0].ID, "%s", e.Findings[0].Summary)
	case e.ledger.CapturedNS > 0:
		return e.fromCapture()
	case e.IsTruncated():
		return answer(model.Unknown, "Unknown: the trace is truncated, so some of the GPU's activity is missing.")
	case e.Steps.Count == 0:
		return answer(model.Unknown, "Unknown: there are no training steps to judge.")
	case stepNS == 0:
		return answer(model.Unknown, "Unknown: it takes %d steady steps to judge.", model.LeastStepsForFindings)
	case busy != nil && *busy >= boundBusy:
		return answer(model.GPUBound, "GPU-bound: the cards are %s busy. %s", percent(*busy), hint)
	// JAX's device may be the CPU.
	case e.Sources["marks"] == trace.JAXMarks && !e.UsesGPU():
		// A loop that never reads a result shows no wait, however far behind the device is.
		runsAhead := *e.Steps.Basis == model.HostSide || waitNS >= stepNS/10
		isBehind := e.Steps.LagNS() >= boundWait*stepNS || e.Context["jax.device_waits"] == "false" && runsAhead
		if isBehind || waitNS+e.Steps.PhaseNS("graph") >= boundWait*stepNS {
			return answer(model.NothingFound, "Nothing found: the jitted computation itself sets the pace.")
		}
	case busy == nil && e.Steps.LagNS() >= boundWait*stepNS:
		return answer(model.GPUBound, "GPU-bound: the GPU runs %s behind the host. %s", duration(e.Steps.LagNS()), hint)
	case busy == nil && waitNS >= boundWait*stepNS:
		return answer(model.GPUBound, "GPU-bound: %s of a step waits for the GPU. %s", percent(waitNS/stepNS), hint)
	}
	if e.missedTheGPU() {
		return answer(model.Unknown, "Unknown: the capture did not measure the GPU's time.")
	}
	return e.noFault()
}

func (e *evidence) fromCapture() model.Bottleneck {
	d := e.Device
	share := func(ns int64) float64 { return d.PerStep(ns) / e.ledger.CapturedNS }
	if len(d.Kernels) == 0 || share(d.ComputeNS) < boundCompute {
		return answer(model.NothingFound, "Nothing found: kernels fill %s of a step, and no one cause takes a tenth.",
			percent(share(d.ComputeNS)))
	}
	computes := func(k model.Kernel) bool { return k.Class != trace.CommunicationClass }
	top := d.Kernels[max(slices.IndexFunc(d.Kernels, computes), 0)]
	return answer(model.GPUBound, "GPU-bound: kernels fill %s of a step, led by %s (%s).",
		percent(share(d.ComputeNS)), units.ShortKernel(top.Name, 30), percent(share(top.TotalNS)))
}

// noFault is for a job that has no finding, and is not known to be GPU-bound.
func (e *evidence) noFault() model.Bottleneck {
	for _, h := range e.Hotspots {
		isUnmarked := h.Role == trace.MainThread && (h.Phase == "forward" || h.Phase == "other")
		if isUnmarked && h.SharePct >= leadingPct && !e.UsesGPU() {
			return answer(model.NothingFound, "%v takes %s of a step, and passes for the model's own work.",
				h.Frame, units.Percent(h.SharePct))
		}
	}
	if share := e.TimeOf(model.Compute) / float64(e.Steps.Duration.MeanNS); share >= boundCompute && !e.UsesGPU() {
		return answer(model.NothingFound, "Nothing found: the model's own work takes %s of a step.", percent(share))
	}
	return answer(model.NothingFound, "Nothing found in what was measured.")
}
