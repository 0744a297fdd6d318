package bpf

import (
	"errors"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"github.com/samber/lo"
)

// CallsKey is what the calls in one histogram of latencies have in common.
type CallsKey struct {
	PID int32
	// Anchor is a time before the calls returned, with no mark in between.
	Anchor   int64
	Function uint8
	Captured bool
	// Communicator is set for NCCL calls. Thread and Window are for sampled ones.
	Communicator   uint64
	Thread, Window uint32
}

// Calls is a number of calls to one function that took about the same time.
type Calls struct {
	CallsKey
	// LatencyNS is the middle of a bucket 1/16 of an octave wide. It and TotalNS
	// are without the probe's own share.
	LatencyNS                               int64
	Count, Failures, TotalNS, Bytes, CostNS int64
}

const sliceNS = 1 << 27

// Calls hands over the calls that returned before the previous time that it was
// called, and no anchor earlier than through will follow. The pause between two
// calls is what lets a running probe finish with the table that is emptied.
func (p *Probes) Calls(visit func(Calls)) (through int64, err error) {
	open := atomic.LoadUint64(&p.settings.OpenTable)
	table := lo.Ternary(open&1 == 1, p.objects.CallsEven, p.objects.CallsOdd)
	err = inBatches(table.BatchLookupAndDelete, func(key *probesCallKey, sums *probesCallSums) {
		visit(Calls{
			CallsKey: CallsKey{
				PID: int32(key.Pid), Anchor: int64(key.Anchor), Function: key.Function, Captured: key.Captured != 0,
				Communicator: key.Handle, Thread: key.Thread, Window: key.Window,
			},
			LatencyNS: bucketMiddle(key.Bucket),
			Count:     int64(sums.Count),
			Failures:  int64(sums.Failures),
			TotalNS:   int64(sums.TotalNs),
			Bytes:     int64(sums.Bytes),
			CostNS:    int64(sums.CostNs),
		})
	})
	through, p.switched = p.switched&^(sliceNS-1), Now()
	atomic.StoreUint64(&p.settings.OpenTable, open+1)
	return through, err
}

func bucketMiddle(bucket uint16) int64 {
	shift := max(int(bucket)/16-1, 0)
	return (int64(bucket)-16*int64(shift))<<shift + 1<<shift/2
}

// Sweep deletes what released processes left in the maps: their threads, and the
// calls that they died in. Left to be evicted, these could push out a live one's.
func (p *Probes) Sweep() {
	if !p.hasFreedSlots {
		return
	}
	p.hasFreedSlots = false
	live := lo.Invert(p.generations)
	deleteIf[uint64](p.objects.Threads, func(t *probesThread) bool { return !lo.HasKey(live, t.Generation) })
	deleteIf[probesFlightKey](p.objects.Flights, func(f *probesFlight) bool { return p.generations[f.Site.Slot] == 0 })
}

func deleteIf[K, V any](table *ebpf.Map, stale func(*V) bool) {
	_ = inBatches(table.BatchLookup, func(key *K, value *V) {
		if stale(value) {
			_ = table.Delete(key)
		}
	})
}

type batchLookup func(cursor *ebpf.MapBatchCursor, keys, values any, opts *ebpf.BatchOptions) (int, error)

// inBatches visits a whole map. A walk by key would start again whenever a probe deleted that key.
func inBatches[K, V any](lookup batchLookup, visit func(*K, *V)) (err error) {
	const batch = 128
	keys, values := make([]K, batch), make([]V, batch)
	for cursor := new(ebpf.MapBatchCursor); err == nil; {
		var n int
		n, err = lookup(cursor, keys, values, nil)
		for i := range n {
			visit(&keys[i], &values[i])
		}
	}
	return lo.Ternary(errors.Is(err, ebpf.ErrKeyNotExist), nil, err)
}
