package ledger

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// hostCalls is what the training thread asks of CUDA in a mean step. A count is 0 if it was not measured.
type hostCalls struct {
	launches, synchronizes float64
	// These divide its waits for the card. readNS is for any synchronize that is none of the others.
	readNS, pinnedNS, pageableNS, searchNS float64
	// allocatorNS has both waits and the driver's own work.
	allocatorNS float64
}

// hostCalls goes by the hook, so that privilege changes no answer, and by the probes only where there was none.
func (a *account) hostCalls() hostCalls {
	waitedNS := a.Steps.PhaseNS("gpu_wait")
	if a.Steps.Readings["launches"] == nil {
		copyNS := lo.SumBy(a.Calls, func(c model.Call) float64 {
			return lo.Ternary(strings.HasPrefix(c.API, "cuMemcpyHtoDAsync"), float64(ptr.Deref(c.StepNS, 0)), 0)
		})
		copyNS = min(copyNS, waitedNS)
		return hostCalls{
			launches: a.callsPerStep("launch"), synchronizes: a.callsPerStep("sync"),
			readNS: waitedNS - copyNS, pageableNS: copyNS,
		}
	}
	c := hostCalls{
		launches: a.reading("launches"), synchronizes: a.reading("synchronizes"),
		readNS: a.reading("synchronize_ns"), pinnedNS: a.reading("pinned_copy_ns"),
		pageableNS: a.reading("pageable_copy_ns"), allocatorNS: a.reading("allocator_ns"),
	}
	if searchNS := a.reading("cudnn_search_ns"); a.isOn("torch.cudnn_benchmark") {
		c.searchNS = searchNS
	} else {
		c.readNS += searchNS
	}
	// The probes also see what a job asks of CUDA without PyTorch, as through CuPy.
	if probed := a.callsPerStep("launch"); probed > 4*c.launches {
		c.launches = probed
	}
	c.readNS = max(c.readNS, waitedNS-c.pinnedNS-c.pageableNS-c.searchNS-c.allocatorNS)
	// The totals also have the waits of other threads, such as one that prefetches.
	own := min(waitedNS/max(c.readNS+c.pinnedNS+c.pageableNS+c.searchNS, 1), 1)
	c.readNS, c.pinnedNS, c.pageableNS, c.searchNS = own*c.readNS, own*c.pinnedNS, own*c.pageableNS, own*c.searchNS
	return c
}

// reading is the mean of one of trace.Readings, or 0.
func (a *account) reading(name string) float64 {
	return ptr.Deref(a.Steps.Readings[name], model.Reading{}).Mean
}

// callsPerStep is of the functions of one kind that the probes saw.
func (a *account) callsPerStep(kind string) float64 {
	return lo.SumBy(a.Calls, func(c model.Call) float64 { return lo.Ternary(c.Kind == kind, ptr.Deref(c.PerStep, 0), 0) })
}

// hostOwnNS is the host's time in a step, without its waits for the card and for other ranks.
func (a *account) hostOwnNS() float64 {
	return a.meanNS - a.Steps.PhaseNS("gpu_wait") - a.Steps.PhaseNS("comm")
}

// spareIdleNS is the idle time that loading, stalls and the code outside the model cannot account for. A wait for the
// card's backlog costs nothing in itself, so a producer of waits that comes before theirs may have only this.
func (a *account) spareIdleNS() float64 {
	stalledNS := lo.SumBy(hostWork, func(phase string) float64 { return a.stalled[phase] })
	return max(a.idleNS-a.left["data"]-stalledNS-a.choresNS(), 0)
}

// waitingLines gives the places where the host waits longest for the card, the longest first.
func (a *account) waitingLines() (lines []*profile.Culprit) {
	samples := a.inSteadySteps(func(s *model.Sampled) bool { return s.Phase == "gpu_wait" })
	byLine := lo.PartitionBy(samples, func(s *model.Sampled) trace.Frame { return profile.OwnFrame(s.Stack) })
	for _, ofLine := range byLine {
		if c := a.roles.Culprit(ofLine, 0); c != nil && c.Samples >= profile.FewestSamples {
			lines = append(lines, c)
		}
	}
	slices.SortStableFunc(lines, func(x, y *profile.Culprit) int { return cmp.Compare(y.NS, x.NS) })
	return lines
}

// lineThatWaits picks out one kind of wait by its length, since a sample does not say which kind it is in.
func (a *account) lineThatWaits(ns float64) *profile.Culprit {
	return lo.MinBy(a.waitingLines(), func(x, y *profile.Culprit) bool { return math.Abs(x.NS-ns) < math.Abs(y.NS-ns) })
}

// isInModel is true of a wait in a module, a backward pass or an optimizer.
func isInModel(c *profile.Culprit) bool {
	return c.Sampled[0].IsModel || passesThrough(c.Sampled[0], "torch/optim/")
}
