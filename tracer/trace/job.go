package trace

// Job is who a job is to its scheduler. What the scheduler did not say is nil.
type Job struct {
	// Scheduler is "slurm" or "nomad".
	Scheduler string  `json:"scheduler"`
	ID        string  `json:"id"`
	Name      *string `json:"name"`
	User      *string `json:"user"`
	// Queue is Slurm's partition or Nomad's namespace, and Step Slurm's step or Nomad's task.
	Queue *string `json:"queue"`
	Step  *string `json:"step"`
	// Tasks is how many a Slurm step has.
	Tasks    *int32  `json:"tasks"`
	Requeues *int32  `json:"requeues"`
	ArrayID  *string `json:"array_id"`
	// Index is its place in a Slurm array or a Nomad group.
	Index      *string `json:"index"`
	Group      *string `json:"group"`
	Allocation *string `json:"allocation"`
	Cluster    *string `json:"cluster"`
	Account    *string `json:"account"`
	// ExitCode is what Slurm told its epilog, as STATUS:SIGNAL. That is 0:0 for a job that was cancelled or ran out of time too.
	ExitCode *string `json:"exit_code"`
}

// Progress is how far a training process has come.
type Progress struct {
	Host      string `json:"host"`
	PID       int32  `json:"pid"`
	Rank      *int32 `json:"rank"`
	WorldSize *int32 `json:"world_size"`
	Steps     int64  `json:"steps"`
	// These count those begun. Collectives is nil unless all were seen.
	Fetches        int64  `json:"fetches"`
	BackwardPasses int64  `json:"backward_passes"`
	Collectives    *int64 `json:"collectives"`
	// Phase is the one that it is in or, if it has Ended, was.
	Phase string `json:"phase"`
	Ended bool   `json:"ended"`
}

// Hang is a time in which no rank made progress.
type Hang struct {
	StalledNS int64 `json:"stalled_ns"`
	// UsualStepNS is 0 for a hang before the third step.
	UsualStepNS int64 `json:"usual_step_ns"`
	// Resumed is true if the job went on afterwards.
	Resumed bool `json:"resumed"`
	// Absent is the rank that never arrived where the others wait, if one can be told.
	Absent *Progress `json:"absent"`
	// Ranks has those of every recorder that could be seen.
	Ranks []Progress `json:"ranks"`
	// Stacks says where they were when the hang was found.
	Stacks []StackGroup `json:"stacks"`
}
