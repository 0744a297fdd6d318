package probes

import (
	"sync/atomic"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxAllocations = 1 << 17

// deviceMemory follows what a process holds from the driver's allocators.
type deviceMemory struct {
	sizes      map[uint64]int64
	live, peak int64
	// blind means that some allocations or frees went unseen.
	used, blind bool
	missedFirst atomic.Bool
}

func (m *deviceMemory) allocated(handle uint64, size int64) {
	m.used = true
	m.blind = m.blind || len(m.sizes) == maxAllocations
	if m.blind {
		m.sizes = nil
		return
	}
	if m.sizes == nil {
		m.sizes = map[uint64]int64{}
	}
	m.freed(handle)
	m.sizes[handle] = size
	m.live += size
	m.peak = max(m.peak, m.live)
}

func (m *deviceMemory) freed(handle uint64) {
	m.live -= m.sizes[handle]
	delete(m.sizes, handle)
}

func (m *deviceMemory) report(pid int32, whole bool) trace.DeviceMemory {
	if m.blind || m.missedFirst.Load() || !whole {
		return trace.DeviceMemory{PID: pid}
	}
	return trace.DeviceMemory{PID: pid, LiveBytes: new(m.live), PeakBytes: new(m.peak)}
}
