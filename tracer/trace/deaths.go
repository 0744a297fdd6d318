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
	PID       int32  `json:"pid"`
	ParentPID int32  `json:"parent_pid"`
	Role      string `json:"role"`
	// A child has its parent's Rank, WorldSize and Restart.
	Rank      *int32    `json:"rank"`
	WorldSize *int32    `json:"world_size"`
	Restart   *int32    `json:"restart"`
	Time      time.Time `json:"time"`
	Code      *int      `json:"code"`
	Signal    *string   `json:"signal"`
	// Its resident size when it had run for a second, and when it was last looked at.
	FirstRSSBytes *int64 `json:"first_rss_bytes"`
	LastRSSBytes  *int64 `json:"last_rss_bytes"`
}

// Growth is how one process's resident size has changed. Role is as in Death.
type Growth struct {
	PID           int32  `json:"pid"`
	Rank          *int32 `json:"rank"`
	Role          string `json:"role"`
	FirstRSSBytes int64  `json:"first_rss_bytes"`
	LastRSSBytes  int64  `json:"last_rss_bytes"`
}
