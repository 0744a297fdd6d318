package model

import "github.com/gpuprof/gpuprof/tracer/trace"

// Finding is something that is wrong with a run. What does not apply to it, or was not measured, is nil.
type Finding struct {
	// ID is the kind of finding; see docs/findings.md.
	ID string `json:"id"`
	// These are where it applies.
	Attempt *int         `json:"attempt"`
	Rank    *int32       `json:"rank"`
	Host    *string      `json:"host"`
	Phase   *string      `json:"phase"`
	Where   *trace.Frame `json:"where"`
	// GPUs lists the UUIDs of the throttled cards.
	GPUs []string `json:"gpus"`
	// These are the finding in words.
	Summary  string `json:"summary"`
	Evidence string `json:"evidence"`
	Advice   string `json:"advice"`
	// CostNS and StepCostNS are the time lost over the run, and in a step.
	CostNS     *int64 `json:"cost_ns"`
	StepCostNS *int64 `json:"step_cost_ns"`
	// Basis is "measured" if fixing it would save that time, or "upper_bound" if it may save less.
	Basis *CostBasis `json:"basis"`
	// Prediction is nil unless it takes a part of each step. A saved report has none.
	Prediction *Prediction `json:"-"`
}
