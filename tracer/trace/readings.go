package trace

import (
	"iter"
	"reflect"
)

// Readings are the figures that the Python hook measures in each step. A step has the last one sent in it, or
// the sum of those that are tagged as totals.
//
// To add one, give it a row here and send it from the hook with ring.put_reading. Its column is its name in
// the hook, the report and the exports, and ends in its unit: _ns, _bytes, or nothing for a count.
type Readings struct {
	// GPULagNS is how long after the step's end on the host its GPU finished it.
	GPULagNS *int64 `parquet:"gpu_lag_ns"`
	// AllocatedBytes is the GPU memory that live tensors hold at the step's end, on the process's fullest card.
	AllocatedBytes *int64 `parquet:"allocated_bytes"`
	// ReservedBytes is the GPU memory that the allocator holds then, used or not.
	ReservedBytes *int64 `parquet:"reserved_bytes"`
	// AllocatorRetries is how often the allocator found the card full, emptied its cache and tried again, in the step.
	AllocatorRetries *int64 `parquet:"allocator_retries"`
	// SegmentsFreed is how many pieces of memory the allocator gave back to the driver in the step.
	SegmentsFreed *int64 `parquet:"segments_freed"`

	// Launches is how many of PyTorch's own kernels it launched, which leaves out cuBLAS's, cuDNN's and Triton's.
	Launches *int64 `parquet:"launches" total:""`
	// Synchronizes is how often PyTorch waited for the GPU, as for an item() or a blocking copy.
	Synchronizes *int64 `parquet:"synchronizes" total:""`
	// SynchronizeNS is the time of all PyTorch's threads in those waits, but for copies to the GPU.
	SynchronizeNS *int64 `parquet:"synchronize_ns" total:""`
	// PinnedCopyNS is their time in copies to the GPU from pinned memory that lack non_blocking=True.
	PinnedCopyNS *int64 `parquet:"pinned_copy_ns" total:""`
	// PageableCopyNS is their time in copies to the GPU from pageable memory that blocked.
	PageableCopyNS *int64 `parquet:"pageable_copy_ns" total:""`
	// AllocatorNS is their time in getting memory from the driver and giving it back.
	AllocatorNS *int64 `parquet:"allocator_ns" total:""`
	// CuDNNSearchNS is their time in waiting for cuDNN to try its algorithms.
	CuDNNSearchNS *int64 `parquet:"cudnn_search_ns" total:""`
	// FP32MatmulFLOPs is the work of the float32 matrix products that it gave cuBLAS, with TF32 or without.
	FP32MatmulFLOPs *int64 `parquet:"fp32_matmul_flops" total:""`
}

// IsTotal is true of a reading that a step has the sum of. One that is sent for none of its calls is 0.
func IsTotal(name string) bool { return totals[name] }

// GPULag is the reading from which the GPU's clock is made. The hook sends it for marks within a step too.
const GPULag = "gpu_lag_ns"

var readingNames, totals = func() (names []string, totals map[string]bool) {
	totals = map[string]bool{}
	for field := range reflect.TypeFor[Readings]().Fields() {
		name := field.Tag.Get("parquet")
		_, totals[name] = field.Tag.Lookup("total")
		names = append(names, name)
	}
	return names, totals
}()

// EachReading gives each reading's name and its field, measured or not, in the order of the columns.
func (r *Readings) EachReading() iter.Seq2[string, **int64] {
	return func(yield func(string, **int64) bool) {
		fields := reflect.ValueOf(r).Elem()
		for i, name := range readingNames {
			if !yield(name, fields.Field(i).Addr().Interface().(**int64)) {
				return
			}
		}
	}
}

// DeviceTiming is a key of Manifest.Sources, for a CUDA job that cannot have the GPU's clock. The rest are its values.
const (
	DeviceTiming = "device_timing"

	DeviceTimingOff, DeviceTimingNoHook = "off", "no hook"
)
