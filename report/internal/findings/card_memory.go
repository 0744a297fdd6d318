package findings

import (
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// Live tensors are counted exactly, so less growth will do than for other memory.
	leastLeakBytes, leastCells = 32 << 20, 8
	// A leak must be so many times the usual change from one reading to the next, as batches of different sizes make.
	overScatter = 4
)

// leak is a steady rise in a process's live tensors.
type leak struct {
	rise
	of      model.Rank
	perStep float64
	cells   []model.MemoryCell
}

func hasHistory(p model.Rank) bool { return p.Memory != nil && len(p.Memory.History) > 0 }

func live(c model.MemoryCell, _ int) float64 { return float64(c.AllocatedBytes) }

// leakOf tries all the steady steps, and then their second half.
func (e *evidence) leakOf(p model.Rank, _ int) (leak, bool) {
	if !hasHistory(p) {
		return leak{}, false
	}
	// In a sweep, each model may be larger than the one before.
	start := max(p.Warmup, lo.LastOrEmpty(e.Steps.Stretches))
	cells := lo.DropWhile(p.Memory.History, func(c model.MemoryCell) bool { return c.FirstStep < start })
	if l, leaks := leakIn(p, cells); leaks {
		return l, true
	}
	// What is kept for an epoch and then freed only climbs back to where it was.
	early, late := cells[:len(cells)/2], cells[len(cells)/2:]
	l, leaks := leakIn(p, late)
	return l, leaks && l.last-lo.Max(lo.Map(early, live)) >= l.bytes()/2
}

func leakIn(p model.Rank, cells []model.MemoryCell) (l leak, leaks bool) {
	values := lo.Map(cells, live)
	first, last, rises := steadyRise(values)
	if !rises || len(cells) < leastCells {
		return l, false
	}
	steps := lo.Map(cells, func(c model.MemoryCell, _ int) float64 { return float64(c.FirstStep+c.LastStep) / 2 })
	middles := stats.Medians(steps, parts)
	l = leak{rise{first: first, last: last}, p, (last - first) / max(middles[parts-1]-middles[0], 1), cells}
	scatter := median.Of(lo.Times(len(cells)-1, func(i int) float64 {
		return math.Abs(values[i+1] - values[i] - l.perStep*(steps[i+1]-steps[i]))
	}))
	return l, l.bytes() >= max(leastLeakBytes, overScatter*scatter) && l.weight() >= growthShare
}

// weight is the growth as a share of the tensors, or of the room that is left if that is less.
func (l leak) weight() float64 {
	room := ptr.Deref(l.of.Memory.HeadroomBytes, math.MaxInt64)
	return max(l.share(), l.bytes()/max(float64(room), 1))
}

// filling says when the peak of a step would meet the allocator's limit.
func (l leak) filling() string {
	m, latest := l.of.Memory, l.cells[len(l.cells)-1]
	if m.LimitBytes == nil {
		return ""
	}
	// A peak from long ago says nothing of what a step needs beyond what it keeps.
	room, when := *m.LimitBytes-latest.AllocatedBytes, "by"
	lately := l.cells[len(l.cells)*(parts-1)/parts].FirstStep
	at := ptr.Deref(m.PeakAt, model.PeakAt{})
	if m.HeadroomBytes != nil && (ptr.Deref(at.Step, -1) >= lately || ptr.Deref(at.Phase, "") == trace.Ending) {
		room, when = *m.HeadroomBytes, "near"
	}
	step := latest.LastStep + int64(math.Ceil(float64(max(room, 0))/l.perStep))
	return fmt.Sprintf(" At that rate it fills its %s %s step %s.", units.Size(*m.LimitBytes), when, units.Count(step))
}

// tensorsLeak names the process whose live tensors grow fastest. A cache that grows around them is no leak.
func (e *evidence) tensorsLeak() grower {
	leaks := lo.FilterMap(e.Ranks, e.leakOf)
	if len(leaks) == 0 {
		return grower{}
	}
	worst := lo.MaxBy(leaks, func(a, b leak) bool { return a.weight() > b.weight() })
	found := grower{share: worst.weight(), Finding: &model.Finding{
		ID:       "memory_growth",
		Host:     &worst.of.Host,
		Evidence: fmt.Sprintf("They grew from %s to %s.%s", size(worst.first), size(worst.last), worst.filling()),
		Advice:   keptAdvice + " Keep a number or a copy on the CPU instead.",
	}}
	card := "the card"
	if rank := worst.of.Rank; rank != nil && e.WorldSize() > 1 {
		found.Rank, card = rank, fmt.Sprintf("the card of rank %d", *rank)
		ranks := lo.UniqBy(leaks, func(l leak) int32 { return ptr.Deref(l.of.Rank, *rank) })
		if len(ranks) > 1 {
			found.Evidence += fmt.Sprintf(" They grow on %s too.", units.Counted(len(ranks)-1, "other rank"))
		}
	}
	found.Summary = fmt.Sprintf("Live tensors on %s keep growing, by %s a step.", card, size(worst.perStep))
	return found
}

// cardLeak goes by NVML's total. Where the card's allocators were read, it speaks only of what lies outside them.
func (e *evidence) cardLeak(g model.GPU) grower {
	total, rises := e.riseOf(g.History.MemoryBytes)
	if !rises {
		return grower{}
	}
	found := total.finding("The memory of card "+g.ShortName(), g.Host, g.MemoryTotalBytes)
	readers := lo.Filter(e.Ranks, func(p model.Rank, _ int) bool {
		mayUse := p.Rank == nil || len(g.Ranks) == 0 || slices.Contains(g.Ranks, *p.Rank)
		return p.Host == g.Host && mayUse && hasHistory(p)
	})
	if len(readers) == 0 {
		return found
	}
	if lo.SumBy(readers, reservedRange) > total.bytes()/2 {
		return grower{}
	}
	found.Evidence += " The growth is outside the job's allocator."
	found.Advice = "See with nvidia-smi whether another process grows. " +
		"If not, look for a library that allocates for itself, such as CuPy or a video decoder."
	return found
}

// reservedRange is the most that an allocator can have grown by.
func reservedRange(p model.Rank) float64 {
	sizes := stats.Measured(p.Memory.History, func(c model.MemoryCell) *int64 { return c.ReservedBytes })
	if len(sizes) == 0 {
		return math.Inf(1)
	}
	return float64(slices.Max(sizes) - slices.Min(sizes))
}
