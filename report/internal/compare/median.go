// Package compare reads runs and says how they differ: in their circumstances, and in whether steps
// got slower, given that runs of the same code differ too. docs/check.md gives the method.
package compare

import (
	"fmt"
	"math"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

const (
	// LeastSteps is how many steady steps each run must have.
	LeastSteps = 20
	// z95 is the standard normal's 95th percentile.
	z95 = 1.644854
	// Two runs of the same code are taken to differ by this much, until repeats show that it is more.
	betweenRuns = 0.01
)

// Verdict is the outcome of a comparison, or of several. A greater one prevails.
type Verdict int

// The verdicts.
const (
	Pass Verdict = iota
	CannotTell
	Fail
)

func (v Verdict) String() string { return []string{"pass", "cannot tell", "fail"}[v] }

// MarshalText gives the verdict's name in JSON.
func (v Verdict) MarshalText() ([]byte, error) {
	return []byte([]string{"pass", "cannot_tell", "fail"}[v]), nil
}

// Unfit says why a run cannot be compared, or is empty.
func Unfit(r *model.Report) string {
	switch s := &r.Steps; {
	case s.Duration == nil || s.Duration.P50NS <= 0 || s.Duration.MeanNS <= 0:
		return "has no training steps"
	case s.Steady < LeastSteps:
		return fmt.Sprintf("has %d steady steps, and a comparison needs %d", s.Steady, LeastSteps)
	case s.P50ErrorPct == nil || s.Autocorrelation == nil:
		return "synchronizes too seldom to show how its steps vary"
	}
	return ""
}

// Change is how the median step moved, as ratios. The truth is above Low, and below High, each with 95% confidence.
type Change struct {
	BaseNS, RunNS, Ratio, Low, High float64
}

// Against gives the verdict for a tolerance such as 0.05.
func (c Change) Against(tolerance float64) Verdict {
	switch {
	case c.Low > 1+tolerance:
		return Fail
	case c.High <= 1+tolerance:
		return Pass
	}
	return CannotTell
}

// side is some runs of the same code, on a logarithmic scale.
type side struct {
	n, mean, squares float64
	// variance is what one run's median would have if runs differed no more than is assumed.
	variance float64
}

func sideOf(runs []*model.Report) (s side) {
	s.n = float64(len(runs))
	level := func(r *model.Report) float64 { return math.Log(float64(r.Steps.Duration.P50NS)) }
	for _, r := range runs {
		s.mean += level(r) / s.n
		s.variance += (square(*r.Steps.P50ErrorPct/100) + square(betweenRuns)/2) / s.n
	}
	s.squares = lo.SumBy(runs, func(r *model.Report) float64 { return square(level(r) - s.mean) })
	return s
}

// Median compares runs that are not Unfit, at least one a side.
func Median(baselines, runs []*model.Report) Change {
	base, run := sideOf(baselines), sideOf(runs)
	// The assumption counts as one repeat, and is also a floor.
	repeats := base.n + run.n - 2
	seen := ((base.variance+run.variance)/2 + base.squares + run.squares) / (1 + repeats)
	margin := z95 * math.Sqrt(max(base.variance/base.n+run.variance/run.n, seen*(1/base.n+1/run.n)))
	change := run.mean - base.mean
	return Change{math.Exp(base.mean), math.Exp(run.mean), math.Exp(change), math.Exp(change - margin), math.Exp(change + margin)}
}

func square(x float64) float64 { return x * x }
