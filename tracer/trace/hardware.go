package trace

// Hardware describes the node.
type Hardware struct {
	Kernel       string        `json:"kernel"`
	Arch         string        `json:"arch"`
	CPUs         int           `json:"cpus"`
	Driver       *string       `json:"driver"`
	Accelerators []Accelerator `json:"accelerators"`
}
