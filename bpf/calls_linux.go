package bpf

import (
	"errors"
	"sync/atomic"

	"github.com/cilium/ebpf"
)

// Calls is a number of calls to one function that took about the same time.
type Calls struct {
	PID int32
	// Anchor is a time before the calls returned, with no mark in between.
	Anchor   int64
	Function uint8
	Captured bool
	// Communicator is set for NCCL calls. Thread and Window are for sampled ones.
	Communicator   uint64
	Thread, Window uint32
	// LatencyNS is the middle of a bucket 1/16 of an octave wide. It and TotalNS
	// are without the probe's own share.
	LatencyNS                               int64
	Count, Failures, TotalNS, Bytes, CostNS int64
}

const (
	callsPerBatch = 1024
	sliceNS       = 1 << 27
)

// Calls hands over the calls that returned before the previous time that it was
// called, and no anchor earlier than through will follow. The pause between two
// calls is what lets a running probe finish with the table that is emptied.
func (p *Probes) Calls(visit func(Calls)) (through int64, err error) {
	open := atomic.LoadUint64(&p.settings.OpenTable)
	table := p.objects.CallsOdd
	if open&1 == 1 {
		table = p.objects.CallsEven
	}
	if p.keys == nil {
		p.keys, p.sums = make([]probesCallKey, callsPerBatch), make([]probesCallSums, callsPerBatch)
	}
	var cursor ebpf.MapBatchCursor
	for err == nil {
		var n int
		n, err = table.BatchLookupAndDelete(&cursor, p.keys, p.sums, nil)
		for i, key := range p.keys[:n] {
			sums := &p.sums[i]
			visit(Calls{
				PID:          int32(key.Pid),
				Anchor:       int64(key.Anchor),
				Function:     key.Function,
				Captured:     key.Captured != 0,
				Communicator: key.Handle,
				Thread:       key.Thread,
				Window:       key.Window,
				LatencyNS:    bucketMiddle(key.Bucket),
				Count:        int64(sums.Count),
				Failures:     int64(sums.Failures),
				TotalNS:      int64(sums.TotalNs),
				Bytes:        int64(sums.Bytes),
				CostNS:       int64(sums.CostNs),
			})
		}
	}
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		err = nil
	}
	through, p.switched = p.switched&^(sliceNS-1), Now()
	atomic.StoreUint64(&p.settings.OpenTable, open+1)
	return through, err
}

func bucketMiddle(bucket uint16) int64 {
	shift := max(int(bucket)/16-1, 0)
	return (int64(bucket)-16*int64(shift))<<shift + 1<<shift/2
}
