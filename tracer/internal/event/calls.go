package event

import (
	"math/bits"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// CountCall adds one call to a row.
func CountCall(call *trace.Call, latencyNS int64) {
	call.Count++
	call.TotalNS += latencyNS
	middle := bucketMiddle(latencyNS)
	at, found := slices.BinarySearch(call.LatencyNS, middle)
	if !found {
		call.LatencyNS = slices.Insert(call.LatencyNS, at, middle)
		call.LatencyCount = slices.Insert(call.LatencyCount, at, 0)
	}
	call.LatencyCount[at]++
}

// bucketMiddle rounds as the probes do: to 16 buckets an octave, and not at all below 32 ns.
func bucketMiddle(ns int64) int64 {
	shift := max(bits.Len64(uint64(ns))-5, 0)
	return ns>>shift<<shift + 1<<shift/2
}
