package model

import (
	"sort"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// LeastStepsForP99 is how many steps it takes for p99 to be other than the slowest.
const LeastStepsForP99 = 100

// LeastStepsForFindings is how many steady steps it takes to judge a step.
const LeastStepsForFindings = 5

// MaxProcesses bounds those that an accumulator follows one by one, at a few kilobytes each.
const MaxProcesses = 1 << 14

// OpeningSteps is how many steps warm-up is judged from, so any of them may turn out to be warm-up.
const OpeningSteps = 64

// Histogram says that Count[i] durations were about NS[i], which rises.
type Histogram struct {
	NS    []int64 `json:"ns"`
	Count []int64 `json:"count"`
}

// Tail explains the slowest steps.
type Tail struct {
	// EnoughSteps is false if p99 is just the slowest step.
	EnoughSteps bool `json:"enough_steps"`
	// Steps lists the slowest steps.
	Steps []SlowStep `json:"steps"`
	// Phase and GrewNS are the phase that grew in most of them, and its mean growth.
	Phase  *string `json:"phase"`
	GrewNS *int64  `json:"grew_ns"`
	// EverySteps is their period, and RecursWith is "checkpoint", "evaluation" or "epoch".
	EverySteps *int64  `json:"every_steps"`
	RecursWith *string `json:"recurs_with"`
	// Where is the code that slow steps run and others do not.
	Where *Place `json:"where"`
}

// SlowStep is a step, or the last of a stretch between synchronizes, and the rank and phase that made it slow.
type SlowStep struct {
	// These are a step, the rank that made it slow, its length, and the phase that grew.
	Step       int64  `json:"step"`
	Rank       *int32 `json:"rank"`
	Host       string `json:"host"`
	DurationNS int64  `json:"duration_ns"`
	Phase      string `json:"phase"`
	GrewNS     int64  `json:"grew_ns"`
}

// Stall is a step that took far longer than the others, and is one of few.
type Stall struct {
	SlowStep
	// ExcessNS is over the median step.
	ExcessNS int64
}

// Epochs is the steady steps in which the loader began a new pass, as means over ranks.
type Epochs struct {
	// Share is that of the steps which start one.
	Share float64
	Count float64
	// ExcessNS is how much longer each waits for data than other steps do.
	ExcessNS float64
}

// Late is a step in which a process spent much longer than it usually does outside backward and its waits.
type Late struct {
	Step     int64
	Host     string
	PID      int32
	Phase    string
	ExcessNS int64
	// WaitedNS is how much longer than it some other process waited in that step, as far as is known.
	WaitedNS int64
}

// Period is the steady steps of all processes whose numbers lie in a range.
type Period struct {
	FirstStep, LastStep int64
	// TypicalNS is the geometric mean, which a rare stall moves little.
	MeanNS, TypicalNS float64
	Extremes
	// PhasesNS has the means, in the order of PhaseNames. It takes in estimates for the steps that were not sampled.
	PhasesNS []float64
	// Sampled counts those of its Steps whose phases were measured on the same clock. SampledNS has their means.
	Steps, Sampled int64
	SampledNS      []float64
}

// Extremes is the quickest and the slowest of the steps From one To another.
type Extremes struct {
	From, To     int64
	MinNS, MaxNS int64
	Slowest      StepOf
}

// StepOf names a step of one process.
type StepOf struct {
	Step int64
	Host string
	PID  int32
}

// Cell is one process's means over a range of steps.
type Cell struct {
	FirstStep, LastStep int64
	// OwnNS is the part of a step in which it waited for neither its card nor its peers.
	StepNS, OwnNS float32
	// LeadNS also leaves out backward, where the hook cannot tell work from waiting, and saves.
	LeadNS float32
	// IsUnsampled says that none of its steps has phases on the GPU's clock, so that it has only StepNS.
	IsUnsampled bool
}

// Curve is a figure over time.
type Curve []Point

// At is a curve's value at a time, if it has one.
func (curve Curve) At(us int64) (float64, bool) {
	i := sort.Search(len(curve), func(i int) bool { return curve[i].ToUS > us })
	if i == len(curve) || curve[i].FromUS > us {
		return 0, false
	}
	return curve[i].Value, true
}

// Point is a mean from one Unix microsecond to another.
type Point struct {
	FromUS, ToUS int64
	Value        float64
}

// Uses lists what time is spent on, in order.
var Uses = []string{"startup", "warmup", "training", "evaluation", "checkpoint", "other"}

// UseNames has the words for Uses.
var UseNames = map[string]string{
	"startup":    "start-up",
	"warmup":     "warm-up",
	"training":   "training",
	"evaluation": "evaluation",
	"checkpoint": "checkpoints",
	"other":      "outside steps",
}

// Time says where a run's time went. Its uses add up to the whole.
type Time struct {
	Use
	// Uses is keyed by "startup", "warmup", "training", "evaluation", "checkpoint" and "other". With no steps there is
	// only "other".
	Uses map[string]Use `json:"uses"`
	// FinalEvaluationShare is the part of evaluation that no training followed.
	FinalEvaluationShare float64 `json:"-"`
	// Saves are those that training followed, after warm-up, in the process where they took longest.
	Saves Saves `json:"-"`
}

// Saves is some checkpoints, and the time after warm-up of the process that made them.
type Saves struct {
	Count    int64
	NS, OfNS float64
}

// Use is a part of the wall time, as the mean over nodes, and of the time of all cards.
type Use struct {
	// These are wall time as the mean over nodes, its share of the run, and the time of all cards.
	WallNS   int64    `json:"wall_ns"`
	SharePct float64  `json:"share_pct"`
	GPUHours *float64 `json:"gpu_hours"`
}

// Throughput is what the user said a step does, over what a steady step took.
type Throughput struct {
	trace.Workload
	// These are the rates of the whole job.
	TokensPerS  *float64 `json:"tokens_per_s"`
	SamplesPerS *float64 `json:"samples_per_s"`
	FLOPsPerS   *float64 `json:"flops_per_s"`
	// PeakFLOPsPerS and MFUPct are the peak of all its cards, and model FLOPs utilization.
	PeakFLOPsPerS *float64 `json:"peak_flops_per_s"`
	MFUPct        *float64 `json:"mfu_pct"`
}
