package budget

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const (
	marks, launch, memcpy, alloc = 0, 1, 2, 3
	tick                         = int64(200 * time.Millisecond)
	quantum                      = int64(250 * time.Microsecond)
	leastPause                   = int64(250 * time.Millisecond)
)

// simulation drives an account as the recorder does. demand is the fraction of
// time that a function's probes would take if they were attached.
type simulation struct {
	*Account
	// worst is the largest share of any ten seconds that probes took.
	worst   float64
	windows int
}

func simulate(fraction float64, length int64, demand func(now int64) [4]float64) simulation {
	s := simulation{Account: New(fraction, 1<<launch|1<<memcpy|1<<alloc, 0)}
	random := rand.New(rand.NewPCG(1, 2))
	var spent [64]int64
	var history []int64
	var inHorizon, next, last, windowEnd, windowCost int64
	headroom := s.Headroom()
	for now := quantum; now <= length; now += quantum {
		var cost int64
		for function, share := range demand(now) {
			more := int64(share * float64(quantum))
			switch sampled := s.Sampled.Has(uint8(function)); {
			case sampled && now > windowEnd:
				continue
			case sampled:
				windowCost += more
				s.trials[function].cost += float64(more) * float64(next-last) / float64(s.WindowLength())
			case function != marks:
				headroom -= more
			}
			spent[function] += more
			cost += more
		}
		if history, inHorizon = append(history, cost), inHorizon+cost; len(history) > int(horizon/quantum) {
			history, inHorizon = history[1:], inHorizon-history[0]
		}
		s.worst = max(s.worst, float64(inHorizon)/float64(horizon))
		if now%tick == 0 || headroom < 0 {
			s.Observe(now, func(function uint8) int64 { return spent[function] })
			s.Demote()
			headroom = s.Headroom()
		}
		if s.Sampled != 0 && now >= next && s.Affords() {
			if s.windows++; s.windows > 1 {
				s.Closed(windowCost)
			}
			for function := range (s.Sampled &^ s.Promote()).All {
				s.Estimated(function, 0)
			}
			last, next, windowEnd, windowCost = now, now+s.Pause(leastPause, random.Float64()), now+s.WindowLength(), 0
		}
	}
	return s
}

func steady(shares [4]float64) func(int64) [4]float64 {
	return func(int64) [4]float64 { return shares }
}

func TestAnyTenSecondsStayWithinTheBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		fraction := rapid.SampledFrom([]float64{0.005, 0.01, 0.05}).Draw(t, "budget")
		markShare := fraction * rapid.Float64Range(0, 0.5).Draw(t, "marks")
		share := rapid.SampledFrom([]float64{0, 0.0005, 0.002, 0.005, 0.01, 0.05, 0.3})
		regimes := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) [4]float64 {
			return [4]float64{markShare, share.Draw(t, "launch"), share.Draw(t, "memcpy"), share.Draw(t, "alloc")}
		}), 1, 6).Draw(t, "regimes")
		lasts := int64(rapid.SampledFrom([]time.Duration{7 * time.Millisecond, 700 * time.Millisecond, 4 * time.Second, 13 * time.Second}).Draw(t, "lasts"))
		s := simulate(fraction, 40*second, func(now int64) [4]float64 { return regimes[int(now/lasts)%len(regimes)] })
		if s.worst > fraction {
			t.Errorf("probes took %.3f%% of ten seconds", 100*s.worst)
		}
	})
}

func TestOnlyTheHotFunctionIsSampled(t *testing.T) {
	s := simulate(0.01, 60*second, steady([4]float64{0.001, 0.3, 0.001, 0.0001}))
	if s.Sampled != 1<<launch || s.windows < 100 {
		t.Errorf("sampled %b in %d windows", s.Sampled, s.windows)
	}
	if got := s.Statement().Peak; math.Abs(got-s.worst) > 0.15*s.worst {
		t.Errorf("the statement's peak is %v, and the true one %v", got, s.worst)
	}
}

func TestWhatFitsIsNeverSampled(t *testing.T) {
	for fraction, shares := range map[float64][4]float64{0.01: {0.001, 0.003, 0.001, 0.001}, 1: {0.2, 0.7}} {
		if s := simulate(fraction, 30*second, steady(shares)); s.windows > 0 {
			t.Errorf("budget %v: %d windows", fraction, s.windows)
		}
	}
}

func TestMarksThatOverrunAreNeitherSampledNorHidden(t *testing.T) {
	s := simulate(0.01, 30*second, steady([4]float64{0.03, 0.3, 0.0001}))
	if got := s.Statement(); s.Sampled != 1<<launch || s.windows < 5 || got.Unsampled < 0.027 || s.worst > 0.033 {
		t.Errorf("sampled %b in %d windows; %+v", s.Sampled, s.windows, got)
	}
}

func TestCooledFunctionIsPromoted(t *testing.T) {
	s := simulate(0.01, 40*second, func(now int64) [4]float64 {
		if now < second {
			return [4]float64{launch: 0.3, memcpy: 0.3}
		}
		return [4]float64{launch: 0.3, memcpy: 0.0002}
	})
	if s.Sampled != 1<<launch {
		t.Errorf("sampled %b", s.Sampled)
	}
}

func TestScaleUndoesTheProbesOwnSlowing(t *testing.T) {
	const window, period, call, probe = 3_000_000, 300_000_000, 5000, 10_000
	const seen = window / (call + probe)
	if got, want := seen*Scale(window, period, seen*probe), float64(seen+(period-window)/call); math.Abs(got-want) > 1 {
		t.Errorf("estimated %v calls, want %v", got, want)
	}
}
