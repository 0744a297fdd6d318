package event

import "github.com/gpuprof/gpuprof/tracer/trace"

// Shortage is the hook's word of a process's latest out-of-memory error. Its Phase is only what the stack shows.
type Shortage struct {
	trace.FailedRequest
	// Count is how many the process has had, and At is when. After many, not each one is told of at once.
	Count int64 `json:"count"`
	At    int64 `json:"at"`
	// These say that the model was in eval mode, and that every DataLoader had finished.
	EvalMode      bool `json:"eval_mode"`
	BetweenPasses bool `json:"between_passes"`
	// Ending is set when the hook says it again, at an exit that an exception has caused.
	Ending Ending `json:"ending"`
}

// Ending is what the exception that nobody caught has to do with a Shortage.
type Ending string

// It is that error, was raised while handling such an error, or is neither.
const Raised, Follows, Unrelated Ending = "raised", "follows", "other"
