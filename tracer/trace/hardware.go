package trace

// Hardware describes the node.
type Hardware struct {
	OS       *string `json:"os"`
	Kernel   string  `json:"kernel"`
	Arch     string  `json:"arch"`
	CPUModel *string `json:"cpu_model"`
	Sockets  *int    `json:"sockets"`
	Cores    *int    `json:"cores"`
	// OnlineCPUs counts the node's hardware threads, and CPUs those that gpuprof may run on.
	OnlineCPUs  *int   `json:"online_cpus"`
	CPUs        int    `json:"cpus"`
	NUMANodes   *int   `json:"numa_nodes"`
	MemoryBytes *int64 `json:"memory_bytes"`
	// FreeDiskBytes is the room for files where the run is written.
	FreeDiskBytes *int64 `json:"free_disk_bytes"`

	Driver       *string       `json:"driver"`
	Accelerators []Accelerator `json:"accelerators"`
	// IMEX is nil on a node that has neither a channel for it nor its configuration.
	IMEX  *IMEX      `json:"imex"`
	Ports []RDMAPort `json:"ports"`
}

// IMEX is the state of NVIDIA's service for sharing GPU memory between the nodes of an NVLink domain.
type IMEX struct {
	// Running is nil where other users' processes are hidden, as in a container.
	Running *bool `json:"running"`
	// Channels counts those that this user may open.
	Channels int `json:"channels"`
	// Nodes counts those that the service is configured to reach.
	Nodes *int `json:"nodes"`
}

// RDMAPort is an InfiniBand or RoCE port.
type RDMAPort struct {
	Device    string   `json:"device"`
	Port      int      `json:"port"`
	LinkLayer *string  `json:"link_layer"`
	State     *string  `json:"state"`
	RateGbps  *float64 `json:"rate_gbps"`
	NUMANode  *int     `json:"numa_node"`
}
