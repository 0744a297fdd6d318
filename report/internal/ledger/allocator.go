package ledger

import (
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Why memory goes back to the driver. With no reason, the job empties the cache.
const (
	// LibraryEmpties says that the call of empty_cache is not in the user's code.
	LibraryEmpties Reason = "a library empties"
	Retries        Reason = "retries"
	// RetriesThoughExpandable is for a job that has expandable segments already.
	RetriesThoughExpandable Reason = "retries though expandable"
)

// allocatorChurn is for memory that goes back to the driver, and is then asked for again.
func allocatorChurn(a *account) {
	emptying := a.passingThrough(func(f trace.Frame) bool { return f.Function == "empty_cache" && f.In("torch/") })
	retries, freed := a.reading("allocator_retries"), a.reading("segments_freed")
	if a.steadyBusy == nil || a.lost("cudnn_search") > 0 || emptying == nil && retries+freed == 0 {
		return
	}
	l := &Loss{Cause: "allocator_churn"}
	hostNS, isExpandable := max(a.calls.allocatorNS, profile.SumNS(emptying)), a.isOn("torch.expandable_segments")
	// Expandable segments are mapped and unmapped by calls that are not timed, after a plain synchronize.
	if isExpandable && retries > 0 {
		hostNS += a.calls.readNS * min(retries, 1)
	}
	if freed > 0 {
		l.sayf("In a mean step the allocator frees %s segments, and the host spends %s on that and on allocating again.",
			units.Rate(freed), duration(hostNS))
	}
	c := a.roles.Culprit(emptying, 0)
	if retries > 0 && profile.SumNS(emptying) < hostNS/10 {
		c, l.Reason = a.lineThatWaits(hostNS), Retries
		l.sayf("It finds the card full %s times a step, and each time waits for the card and empties its cache.",
			units.Rate(retries))
		if isExpandable {
			l.Reason = RetriesThoughExpandable
		}
	}
	if l.Reason == "" && c != nil && c.Call != nil && !c.Call.In("torch/") {
		l.Reason = LibraryEmpties
	}
	if c != nil {
		l.Where = &c.Frame
		l.sayf("That happens in %v.", c.Frame)
	}
	takeAll(emptying)
	a.enterWait(l, min(hostNS, a.spareIdleNS()))
	// The first free also empties the card's queue, as the loop's own synchronizes would then do instead.
	l.IsBound = l.Reason != "" && l.Reason != LibraryEmpties || a.calls.synchronizes >= 0.5 && hostNS > (1+tolerance)*l.MeanNS
}
