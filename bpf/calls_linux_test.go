package bpf

import (
	"math"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func loaded(t *testing.T, multi bool) *Probes {
	if os.Geteuid() != 0 || testing.Short() {
		tracertest.Skip(t, "this test needs root")
	}
	p, err := load(multi, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

// calibrationCalls empties both tables.
func calibrationCalls(t rapid.TB, p *Probes) (calls []Calls) {
	for range 2 {
		if _, err := p.Calls(func(c Calls) { calls = append(calls, c) }); err != nil {
			t.Fatal(err)
		}
	}
	return calls
}

func TestPerfEventsCountEveryCall(t *testing.T) {
	p := loaded(t, false)
	calibrationCalls(t, p)
	start := Now()
	p.Calibrate()
	var count int64
	for _, c := range calibrationCalls(t, p) {
		if count += c.Count; int(c.PID) != os.Getpid() || c.Failures != 0 || c.Anchor > Now() || c.Anchor < start-sliceNS {
			t.Errorf("%+v", c)
		}
	}
	// Two stubs are timed calls, and each is warmed by one more.
	if want := int64(2 * (callsPerRound + 1)); count != want {
		t.Errorf("counted %d calls, want %d", count, want)
	}
}

func TestCostsAreMeasured(t *testing.T) {
	began := Now()
	s := loaded(t, false).settings
	fitsInTheTimeTaken := s.Pair[1]*callsPerRound < uint64(Now()-began)
	isOrdered := s.Entry[0] < s.Entry[1] && s.Inside[0] < s.Pair[0] && s.Inside[1] < s.Pair[1]
	if s.Entry[0] < 50 || !isOrdered || !fitsInTheTimeTaken {
		t.Errorf("%+v", *s)
	}
}

// Changing the share that is taken out moves latencies across many buckets.
func TestBucketsAreWithinAThirtiethOfTheirCalls(t *testing.T) {
	p := loaded(t, false)
	rapid.Check(t, func(t *rapid.T) {
		calibrationCalls(t, p)
		p.settings.Inside[0], p.settings.Inside[1] = rapid.Uint64Range(0, 1000).Draw(t, "emulated"), rapid.Uint64Range(0, 15000).Draw(t, "stepped")
		p.Calibrate()
		for _, c := range calibrationCalls(t, p) {
			if mean := float64(c.TotalNS) / float64(c.Count); math.Abs(float64(c.LatencyNS)-mean) > mean/30 {
				t.Errorf("calls of %v ns are in the bucket of %d", mean, c.LatencyNS)
			}
		}
	})
}

func TestBucketMiddlesRiseSteadily(t *testing.T) {
	for bucket := uint16(32); bucket < 900; bucket++ {
		if ratio := float64(bucketMiddle(bucket+1)) / float64(bucketMiddle(bucket)); ratio <= 1.03 || ratio >= 1.07 {
			t.Fatalf("bucket %d is %v times bucket %d", bucket+1, ratio, bucket)
		}
	}
}

// A function's old link is still coming off when its first sampling window opens.
func TestACallThroughTwoLinksIsInFlightOnce(t *testing.T) {
	p := loaded(t, false)
	site := p.stubs[0]
	site.Function = 1
	if _, err := p.self.Links(ownBinary)([]Site{site}); err != nil {
		t.Fatal(err)
	}
	calibrationCalls(t, p)
	p.self.Sample(1 << 1)
	p.self.Window(7, 0, math.MaxInt64)
	p.Calibrate()
	var count int64
	for _, c := range calibrationCalls(t, p) {
		count += c.Count
	}
	if want := int64(2 * (callsPerRound + 1)); count != want || p.self.InFlight() != 0 {
		t.Errorf("counted %d calls of %d, and %d seem not to have returned", count, want, p.self.InFlight())
	}
}
