package event

import (
	"testing"
)

// The buckets are those of bucket() in bpf/c/calls.h.
func TestLatenciesFallInTheProbesBuckets(t *testing.T) {
	for latency, want := range map[int64]int64{0: 0, 31: 31, 32: 33, 33: 33, 34: 35, 1023: 1008, 1024: 1056, 1087: 1056, 1088: 1120, 1 << 30: 33 << 25} {
		if got := bucketMiddle(latency); got != want {
			t.Errorf("%d ns is in the bucket of %d, want %d", latency, got, want)
		}
	}
}
