package trace

// Accelerator is a card of the node, whether or not the job uses it.
type Accelerator struct {
	Vendor string  `json:"vendor"`
	Name   *string `json:"name"`
	// PCIAddress is as sysfs writes it, such as 0000:1b:00.0.
	PCIAddress *string `json:"pci_address"`
	NUMANode   *int    `json:"numa_node"`
	NearestNIC *string `json:"nearest_nic"`
	// Profiled is true of a card that answers NVML, from which the rest comes.
	Profiled bool `json:"profiled"`

	Index              *int     `json:"index"`
	UUID               *string  `json:"uuid"`
	MemoryBytes        *int64   `json:"memory_bytes"`
	ComputeCapability  *string  `json:"compute_capability"`
	PowerLimitW        *float64 `json:"power_limit_w"`
	DefaultPowerLimitW *float64 `json:"default_power_limit_w"`
	MaxSMClockMHz      *float64 `json:"max_sm_clock_mhz"`
	// GPM is whether NVML itself can say how much work the card does.
	GPM          *bool         `json:"gpm"`
	MIG          *bool         `json:"mig"`
	MIGInstances []MIGInstance `json:"mig_instances"`
	NVLinks      []NVLink      `json:"nvlinks"`
	// Fabric is nil for a card that is in no NVLink fabric.
	Fabric *Fabric `json:"fabric"`
}

// MIGInstance is a part of a card.
type MIGInstance struct {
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
	State  string  `json:"state"`
	Domain *string `json:"domain"`
	Clique *int64  `json:"clique"`
}
