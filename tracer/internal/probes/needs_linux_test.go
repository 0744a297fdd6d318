package probes

import (
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/bpf"
)

func TestAProgramIsProbedOnlyForWhatItNeeds(t *testing.T) {
	libtorch := &library{family: torch, sites: []bpf.Site{
		{Offset: 1, Role: bpf.RangeOpen},
		{Offset: 2, Role: bpf.RangeClose},
		{Offset: 3, Role: bpf.FrameOpen, Activity: bpf.Backward},
		{Offset: 4, Role: bpf.FrameOpen, Activity: bpf.GradientWait},
		{Offset: 5, Role: bpf.FrameOpen, Activity: bpf.CollectiveWait},
		{Offset: 6, Role: bpf.SaveStart},
	}}
	for n, want := range map[needs][]uint64{
		{}:                                   {1, 2, 3, 4, 5, 6},
		{hooked: true}:                       {3, 4, 5, 6},
		{hooked: true, backwardHooked: true}: {4, 5, 6},
		{usesNCCL: true}:                     {1, 2, 3, 5, 6},
		{helps: true}:                        {1, 3},
		{helps: true, hooked: true}:          nil,
	} {
		var got []uint64
		for _, site := range n.sitesIn(libtorch) {
			if got = append(got, site.Offset); n.helps != (site.Role == bpf.Tripwire) {
				t.Errorf("%+v has %+v", n, site)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%+v has probes at %v, want %v", n, got, want)
		}
	}
}
