package model

import "github.com/gpuprof/gpuprof/tracer/trace"

// The causes of an Entry that are no finding's id.
const (
	// Compute is useful work.
	Compute = "compute"
	// Unexplained is time that nothing measured shows to be either useful or lost.
	Unexplained = "unexplained"
)

// CostBasis says how far a cost can be trusted as a prediction of the gain.
type CostBasis string

// A measured cost is what fixing its cause would save. An upper bound is the most that it could.
const (
	Measured   CostBasis = "measured"
	UpperBound CostBasis = "upper_bound"
)

// Entry is the part of a mean step that one cause owns.
type Entry struct {
	// Cause is a finding's id, "compute" for useful work, or "unexplained".
	Cause string `json:"cause"`
	// These are where it applies, as far as is known.
	Phase *string      `json:"phase"`
	Rank  *int32       `json:"rank"`
	Where *trace.Frame `json:"where"`
	// StepNS and Basis are its time, and whether that is "measured" or an "upper_bound".
	StepNS int64     `json:"step_ns"`
	Basis  CostBasis `json:"basis"`
}

// Prediction is what a step would take with one finding fixed.
type Prediction struct {
	// Finding is its id.
	Finding string `json:"finding"`
	// These are the mean step as it is and as it would be, and the ratio of the two.
	StepNS      int64   `json:"step_ns"`
	FixedStepNS int64   `json:"fixed_step_ns"`
	Speedup     float64 `json:"speedup"`
	// Basis is "measured", or "upper_bound" if the gain may be smaller.
	Basis CostBasis `json:"basis"`
	// NextLimit is what would or might set the pace then: "loader" or "host".
	NextLimit *string `json:"next_limit"`
}

// TimeOf is the part of the mean step that the ledger gives to a cause.
func (r *Report) TimeOf(cause string) (ns float64) {
	for _, e := range r.Ledger {
		if e.Cause == cause {
			ns += float64(e.StepNS)
		}
	}
	return ns
}
