package model

import "github.com/gpuprof/gpuprof/tracer/trace"

// Finding is something that is wrong with a run. What does not apply to it, or was not measured, is nil.
type Finding struct {
	ID      string       `json:"id"`
	Attempt *int         `json:"attempt"`
	Rank    *int32       `json:"rank"`
	Host    *string      `json:"host"`
	Phase   *string      `json:"phase"`
	Where   *trace.Frame `json:"where"`
	// GPUs has the UUIDs of the cards that are throttled.
	GPUs     []string `json:"gpus"`
	Summary  string   `json:"summary"`
	Evidence string   `json:"evidence"`
	Advice   string   `json:"advice"`
	// CostNS is the time lost over the run, and StepCostNS in a step.
	CostNS     *int64 `json:"cost_ns"`
	StepCostNS *int64 `json:"step_cost_ns"`
}
