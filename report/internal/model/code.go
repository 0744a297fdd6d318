package model

import "github.com/gpuprof/gpuprof/tracer/trace"

// Stages of a run that stand for a phase, beside PhaseNames, trace.StartupPhase and trace.OutsidePhase.
const (
	WarmupStage = "warmup"
	EvalStage   = trace.Eval
)

// What a thread may be doing other than running the code of its stack's own frame.
const (
	Collecting = "gc"
	Compiling  = "compile"
	Importing  = "import"
)

// Place is a line of code, with what was seen of it.
type Place struct {
	trace.Frame
	// Caller is the user's own frame above it. Call is what it calls for most of its time, and Innermost where that ends up.
	Caller    *trace.Frame `json:"caller"`
	Call      *trace.Frame `json:"call"`
	Innermost *trace.Frame `json:"innermost"`
	// Activity is set if that takes most of its time.
	Activity   *string  `json:"activity"`
	RunningPct *float64 `json:"running_pct"`
	Samples    int64    `json:"samples"`
}

// Hotspot is a line that holds some of a phase's time, over all ranks.
type Hotspot struct {
	Place
	Phase string `json:"phase"`
	Role  string `json:"role"`
	// Helper says that the model and other code both use the function. It then has a hotspot for each caller.
	Helper bool `json:"helper"`
	// SharePct is of a steady step, of the workers' time in those, or of another stage.
	SharePct      float64 `json:"share_pct"`
	PhaseSharePct float64 `json:"phase_share_pct"`
	// StepNS is its time in a mean steady step. For workers it is the sum over those of one rank.
	StepNS *int64 `json:"step_ns"`
}

// Python is what the sampled stacks say of the interpreter's own work, as means over ranks.
type Python struct {
	Samples int64 `json:"samples"`
	// GCStepNS is nil if no steady step was sampled.
	GCStepNS *int64 `json:"gc_step_ns"`
	// ImportNS is in start-up and warm-up, and CompileNS in the whole run.
	ImportNS  int64 `json:"import_ns"`
	CompileNS int64 `json:"compile_ns"`
	// RecompileNS is the part of CompileNS that is in steady steps. RecompileSteps are those of the rank that has most.
	RecompileNS    int64   `json:"recompile_ns"`
	RecompileSteps []int64 `json:"recompile_steps"`
	// GCSteps is the most steady steps in which one rank was seen to collect.
	GCSteps int64 `json:"gc_steps"`
}

// Sampled is the samples of all ranks that have one stack, phase and state.
type Sampled struct {
	*Stack
	// Phase is one of PhaseNames if it IsSteady, and else a stage.
	Phase                    string
	IsSteady, IsWorker, Slow bool
	Running                  *bool
	HoldsGIL, InGC           bool
	Count                    int64
	// NS is its time in a mean step if it IsSteady, and else in its stage.
	NS float64
	// It was seen in at least so many Steps, from FirstStep to LastStep.
	Steps, FirstStep, LastStep int64
}

// Stack is frames, with what they show.
type Stack struct {
	Frames trace.Frames
	// Users has the indices of the user's own frames, or else of the one that stands in for them.
	Users []int
	// Activity is Compiling, Importing or empty.
	Activity string
	// IsModel says that it passes through a module, autograd or compiled code, and InTorch that it ends in PyTorch.
	IsModel, InTorch bool
	// IsChore says that it ends in a library that logs, plots or talks to the network.
	IsChore bool
	// MayCallTensors says that its last frame could be calling an operation that has no frame of its own.
	MayCallTensors bool
	// IsIdle is true of a worker that waits to be given indices.
	IsIdle bool
}

// Line is where one rank, or one of its workers, spends some of its steps.
type Line struct {
	Phase          string
	IsWorker, Slow bool
	Frame, Caller  trace.Frame
}
