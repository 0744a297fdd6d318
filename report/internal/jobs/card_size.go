package jobs

import (
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
)

// measureCardSize fills in how large the node's cards are, and how large they had to be.
func (r *Row) measureCardSize(own *model.Report) {
	sizes := stats.Measured(own.GPUs, func(g model.GPU) *int64 { return g.MemoryTotalBytes })
	if len(sizes) == 0 || len(sizes) < len(own.GPUs) {
		return
	}
	r.GPUMemoryBytes = new(slices.Min(sizes))
	if own.Memory.HasPeak() {
		r.GPUMemoryPeakBytes = own.Memory.PeakAllocatedBytes
		r.GPUMemoryNeededBytes = neededBytes(own, slices.Max(sizes))
	}
}

// neededBytes is nil unless every process that trained was measured. A job that met an error for want of memory, even
// one that it caught, has fitted itself to its card.
func neededBytes(own *model.Report, cardBytes int64) *int64 {
	all := slices.Clone(own.Memory.Others)
	for _, rank := range own.Ranks {
		all = append(all, ptr.Deref(rank.Memory, model.Allocator{}))
	}
	isUnknown := func(a model.Allocator) bool { return a.PeakAllocatedBytes == nil || ptr.Deref(a.LimitBytes, 0) <= 0 }
	if own.OutOfMemory != nil || slices.ContainsFunc(all, isUnknown) {
		return nil
	}
	var needed int64
	var pools []model.Allocator
	for _, a := range all {
		held := *a.PeakAllocatedBytes
		if a.OutsideBytes == nil {
			pools = append(pools, a)
		} else {
			held = ptr.Deref(a.PeakReservedBytes, held)
			needed = max(needed, held+*a.OutsideBytes)
		}
		// A limit that is a fraction of the card shrinks with it.
		needed = max(needed, stats.Round(float64(held)*float64(cardBytes)/float64(*a.LimitBytes)))
	}
	// NVML also sees the processes that the hook did not.
	for _, g := range own.GPUs {
		if g.MemoryPeakBytes == nil {
			return nil
		}
		needed = max(needed, withoutSpare(*g.MemoryPeakBytes, pools))
	}
	return &needed
}

// withoutSpare takes from a card's use the part of a preallocated pool that held nothing, if the card can have had one.
func withoutSpare(used int64, pools []model.Allocator) int64 {
	sizeOf := func(a model.Allocator) int64 { return ptr.Deref(a.PeakReservedBytes, *a.LimitBytes) }
	if len(pools) == 0 || slices.ContainsFunc(pools, func(a model.Allocator) bool { return sizeOf(a) > used }) {
		return used
	}
	return used - max(lo.Min(lo.Map(pools, func(a model.Allocator, _ int) int64 {
		return sizeOf(a) - *a.PeakAllocatedBytes
	})), 0)
}

// smallerCard is empty unless every node's cards had room to spare.
func smallerCard(rows []Row) string {
	needed := most(rows, func(r Row) *int64 { return r.GPUMemoryNeededBytes })
	sizes := stats.Measured(rows, func(r Row) *int64 { return r.GPUMemoryBytes })
	if needed == nil || len(sizes) == 0 || float64(*needed) >= spareShare*float64(slices.Min(sizes)) {
		return ""
	}
	enough := int64(math.Ceil(headroom * float64(*needed) / (1 << 30)))
	if enough<<30 >= slices.Min(sizes) {
		return ""
	}
	return fmt.Sprintf("a smaller card would do: one with %d GiB has room for it, though it may be slower.", enough)
}
