package findings

import (
	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// Less than a tenth of a card explains nothing in a job that has never had room, which would only fail a little later.
	largePart = 10
	// A leak must have taken a hundredth.
	leakedPart = 100
	// By its third step a job has made its optimizer's state and its buckets, and has had room for a step beside them.
	settledStep = 2
)

// fullCard is how a card was divided when a request failed. What is not known is 0.
type fullCard struct {
	trace.OutOfMemory
	total, limit, live int64
	// unused is the allocator's. outside is neither that allocator's nor free, and others is what NVML gave other processes.
	unused, outside, others int64
	// short is how much was lacking, and excess how much more it needed than earlier steps had had.
	short, excess int64
}

func divide(e trace.OutOfMemory) fullCard {
	c := fullCard{OutOfMemory: e, total: ptr.Deref(e.TotalBytes, 0), live: ptr.Deref(e.AllocatedBytes, 0)}
	requested, reserved := ptr.Deref(e.RequestedBytes, 0), ptr.Deref(e.ReservedBytes, 0)
	c.limit, c.unused = ptr.Deref(e.LimitBytes, c.total), reserved-c.live
	c.others = ptr.Deref(e.OthersBytes, 0)
	if e.FreeBytes != nil {
		c.outside = max(c.total-*e.FreeBytes-reserved, 0)
		c.short = requested - min(*e.FreeBytes, c.limit-reserved)
		c.others = min(c.others, c.outside)
	}
	if e.EarlierBytes != nil && e.AllocatedBytes != nil {
		c.excess = c.live + requested - *e.EarlierBytes
	}
	return c
}

// isCapped is true if the card had the room, and the job had forbidden itself to use it.
func (c fullCard) isCapped() bool {
	return c.limit < c.total && ptr.Deref(c.FreeBytes, 0) >= ptr.Deref(c.RequestedBytes, 0)
}

func (c fullCard) hadFitted() bool { return ptr.Deref(c.Step, 0) >= settledStep }

// explains is true of memory that would have made room, and is more than what else has changed.
func (c fullCard) explains(bytes int64) bool {
	isLarge := bytes >= c.limit/largePart
	if c.hadFitted() && c.EarlierBytes != nil {
		return bytes > 0 && bytes >= c.short && (bytes >= c.excess || isLarge && 2*bytes >= c.excess)
	}
	return bytes > 0 && bytes >= c.short && isLarge
}

func (c fullCard) leaks() bool {
	if c.Rise == nil {
		return false
	}
	// The last reading may be some steps old. With no figure for the card, the allocator's own must do.
	grown, size := c.Rise.Bytes, max(c.limit, ptr.Deref(c.EarlierBytes, 0))
	return 2*grown >= c.short && grown >= max(size/leakedPart, c.unused/2, c.others/4, c.excess/4)
}

func (c fullCard) isCrowdedOut() bool {
	if c.OtherPID == nil {
		return false
	}
	if c.FreeBytes == nil {
		// With no request, it may have been unable even to make a context.
		part := c.total / largePart
		return c.others >= lo.Ternary(c.RequestedBytes == nil, c.total-part, part)
	}
	return !c.isCapped() && c.others >= c.unused && c.others >= c.outside/2 && c.explains(c.others)
}

// isFragmented leaves out what graphs' private pools keep, which is unused and in no split block.
func (c fullCard) isFragmented() bool {
	isSplit := c.Expandable || 2*ptr.Deref(c.SplitBytes, 0) >= c.unused
	return isSplit && c.RequestedBytes != nil && c.explains(c.unused)
}

// CauseOf gives one of the causes that model.MemoryError lists, or nil if the figures do not tell.
func CauseOf(e trace.OutOfMemory) *string {
	c := divide(e)
	isUnexplained := c.explains(c.unused) && c.unused >= c.limit/largePart ||
		!c.isCapped() && c.explains(c.outside) && c.outside >= c.total/largePart
	switch {
	case c.leaks():
		return new(model.Leak)
	case c.isCrowdedOut():
		return new(model.OtherProcess)
	case c.isFragmented():
		return new(model.Fragmentation)
	case e.RequestedBytes == nil, e.TotalBytes == nil, isUnexplained:
		return nil
	case c.hadFitted():
		// These make the same requests whatever the batch.
		if c.excess <= 0 || e.Phase == "optimizer" || e.Phase == "checkpoint" || e.Phase == trace.OutsidePhase {
			return nil
		}
		return new(model.LargeBatch)
	case e.Phase == trace.Eval && *e.RequestedBytes < c.limit/largePart:
		return nil // With no steps, it may have served any number of batches.
	}
	return new(model.NeverFitted)
}
