package hang

// Signs is what a process's recent stacks show.
type Signs struct {
	// MayTrain says that it has loaded PyTorch, and is no launcher, worker or helper.
	MayTrain bool
	// InTorch says that it is inside a call to PyTorch, and AwaitsCell that it is a notebook with nothing to run.
	InTorch, AwaitsCell bool
	// IsVaried says that it runs through many functions, and Spins that it runs round a few.
	IsVaried, Spins bool
	// MovedAt is when it last went from one part of PyTorch to another.
	MovedAt int64
}
