//go:build linux

package gpu

import "github.com/gpuprof/gpuprof/tracer/trace"

// Inventory is what NVML says of the node's cards. It leaves out what sysfs
// knows: NUMANode and NearestNIC.
type Inventory struct {
	Driver *string
	Cards  []trace.Accelerator
	// Failure is why NVML gave no cards, or not all of them.
	Failure *trace.Unmeasured
}
