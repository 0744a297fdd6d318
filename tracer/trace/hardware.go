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

// Accelerator is a card of the node, whether or not the job uses it.
type Accelerator struct {
	// Vendor and Name are from NVML, or else "pci.ids", or else the PCI ids.
	Vendor string  `json:"vendor"`
	Name   *string `json:"name"`
	// PCIAddress and NUMANode are where it sits, as sysfs has them.
	PCIAddress *string `json:"pci_address"`
	NUMANode   *int    `json:"numa_node"`
	// NearestNIC is the closest RDMA device by PCI topology or, on a node with none, the closest Ethernet device. It is
	// nil if none is closest.
	NearestNIC *string `json:"nearest_nic"`
	// Profiled is whether the card answers NVML, from which the rest comes. It is false with no driver, or if a
	// container hides the card.
	Profiled bool `json:"profiled"`

	// Index and UUID are as NVML gives them. The index may not be CUDA's.
	Index *int    `json:"index"`
	UUID  *string `json:"uuid"`
	// MemoryBytes and ComputeCapability are the card's own. Memory is nil where it is shared with the CPU.
	MemoryBytes       *int64  `json:"memory_bytes"`
	ComputeCapability *string `json:"compute_capability"`
	// These are the enforced and default power limits, and the highest clock.
	PowerLimitW        *float64 `json:"power_limit_w"`
	DefaultPowerLimitW *float64 `json:"default_power_limit_w"`
	MaxSMClockMHz      *float64 `json:"max_sm_clock_mhz"`
	// GPM and MIG are whether NVML can measure the card's work, and whether MIG is on.
	GPM *bool `json:"gpm"`
	MIG *bool `json:"mig"`
	// MIGInstances lists the visible instances.
	MIGInstances []MIGInstance `json:"mig_instances"`
	// NVLinks lists its active "links" to each "peer": a PCI address, "switch", "cpu" or "unknown".
	NVLinks []NVLink `json:"nvlinks"`
	// Fabric is its NVLink fabric, if it is in one.
	Fabric *Fabric `json:"fabric"`
}

// MIGInstance is a part of a card.
type MIGInstance struct {
	// These are an instance's names, ids and size.
	UUID            string  `json:"uuid"`
	Name            *string `json:"name"`
	GPUInstance     int     `json:"gpu_instance"`
	ComputeInstance int     `json:"compute_instance"`
	MemoryBytes     *int64  `json:"memory_bytes"`
}

// NVLink counts a card's active links to one peer: a PCI address, "switch",
// "cpu" or "unknown".
type NVLink struct {
	Peer  string `json:"peer"`
	Links int    `json:"links"`
}

// Fabric is a card's place in an NVLink fabric. Cards of any nodes can reach
// each other if they have the same Domain and Clique.
type Fabric struct {
	// State is "not started", "in progress", "completed" or "failed".
	State string `json:"state"`
	// Cards of any nodes reach each other if Domain and Clique both match.
	Domain *string `json:"domain"`
	Clique *int64  `json:"clique"`
}
