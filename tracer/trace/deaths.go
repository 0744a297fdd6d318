package trace

import "time"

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
}
