package trace

// Hardware describes the node.
type Hardware struct {
	// These are the distribution, the kernel's release, Go's name for the architecture, and the CPU.
	OS       *string `json:"os"`
	Kernel   string  `json:"kernel"`
	Arch     string  `json:"arch"`
	CPUModel *string `json:"cpu_model"`
	// These are the node's sockets, cores and hardware threads.
	Sockets    *int `json:"sockets"`
	Cores      *int `json:"cores"`
	OnlineCPUs *int `json:"online_cpus"`
	// CPUs counts the hardware threads that gpuprof may run on.
	CPUs int `json:"cpus"`
	// NUMANodes and MemoryBytes are the NUMA nodes that have CPUs, and the RAM, whatever a cgroup allows.
	NUMANodes   *int   `json:"numa_nodes"`
	MemoryBytes *int64 `json:"memory_bytes"`
	// FreeDiskBytes is the room in doctor's "--dir", or in the run directory at the start.
	FreeDiskBytes *int64 `json:"free_disk_bytes"`

	// Driver is the NVIDIA driver's version.
	Driver *string `json:"driver"`
	// Accelerators lists NVML's cards, and then the PCI bus's other GPUs and accelerators.
	Accelerators []Accelerator `json:"accelerators"`
	// IMEX is NVIDIA's service for sharing GPU memory between nodes, or nil if the node has none of its files.
	IMEX *IMEX `json:"imex"`
	// Ports lists the InfiniBand and RoCE ports.
	Ports []RDMAPort `json:"ports"`
}

// IMEX is the state of NVIDIA's service for sharing GPU memory between the nodes of an NVLink domain.
type IMEX struct {
	// Running is whether a process is named "nvidia-imex", or nil where processes are hidden.
	Running *bool `json:"running"`
	// Channels and Nodes are the channels that this user may open, and the nodes configured.
	Channels int  `json:"channels"`
	Nodes    *int `json:"nodes"`
}

// RDMAPort is an InfiniBand or RoCE port.
type RDMAPort struct {
	// These are as sysfs has them. A port that is down has no rate.
	Device    string   `json:"device"`
	Port      int      `json:"port"`
	LinkLayer *string  `json:"link_layer"`
	State     *string  `json:"state"`
	RateGbps  *float64 `json:"rate_gbps"`
	NUMANode  *int     `json:"numa_node"`
}
