package steps

import (
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
)

const (
	// Fetches closer than groupGap are one batch: some trainers fetch all their
	// micro-batches up front.
	groupGap        = int64(2 * time.Millisecond)
	maxGroupFetches = 4096
	// firstPipelineDepth is how many batches may wait for a first backward pass.
	firstPipelineDepth = 16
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
	var current batch
	training := false
	flush := func() {
		if len(current) > 0 && training {
			later++
		} else if len(current) > 0 {
			leading = append(leading, current)
		}
		current = nil
	}
	for _, i := range intervals {
		switch {
		case i.activity == event.Backward || i.activity == event.Optimizer:
			flush()
			training = true
		case i.activity == event.Fetch && i.outermost:
			if len(current) > 0 && (i.start-current.end() >= groupGap || len(current) == maxGroupFetches) {
				flush()
			}
			current = append(current, i)
		}
	}
	flush()
	return leading, later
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
	// Evaluation so quick that it ran into the step's own group. Two more
	// fetches than usual may be just the ends of passes.
	if usual := p.previous.firstFetches; usual > 0 && p.previous.backwards == backwards && len(own[0]) > usual+2 {
		cut := len(own[0]) - usual
		eval, own[0] = append(eval, own[0][:cut]), own[0][cut:]
	}
	return eval, own
}

// withoutEndsOfPasses drops the first and last of batches if they look like the
// fetch that finds a loader exhausted, which has no mark of its own. It is
// taken for one if it is all there is, or if it is unlike the batches between.
// next is when whatever follows the batches starts.
func withoutEndsOfPasses(batches []batch, next int64) []batch {
	if len(batches) == 0 || len(batches) == 1 && len(batches[0]) == 1 {
		return nil
	}
	fetch, work := make([]int64, len(batches)), make([]int64, len(batches))
	for i, b := range slices.Backward(batches) {
		fetch[i], work[i], next = b.end()-b.start(), next-b.end(), b.start()
	}
	usualFetch, usualWork := median(fetch), median(work)
	hasty := func(i int) bool {
		return len(batches[i]) == 1 && (3*fetch[i] < usualFetch || 3*work[i] < usualWork)
	}
	from, to := 0, len(batches)
	// The end of a pass is slow where it has workers to stop or logs to write;
	// a first batch may be slow for good reasons.
	if last := to - 1; hasty(last) || len(batches[last]) == 1 && (fetch[last] > 3*usualFetch || work[last] > 3*usualWork) {
		to--
	}
	if to > 1 && hasty(0) {
		from++
	}
	return batches[from:to]
}

func median(values []int64) int64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// closeEvals makes a row of each of eval that is a real batch. next is when
// whatever follows them starts.
func (p *process) closeEvals(eval []batch, next int64) {
	for _, b := range withoutEndsOfPasses(eval, next) {
		end := next
		if i := slices.IndexFunc(eval, func(other batch) bool { return other.start() > b.start() }); i >= 0 {
			end = eval[i].start()
		}
		p.closeEval(b, end)
	}
}

// closeOldEval decides batches that have waited too long to be a pipeline's,
// so that a long evaluation reaches the disk while it runs.
func (p *process) closeOldEval() {
	if !p.fed || len(p.updates) > 0 || len(p.cycles.list) > 0 || p.now-p.cursor < patience {
		return
	}
	depth := firstPipelineDepth
	if p.previous.leadingBatches > 0 {
		depth = p.previous.leadingBatches + 3 // Enough are left to tell the end of the pass by.
	}
	leading, _ := batches(p.closed)
	for i := 0; i < len(leading)-depth && p.now-leading[i+1].start() >= patience; i++ {
		p.closeEval(leading[i], leading[i+1].start())
	}
}

// closeTrailingEval decides the batches after the last update. The very last
// fetch either ended a pass or began something whose end was not seen.
func (p *process) closeTrailingEval() {
	leading, _ := batches(p.closed)
	if len(leading) == 0 {
		return
	}
	last := leading[len(leading)-1]
	eval := leading[:len(leading)-1]
	if len(last) > 2 {
		eval, last = append(eval, last[:len(last)-1]), last[len(last)-1:]
	}
	p.closeEvals(eval, last.start())
}
