package probes

import (
	"sync/atomic"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxAllocations = 1 << 17

// deviceMemory follows what a process holds from the driver's allocators.
type deviceMemory struct {
	held       map[uint64]allocation
	live, peak int64
	// blind means that some allocations or frees went unseen.
	used, blind bool
	missedFirst atomic.Bool
}

type allocation struct {
	size int64
	// references counts the frees that it takes to give the memory back.
	references int
}

// allocated takes a size of 0 for a further reference to a handle.
func (m *deviceMemory) allocated(handle uint64, size int64) {
	if size == 0 {
		if known, isHeld := m.held[handle]; isHeld {
			m.held[handle] = allocation{known.size, known.references + 1}
		}
		return
	}
	m.used = true
	m.blind = m.blind || len(m.held) == maxAllocations
	if m.blind {
		m.held = nil
		return
	}
	if m.held == nil {
		m.held = map[uint64]allocation{}
	}
	m.live += size - m.held[handle].size
	m.held[handle] = allocation{size, 1}
	m.peak = max(m.peak, m.live)
}

func (m *deviceMemory) freed(handle uint64) {
	known := m.held[handle]
	if known.references > 1 {
		m.held[handle] = allocation{known.size, known.references - 1}
		return
	}
	m.live -= known.size
	delete(m.held, handle)
}

func (m *deviceMemory) report(pid int32, whole bool) trace.DeviceMemory {
	if m.blind || m.missedFirst.Load() || !whole {
		return trace.DeviceMemory{PID: pid}
	}
	return trace.DeviceMemory{PID: pid, LiveBytes: new(m.live), PeakBytes: new(m.peak)}
}
