package findings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// A job is GPU-bound if its cards compute for so much of a step, or else are so busy, or else its host waits so long for them.
const boundCompute, boundBusy, boundWait = 0.7, 0.85, 0.5

// Conclude gives a report that has its findings its one-line answer, and says what a capture would add.
func Conclude(r *model.Report) {
	// An attempt may lack what the run has.
	r.Unmeasured = slices.DeleteFunc(r.Unmeasured, func(u trace.Unmeasured) bool { return u == noComm || u == noKernels })
	r.Bottleneck = bottleneck(gather(r))
	switch {
	case r.Device != nil || r.Job.Imported || r.Steps.Count == 0:
	case missedTheGPU(r):
		// The capture's own line has the cause and the remedy.
	case hidesComm(r):
		r.Unmeasured = append(r.Unmeasured, noComm)
	case r.UsesGPU():
		r.Unmeasured = append(r.Unmeasured, noKernels)
	}
}

// missedTheGPU is true if there was a capture or a trace of a job on a GPU, and it measured none of the GPU's time.
func missedTheGPU(r *model.Report) bool {
	return r.Device == nil && slices.ContainsFunc(r.Unmeasured, func(u trace.Unmeasured) bool {
		return u.ID == "device" || u.ID == "capture" && r.UsesGPU()
	})
}

var (
	noComm    = trace.Unmeasured{ID: "exposed_comm", What: "exposed communication, and kernels", Why: noCapture, Remedy: addCapture}
	noKernels = trace.Unmeasured{ID: "device", What: "kernels, and the gaps between them", Why: noCapture, Remedy: addCapture}
)

const noCapture, addCapture = "no step was captured", "run with --capture auto"

// hidesComm is true if the job uses NCCL, and its waits were not timed. Ranks on cards are taken to use it where no
// probe could see their calls.
func hidesComm(r *model.Report) bool {
	if r.Steps.DevicePhases["comm"] != nil {
		return false
	}
	return slices.ContainsFunc(r.Calls, func(c model.Call) bool { return strings.HasPrefix(c.API, "nccl") }) ||
		len(r.Calls) == 0 && r.UsesGPU() && r.WorldSize() > 1
}

func bottleneck(e *evidence) model.Bottleneck {
	answer := func(id, format string, args ...any) model.Bottleneck {
		return model.Bottleneck{ID: id, Summary: fmt.Sprintf(format, args...)}
	}
	hint := "--capture auto names the kernels."
	if hidesComm(e.Report) {
		hint = "That includes NCCL: add --capture auto."
	}
	switch c := e.captured; {
	case len(e.Findings) > 0:
		return answer(e.Findings[0].ID, "%s", e.Findings[0].Summary)
	case c != nil && len(c.Kernels) > 0 && c.PerStep(c.ComputeNS) >= boundCompute*c.stepNS:
		top := c.Kernels[max(slices.IndexFunc(c.Kernels, func(k model.Kernel) bool { return k.Class != trace.CommunicationClass }), 0)]
		return answer(model.GPUBound, "GPU-bound: kernels fill %s of a step, led by %s (%s).",
			percent(c.PerStep(c.ComputeNS)/c.stepNS), units.ShortKernel(top.Name, 30), percent(c.PerStep(top.TotalNS)/c.stepNS))
	case c != nil:
		return answer(model.NothingFound, "Nothing found: kernels fill %s of a step, and no one cause takes a tenth.",
			percent(c.PerStep(c.ComputeNS)/c.stepNS))
	case isTruncated(e.Report):
		return answer(model.Unknown, "Unknown: the trace is truncated, so some of the GPU's activity is missing.")
	case e.Steps.Count == 0:
		return answer(model.Unknown, "Unknown: there are no training steps to judge.")
	case e.stepNS == 0:
		return answer(model.Unknown, "Unknown: it takes %d steady steps to judge.", leastSteps)
	case e.steadyCards && *e.busy >= boundBusy:
		return answer(model.GPUBound, "GPU-bound: the cards are %s busy. %s", percent(*e.busy), hint)
	// JAX's device may be the CPU.
	case e.Sources["marks"] == trace.JAXMarks && !e.UsesGPU():
		// A loop that never reads a result shows no wait, however far behind the device is.
		runsAhead := *e.Steps.Basis == model.HostSide || e.Steps.PhaseNS("gpu_wait") >= e.stepNS/10
		isBehind := e.Steps.LagNS() >= boundWait*e.stepNS || e.Context["jax.device_waits"] == "false" && runsAhead
		if isBehind || e.Steps.PhaseNS("gpu_wait")+e.Steps.PhaseNS("graph") >= boundWait*e.stepNS {
			return answer(model.NothingFound, "Nothing found: the jitted computation itself sets the pace.")
		}
	case !e.steadyCards && e.Steps.LagNS() >= boundWait*e.stepNS:
		return answer(model.GPUBound, "GPU-bound: the GPU runs %s behind the host. %s", duration(e.Steps.LagNS()), hint)
	case !e.steadyCards && e.Steps.PhaseNS("gpu_wait") >= boundWait*e.stepNS:
		return answer(model.GPUBound, "GPU-bound: %s of a step waits for the GPU. %s", units.Percent(e.Steps.Phases["gpu_wait"].SharePct), hint)
	}
	if missedTheGPU(e.Report) {
		return answer(model.Unknown, "Unknown: the capture did not measure the GPU's time.")
	}
	longest := slices.MaxFunc(model.PhaseNames, func(a, b string) int {
		return cmp.Compare(e.Steps.LeadingPhaseNS(a), e.Steps.LeadingPhaseNS(b))
	})
	phases := e.Steps.LeadingPhases()
	if phases[longest] == nil {
		return answer(model.NothingFound, "Nothing found in what was measured.")
	}
	return answer(model.NothingFound, "Nothing found in what was measured. The longest phase is %s, at %s.",
		longest, units.Percent(phases[longest].SharePct))
}
