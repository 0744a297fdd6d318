package steps

import (
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/median"
)

const (
	// Fetches closer than groupGap are one batch: some trainers fetch all their
	// micro-batches up front.
	groupGap        = int64(2 * time.Millisecond)
	maxGroupFetches = 4096
)

// batch is a group of fetches.
type batch []interval

func (b batch) start() int64 { return b[0].start }
func (b batch) end() int64   { return b[len(b)-1].end }

// shape is how a training step used its batches. The last step's shape tells a
// pipeline's early forward passes from evaluation.
type shape struct {
	leadingBatches, firstFetches, backwards, updates int
}

// batches groups the outermost fetches among intervals. The leading ones come
// before any sign of an update.
func batches(intervals []interval) (leading []batch, later int) {
	var all []batch
	isTraining, mayJoin := false, false
	for _, i := range intervals {
		switch last := len(all) - 1; {
		case i.activity == event.Backward || i.activity == event.Optimizer:
			isTraining, mayJoin = true, false
		case !isBatch(i):
		case mayJoin && i.start-all[last].end() < groupGap && len(all[last]) < maxGroupFetches:
			all[last] = append(all[last], i)
		case isTraining:
			all, mayJoin, later = append(all, batch{i}), true, later+1
		default:
			all, mayJoin = append(all, batch{i}), true
		}
	}
	return all[:len(all)-later], later
}

// splitBatches divides a step's leading batches into evaluation and its own.
func (p *process) splitBatches(leading []batch, later, backwards int) (eval, own []batch) {
	if len(leading) == 0 {
		return nil, nil
	}
	// Each batch that trains needs a backward pass of its own.
	keep := min(max(backwards-later, 1), len(leading))
	if last := p.previous; last.leadingBatches == 1 || last.leadingBatches > 1 && last.backwards == backwards {
		keep = min(keep, last.leadingBatches)
	}
	eval, own = slices.Clone(leading[:len(leading)-keep]), leading[len(leading)-keep:]
	// A group that a stall broke in two.
	for usual := p.previous.firstFetches; len(eval) > 0 && p.previous.backwards == backwards; eval = eval[:len(eval)-1] {
		before := eval[len(eval)-1]
		if len(before)+len(own[0]) > min(usual, backwards) {
			break
		}
		own[0] = slices.Concat(before, own[0])
	}
	// Evaluation so quick that it ran into the step's own group. Two more
	// fetches than usual may be just the ends of passes.
	if usual := p.previous.firstFetches; usual > 0 && p.previous.backwards == backwards && len(own[0]) > usual+2 {
		cut := len(own[0]) - usual
		eval, own[0] = append(eval, own[0][:cut]), own[0][cut:]
	}
	return eval, own
}

// isForNextStep reports whether a marked function made a batch between the forward and
// the backward pass, as nanoGPT does to keep the GPU fed. The forward pass is then before it.
func (p *process) isForNextStep(b batch) bool {
	at := slices.IndexFunc(p.closed, func(i interval) bool { return i.activity == event.Backward && i.start >= b.end() })
	if !b[0].declared || at < 0 {
		return false
	}
	gap := p.closed[at].start - b.end()
	return gap < groupGap && 4*gap < b.start()-p.cursor
}

// withoutEndsOfPasses gives the range of batches that leaves out the first and
// last if they look like the fetch that finds a loader exhausted. It is
// taken for one if it is all there is, or if it is unlike the batches between.
// next is when whatever follows the batches starts.
func withoutEndsOfPasses(batches []batch, next int64) (from, to int) {
	if len(batches) == 0 || len(batches) == 1 && len(batches[0]) == 1 {
		return 0, 0
	}
	fetch, work := make([]int64, len(batches)), make([]int64, len(batches))
	for i, b := range slices.Backward(batches) {
		fetch[i], work[i], next = b.end()-b.start(), next-b.end(), b.start()
	}
	usualFetch, usualWork := median.High(fetch), median.High(work)
	hasty := func(i int) bool {
		return len(batches[i]) == 1 && (3*fetch[i] < usualFetch || 3*work[i] < usualWork)
	}
	to = len(batches)
	// A loader that fetches one ahead, as Accelerate's does, starts with two fetches and ends before its last batch.
	if first := batches[0]; len(first) == 2 && to > 2 && 3*(first[0].end-first[0].start) >= usualFetch && 3*work[to-1] >= usualWork &&
		work[to-1] <= 3*usualWork {
		return 0, to
	}
	// The end of a pass is slow where it has workers to stop or logs to write;
	// a first batch may be slow for good reasons.
	if last := to - 1; hasty(last) || len(batches[last]) == 1 && (fetch[last] > 3*usualFetch || work[last] > 3*usualWork) {
		to--
	}
	if to > 1 && hasty(0) {
		from++
	}
	return from, to
}

// startsEpoch goes by the fetch that finds a loader exhausted, and by the making of an iterator, which other steps lack.
func (p *process) startsEpoch(intervals []interval) bool {
	n := count(intervals, event.Fetch)
	// A loop may fetch in only some of its steps.
	usual := max(min(p.fetchCounts[0], p.fetchCounts[1]), 1)
	isKnown := p.trainRows >= int64(len(p.fetchCounts))
	p.fetchCounts = [2]int{p.fetchCounts[1], n}
	return isKnown && n > usual
}

// areDropped is true of fetches with next to no work between them, as when a job that resumes skips what it has seen.
func areDropped(fetches []interval) bool {
	// On a busy machine, Python and the probes alone can take over 200 µs between two fetches.
	const leastFetches, leastWork, fetchesPerWork = 4, int64(500 * time.Microsecond), 5
	if len(fetches) < leastFetches {
		return false
	}
	var took, work []int64
	for i, next := range fetches[1:] {
		took, work = append(took, fetches[i].end-fetches[i].start), append(work, next.start-fetches[i].end)
	}
	return median.High(work) < leastWork && fetchesPerWork*median.High(work) < median.High(took)
}

// skipDroppedBatches leaves those before the first step to start-up.
func (p *process) skipDroppedBatches(end int64, backwards int) {
	if p.trainRows > 0 || p.resumed {
		return
	}
	leading, later := batches(p.until(end))
	fetches := slices.Concat(leading...)
	if dropped := len(fetches) - max(backwards-later, 1); dropped > 0 && areDropped(fetches[:dropped]) {
		p.advance(fetches[dropped].start)
	}
}
