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
	// AwaitingGPU keeps a CPU running, since CUDA spins, and computes nothing.
	AwaitingGPU = "gpu_wait"
)

// Place is a line of code, with what was seen of it.
type Place struct {
	trace.Frame
	// These are the user's frame above it, the call beneath it, and where that ends up. Each is nil unless one has most
	// of the time.
	Caller    *trace.Frame `json:"caller"`
	Call      *trace.Frame `json:"call"`
	Innermost *trace.Frame `json:"innermost"`
	// Activity is "gc", "compile", "import" or "gpu_wait", if that takes most of its time.
	Activity *string `json:"activity"`
	// RunningPct and Samples are the share of its samples that were running, and their number.
	RunningPct *float64 `json:"running_pct"`
	Samples    int64    `json:"samples"`
}

// Hotspot is a line that holds some of a phase's time, over all ranks.
type Hotspot struct {
	Place
	// Phase is a steady step's phase, or "startup", "warmup", "eval" or "outside". Role is "main" or "worker".
	Phase string `json:"phase"`
	Role  string `json:"role"`
	// Helper is true if the model and other code both call the function. It is then listed for each caller.
	Helper bool `json:"helper"`
	// SharePct and PhaseSharePct are its shares of a step and of its phase. For workers and outside steady steps, both
	// are of that time alone.
	SharePct      float64 `json:"share_pct"`
	PhaseSharePct float64 `json:"phase_share_pct"`
	// StepNS is its time in a mean steady step, summed over one rank's workers.
	StepNS *int64 `json:"step_ns"`
}

// Python is what the sampled stacks say of the interpreter's own work, as means over ranks.
type Python struct {
	Samples int64 `json:"samples"`
	// GCStepNS is the garbage collector's time in a mean steady step.
	GCStepNS *int64 `json:"gc_step_ns"`
	// ImportNS and CompileNS are imports outside steady steps, and all time in PyTorch's, Triton's and JAX's compilers.
	ImportNS  int64 `json:"import_ns"`
	CompileNS int64 `json:"compile_ns"`
	// RecompileNS and RecompileSteps are compiling in steady steps, and those steps on the rank with most.
	RecompileNS    int64   `json:"recompile_ns"`
	RecompileSteps []int64 `json:"recompile_steps"`
	// GCSteps is the most steady steps in which one rank collected garbage.
	GCSteps int64 `json:"gc_steps"`
}

// Sampled is the samples of all ranks that have one stack, phase and state.
type Sampled struct {
	*Stack
	// Phase is one of PhaseNames if it IsSteady, and else a stage.
	Phase                     string
	IsSteady, IsWorker, Slow  bool
	Running                   *bool
	HoldsGIL, InGC, AwaitsGPU bool
	Count                     int64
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
	// InLoggingOrNetwork says that it ends in a library that logs, plots or talks to the network.
	InLoggingOrNetwork bool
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
