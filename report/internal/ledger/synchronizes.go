package ledger

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Why the host synchronizes. With no reason, the loop reads a result.
const (
	InModel        Reason = "in the model"
	EachMicroBatch Reason = "each micro-batch"
	ManyReads      Reason = "many reads"
	CountersOnCard Reason = "counters on the card"
	BlockingCopy   Reason = "blocking copy"
	SmallCopies    Reason = "small copies"
)

const (
	manySynchronizes, shortWaitNS = 10, 1e6
	// A host can be queueDepth launches ahead of its card, and takes at most slowCallNS over one.
	queueDepth, slowCallNS = 1024, 50e3
)

// microBatchReads is for a loop that reads a result after each backward pass. That exposes the loading and the launches
// of every micro-batch, where one read in a step would expose only the first's.
func microBatchReads(a *account) {
	if a.captured != nil || a.steadyBusy == nil || !a.Steps.Accumulates || a.calls.synchronizes < 0.9*a.Steps.Passes {
		return
	}
	// What follows the update is exposed anyway, and so are workers that cannot keep up.
	anywayNS := profile.SumNS(lo.Filter(a.notModel(), func(s *model.Sampled, _ int) bool { return s.Phase == "other" }))
	anywayNS += lo.SumBy(pools, func(phase string) float64 { return a.stalled[phase] })
	workers, _ := a.loaderWorkers()
	dataNS := a.left["data"]
	if workers > 0 {
		anywayNS, dataNS = anywayNS+dataNS, 0
	}
	ns, firstNS := a.idleNS-anywayNS, (a.hostOwnNS()-anywayNS)/a.Steps.Passes
	if ns < 1.5*firstNS || a.calls.readNS < (1-2*tolerance)*ns {
		return
	}
	l := &Loss{Cause: "too_many_syncs", Phase: "forward", Reason: EachMicroBatch, IsBound: true}
	loadingNS := a.drawIdle(min(dataNS, ns), "data")
	a.enter(l, loadingNS+a.drawHostWork(ns-loadingNS))
	a.explainSynchronizes(l)
	if loadingNS > ns/2 {
		l.sayf("Most of the idle time is loading, which the card's work would otherwise hide.")
	}
}

// synchronizes has the idle time that the host could have hidden by running ahead. That is no more than it waited.
func synchronizes(a *account) {
	l := &Loss{Cause: "too_many_syncs"}
	if c := a.captured; c != nil {
		l.Phase, _ = c.idleFor(trace.IdleForSynchronize)
		l.sayf("After waiting for the card, the host has nothing queued, and the card idles most in %s.", l.Phase)
		ns := min(c.idle[trace.IdleForSynchronize], a.idleNS/c.weight)
		a.pointAtSynchronize(a.enterCaptured(l, ns, ns))
		return
	}
	if a.steadyBusy == nil || a.lost("too_many_syncs") > 0 || a.outlastsTheQueue() {
		return
	}
	// Reading many values at once also saves an operation or two for each.
	ns := a.calls.readNS + a.calls.pinnedNS + 2*a.calls.synchronizes*min(a.callNS(), slowCallNS)
	if a.isOn("optimizer.counters_on_card") {
		ns += a.onHostNS("optimizer")
	}
	a.enterIdleTime(l, min(ns, a.idleNS))
	a.explainSynchronizes(l)
}

// callNS is the host's own time for each of its calls to CUDA.
func (a *account) callNS() float64 {
	return lo.SumBy(hostWork, a.Steps.PhaseNS) / max(a.calls.launches+a.calls.synchronizes, 1)
}

// outlastsTheQueue says that the card is idle for more launches than could have been queued in the host's waits.
func (a *account) outlastsTheQueue() bool {
	return max(a.calls.synchronizes, 1)*queueDepth*a.callNS() < 0.7*a.idleNS
}

func (a *account) explainSynchronizes(l *Loss) {
	waited := duration(a.calls.readNS + a.calls.pinnedNS)
	if count := int64(a.calls.synchronizes + 0.5); count > 0 {
		waited += ", in " + units.Counted(count, "synchronize")
	}
	l.sayf("The cards are %s busy. In a step the host waits for them for %s, and then has nothing queued.",
		percent(*a.steadyBusy), waited)
	if l.MeanNS > 2*(a.calls.readNS+a.calls.pinnedNS) && a.calls.synchronizes >= manySynchronizes {
		l.sayf("Each also takes an operation or two.")
	}
	a.pointAtSynchronize(l)
}

// pointAtSynchronize prefers a line in the model to the longest wait, which is usually the loop's one read of its loss.
func (a *account) pointAtSynchronize(l *Loss) {
	lines := a.waitingLines()
	switch at := slices.IndexFunc(lines, isInModel); {
	case a.commonestWait() != nil:
		a.pointAtCommonestWait(l)
	case a.calls.pinnedNS > a.calls.readNS:
		l.Reason = BlockingCopy
		l.pointAtWait(a.lineThatWaits(a.calls.pinnedNS))
	case at >= 0 && (at == 0 || lines[at].NS >= l.MeanNS/10):
		l.Reason = InModel
		l.pointAtWait(lines[at])
	default:
		if l.Reason == "" && a.calls.synchronizes >= manySynchronizes {
			l.Reason = ManyReads
		}
		l.pointAtWait(lo.FirstOrEmpty(lines))
	}
	isElsewhere := func(c *profile.Culprit) bool {
		return l.Where != nil && profile.Function(c.Frame) != profile.Function(*l.Where) && c.NS > l.MeanNS/2
	}
	if other, exists := lo.Find(lines, isElsewhere); exists {
		l.sayf("It also waits %s in %v.", duration(other.NS), other.Frame)
	}
	isInOptimizer := l.Phase == "optimizer" || len(lines) > 0 && passesThrough(lines[0].Sampled[0], "torch/optim/")
	if a.isOn("optimizer.counters_on_card") && isInOptimizer {
		l.Reason = CountersOnCard
		l.sayf("%s has its step counters on the card, and reads each with item().", a.Context["optimizer.class"])
	}
}

func (l *Loss) pointAtWait(c *profile.Culprit) {
	if c != nil {
		l.Where = &c.Frame
		l.sayf("It waits %s a step in %v.", duration(c.NS), c.Frame)
	}
}

// commonestWait is the line that the hook found, if the waits are many and too short for stack samples to place.
func (a *account) commonestWait() *trace.Frame {
	if a.calls.synchronizes < manySynchronizes || a.Steps.PhaseNS("gpu_wait") >= shortWaitNS*a.calls.synchronizes {
		return nil
	}
	return a.lineOf("torch.commonest_wait")
}

func (a *account) pointAtCommonestWait(l *Loss) {
	l.Where = a.commonestWait()
	// Python gives the hook its turn after a call, and an index or an `if` is none.
	l.sayf("Most of them are in %v, or in what runs just before it.", *l.Where)
	isInModel := a.isOn("torch.commonest_wait.in_model")
	switch a.Context["torch.commonest_wait"] {
	case "pageable_copy_ns":
		l.Reason = SmallCopies
	case "pinned_copy_ns":
		l.Reason = BlockingCopy
	default:
		l.Reason = lo.Ternary(isInModel, InModel, cmp.Or(l.Reason, ManyReads))
	}
	if isInModel {
		l.Phase = "forward"
	}
}
