package trace

import "time"

// Job is who a job is to its scheduler. What the scheduler did not say is nil.
type Job struct {
	// Scheduler is "slurm" or "nomad".
	Scheduler string `json:"scheduler"`
	// ID, Name and User are as the scheduler gives them.
	ID   string  `json:"id"`
	Name *string `json:"name"`
	User *string `json:"user"`
	// Queue and Step are Slurm's partition and step, or Nomad's namespace and task.
	Queue *string `json:"queue"`
	Step  *string `json:"step"`
	// Tasks and Requeues are the Slurm step's number of tasks, and how often the job was requeued.
	Tasks    *int32 `json:"tasks"`
	Requeues *int32 `json:"requeues"`
	// ArrayID and Index are its Slurm array, and its place in that or in a Nomad group.
	ArrayID *string `json:"array_id"`
	Index   *string `json:"index"`
	// Group and Allocation are Nomad's task group and allocation.
	Group      *string `json:"group"`
	Allocation *string `json:"allocation"`
	// Cluster and Account are Slurm's cluster or Nomad's region, and Slurm's account.
	Cluster *string `json:"cluster"`
	Account *string `json:"account"`
	// ExitCode is what Slurm told the epilog, as "STATUS:SIGNAL". A cancelled or timed-out job has "0:0" too.
	ExitCode *string `json:"exit_code"`
	// State is how Slurm says the job ended, such as "COMPLETED", "CANCELLED" or "TIMEOUT". Only its hooks learn it.
	State *string `json:"state"`
}

// Progress is how far a training process has come.
type Progress struct {
	// These are the process and the job's size.
	Host      string `json:"host"`
	PID       int32  `json:"pid"`
	Rank      *int32 `json:"rank"`
	WorldSize *int32 `json:"world_size"`
	// These are the steps taken, and the fetches and backward passes begun.
	Steps          int64 `json:"steps"`
	Fetches        int64 `json:"fetches"`
	BackwardPasses int64 `json:"backward_passes"`
	// Collectives counts the NCCL collectives queued, or Gloo waits begun. It is nil unless all were seen.
	Collectives *int64 `json:"collectives"`
	// Phase and Ended are its last phase, which may be "eval" or "startup", and whether it has exited.
	Phase string `json:"phase"`
	Ended bool   `json:"ended"`
}

// Hang is a time in which no rank made progress.
type Hang struct {
	// StalledNS and UsualStepNS are its length, and a step's, which is 0 before the third step.
	StalledNS   int64 `json:"stalled_ns"`
	UsualStepNS int64 `json:"usual_step_ns"`
	// Resumed is whether the job went on.
	Resumed bool `json:"resumed"`
	// Absent is the rank that never arrived, if one can be told.
	Absent *Progress `json:"absent"`
	// Ranks and Stacks are every rank that could be seen, and where the threads were when the hang was found.
	Ranks  []Progress   `json:"ranks"`
	Stacks []StackGroup `json:"stacks"`
}

// Values of Death.Role.
const (
	// A MainProcess loaded PyTorch or CUDA, or trained, and is a rank or has no parent that did.
	MainProcess = "main"
	// A LoaderWorker has the name that PyTorch gives those. In older releases it is a ChildProcess.
	LoaderWorker = "loader_worker"
	ChildProcess = "child"
)

// Death is a process of the job that a signal killed, or that exited with another status than 0.
type Death struct {
	// PID and ParentPID are the process and its parent.
	PID       int32 `json:"pid"`
	ParentPID int32 `json:"parent_pid"`
	// Role is "main", "loader_worker" or "child".
	Role string `json:"role"`
	// These are as in the "steps" table. A child has its parent's.
	Rank      *int32 `json:"rank"`
	WorldSize *int32 `json:"world_size"`
	Restart   *int32 `json:"restart"`
	// These are when and how it ended.
	Time   time.Time `json:"time"`
	Code   *int      `json:"code"`
	Signal *string   `json:"signal"`
	// FirstRSSBytes and LastRSSBytes are its resident size after a second, and when last seen.
	FirstRSSBytes *int64 `json:"first_rss_bytes"`
	LastRSSBytes  *int64 `json:"last_rss_bytes"`
}

// Growth is how one process's resident size has changed. Role is as in Death.
type Growth struct {
	// These are the process, as for a death.
	PID  int32  `json:"pid"`
	Rank *int32 `json:"rank"`
	Role string `json:"role"`
	// FirstRSSBytes and LastRSSBytes are its resident size at first, and the most since.
	FirstRSSBytes int64 `json:"first_rss_bytes"`
	LastRSSBytes  int64 `json:"last_rss_bytes"`
	// AnonymousBytes is how much it grew without mapped files and shared memory.
	AnonymousBytes *int64 `json:"anonymous_bytes"`
}

// Bytes is how much it grew, without what it only paged in if that is known.
func (g Growth) Bytes() int64 {
	if g.AnonymousBytes != nil {
		return *g.AnonymousBytes
	}
	return g.LastRSSBytes - g.FirstRSSBytes
}
