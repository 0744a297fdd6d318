package cardmemory

import "testing"

func TestTheOutputOfAGrowingBatchIsNoLeak(t *testing.T) {
	for peakPerStep, isLeak := range map[int64]bool{8: true, 250: false} {
		var h history
		for step := range int64(40) {
			h.peak = new(2000 + step*peakPerStep)
			h.add(step, step, 1000+step*8)
		}
		if got := h.rise(); (got != nil) != isLeak {
			t.Errorf("with a peak that grows by %d a step, the rise is %+v", peakPerStep, got)
		}
	}
}
