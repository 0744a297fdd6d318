package findings

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A healthy worker can copy much of Python's own heap, all at once: a full collection of garbage writes to some
	// 130 MiB of it in a job that has imported Transformers. So one must copy more than that, or do so gradually.
	leastCopiedBytes, leastCopyingBytes = 160 << 20, 48 << 20
	// samplingError is how far out a worker's figure may be, as a share of its parent's size.
	samplingError = 0.025
	// leastCopiedShare is of the job's memory.
	leastCopiedShare              = 0.1
	leastBlamedBytes, manyWorkers = 32 << 20, 8
)

// hostLeak finds new memory that the job keeps.
func (e *evidence) hostLeak(h model.Host) grower {
	history := h.History
	whole, kept := history.RSSBytes, history.RSSBytes
	if h.MemoryPeakBytes != nil {
		whole, kept = history.MemoryBytes, less(history.MemoryBytes, history.CopiedBytes)
		// Shared memory that was there already, and is only being paged in, adds nothing to the node's.
		jobs, _ := e.courseOf(history.ShmemBytes)
		if nodes, _ := e.courseOf(history.NodeShmemBytes); nodes.bytes() < jobs.bytes()/2 {
			kept = less(kept, history.ShmemBytes)
		}
	}
	leak, leaks := e.riseOf(kept)
	if !leaks {
		return grower{}
	}
	// The rate is the leak's, and it is the whole that meets the limit.
	all, _ := e.courseOf(whole)
	leak.first, leak.last = all.last-leak.bytes(), all.last
	found := leak.finding("The job's memory on "+h.Host, h.Host, h.MemoryLimitBytes)
	blameProcess(found.Finding, e.Report, leak.bytes())
	return found
}

// less takes a part from a curve, wherever that part was measured.
func less(whole, part model.Curve) model.Curve {
	rest := slices.Clone(whole)
	for i, p := range rest {
		value, _ := part.At((p.FromUS + p.ToUS) / 2)
		rest[i].Value -= value
	}
	return rest
}

// workersCopy finds forked workers that turn their parent's memory into copies of their own. That ends once all is
// copied, and starts again with each new worker, so it need not be a steady rise.
func (e *evidence) workersCopy(h model.Host) grower {
	each, all := e.usualPeak(h.History.WorkerCopiedBytes), e.usualPeak(h.History.CopiedBytes)
	memory := e.usualPeak(h.History.MemoryBytes)
	parents := max(lo.CountBy(e.Ranks, func(p model.Rank) bool { return p.Host == h.Host }), 1)
	chance := samplingError * (memory - all) / float64(parents)
	isGradual := each >= leastCopyingBytes && e.gradualRise(h.History.WorkerCopiedBytes) >= max(each/8, chance)
	if each < leastCopiedBytes+chance && !isGradual || all < max(leastGrowthBytes, leastCopiedShare*memory) {
		return grower{}
	}
	// Any growth that may have no end comes before one that has ended.
	found := grower{share: growthShare / 2 * all / max(memory, all), Finding: &model.Finding{
		ID:   "memory_growth",
		Host: &h.Host,
		Summary: fmt.Sprintf("Workers on %s copy what they share with their parent, which adds %s to the job's memory.",
			h.Host, size(all)),
		Evidence: fmt.Sprintf("It grew from %s to %s, and one worker has copied %s.",
			size(max(memory-all, 0)), size(memory), size(each)),
		Advice: "Keep the dataset in a numpy array, an Arrow table or a tensor that the workers only read. " +
			"In a list or dict of Python objects, each read writes a reference count, which copies its page.",
	}}
	whole, rises := e.courseOf(h.History.MemoryBytes)
	_, goesOn := e.courseOf(h.History.WorkerCopiedBytes)
	if goesOn = goesOn && rises; goesOn {
		found.share = max(found.share, whole.share())
		found.Evidence += fmt.Sprintf(" It is still growing, by %s a minute.", whole.perMinute())
	}
	switch limit := h.MemoryLimitBytes; {
	case limit == nil:
	// With every page copied, the job would take its summed RSS.
	case goesOn && e.usualPeak(h.History.RSSBytes) > float64(*limit):
		found.Evidence += whole.reaching(limit)
	default:
		found.Evidence += fmt.Sprintf(" Its limit is %s.", units.Size(*limit))
	}
	return found
}

// gradualRise is how much a curve rises in the steady steps, but for its largest jump.
func (e *evidence) gradualRise(curve model.Curve) float64 {
	const levels = 2 * parts
	_, values := e.whileSteady(curve)
	if len(values) < levels {
		return 0
	}
	medians, jump := stats.Medians(values, levels), 0.0
	// A sample may fall in the middle of it.
	for i := range levels - 2 {
		jump = max(jump, medians[i+2]-medians[i])
	}
	return medians[levels-1] - medians[0] - jump
}

// usualPeak is the top of a curve in the steady steps, but for a brief spike.
func (e *evidence) usualPeak(curve model.Curve) float64 {
	_, values := e.whileSteady(curve)
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[len(values)*19/20]
}

// blameProcess names the one that grew most, and corrects the advice where workers account for most of the growth.
func blameProcess(found *model.Finding, r *model.Report, grownBytes float64) {
	var theirs, workers int64
	var most *model.Growth
	for i, g := range r.Growth {
		// One that mostly paged in a file or shared memory has no part in a leak.
		if g.Host != *found.Host || g.Bytes() < min(g.LastRSSBytes-g.FirstRSSBytes, leastBlamedBytes) {
			continue
		}
		most = cmp.Or(most, &r.Growth[i])
		if g.Role != trace.MainProcess {
			theirs, workers = theirs+g.Bytes(), workers+1
		}
	}
	// Earlier releases weighed only those that died.
	for _, d := range r.Deaths {
		if most == nil && d.Host == *found.Host && d.Role != trace.MainProcess && trainerAt(r, d.Host, d.PID) == nil {
			theirs += growth(d)
		}
	}
	if most != nil {
		names := map[string]string{trace.MainProcess: "the training process", trace.LoaderWorker: "a loader's worker"}
		who := cmp.Or(names[most.Role], "a child process")
		if most.Rank != nil {
			who += fmt.Sprint(" of rank ", *most.Rank)
		}
		found.Evidence += fmt.Sprintf(" Most of the growth is in %s, pid %d, which grew by %s.",
			who, most.PID, units.Size(most.Bytes()))
	}
	switch {
	case float64(theirs) >= grownBytes/2:
		found.Evidence += fmt.Sprintf(" Loader workers or other children grew by %s.", units.Size(theirs))
		found.Advice = workerLeakAdvice
	case workers >= manyWorkers && most.AnonymousBytes != nil && most.Role != trace.MainProcess:
		// A recorder lists only a few, so the rest of the growth is in others like them.
		found.Advice = workerLeakAdvice
	}
}
