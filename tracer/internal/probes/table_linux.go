package probes

import (
	"path/filepath"
	"strings"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/budget"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
)

// family is the part that a library plays.
type family uint8

const (
	none family = iota
	torch
	cxxRuntime
	cuda
	nccl
)

// families has the start of each library's name. None is the start of another.
var families = map[string]family{
	tree.TorchLibrary: torch,
	"libstdc++":       cxxRuntime,
	// The driver is probed, and not cudart, which is often linked statically.
	tree.CUDALibrary:   cuda,
	"libnccl":          nccl,
	"libtorch_cuda.so": nccl, // Some builds link NCCL into it.
}

func familyOf(path string) family {
	for prefix, f := range families {
		if strings.HasPrefix(filepath.Base(path), prefix) {
			return f
		}
	}
	return none
}

// Marks are matched by the start of the mangled name, which ends before the
// parameters: those change between releases and string ABIs.
const (
	rangeOpen = "_ZN5torch8autograd8profiler25record_function_enter_new"
	engine    = "_ZN5torch8autograd6Engine7executeE"
	catch     = "__cxa_begin_catch"
	rangeEnd  = "_ZN2at14RecordFunction3endEv"
	saveStart = "_ZN6caffe29serialize19PyTorchStreamWriterC"
)

// cudaSigns are all that is probed of CUDA in a forked child until it uses it.
var cudaSigns = []string{"cuInit", "cuLaunchKernel"}

// rangeClose is local to libtorch. The exit function itself is often inlined
// into the operator's kernel, so that comes first. The exported
// rangeEnd also fires for every autograd node, and costs 35%, so a stripped
// build is probed in those of its callers that lie beside rangeOpen.
var rangeClose = []string{
	"_ZN3c104impl31make_boxed_from_unboxed_functorINS0_6detail31WrapFunctionIntoRuntimeFunctor_IPFvRKNS_13intrusive_ptrIN5torch8autograd8profiler20PythonRecordFunctionE",
	"_ZN5torch8autograd8profilerL24record_function_exit_new",
}

// frames are the C++ functions whose duration is an activity.
var frames = map[string]bpf.Activity{
	engine:                                 bpf.Backward,
	"_ZN4c10d7Reducer17finalize_backwardE": bpf.GradientWait,
	"_ZN4c10d4Work4waitE":                  bpf.CollectiveWait,
	"_ZN4c10d16ProcessGroupGloo8SendWork4waitE":                  bpf.CollectiveWait,
	"_ZN4c10d16ProcessGroupGloo8RecvWork4waitE":                  bpf.CollectiveWait,
	"_ZN6caffe29serialize19PyTorchStreamWriter14writeEndOfFileE": bpf.Checkpoint,
}

// function is a CUDA or NCCL function, in all its variants.
type function struct {
	api, kind string
	role      bpf.Role
	// Positions of arguments, from 1.
	size, datatype, handle uint8
	direction              string
	// v2 says that the plain name is the 32-bit ABI, which is left alone.
	v2 bool
}

// To probe a further function, add a row.
// A function's number is its place here plus one. ncclBcast is absent because it
// calls ncclBroadcast, and cuMemMap because cuMemCreate has counted its bytes.
var functions = [...]function{
	{api: "cuLaunchKernel", kind: "launch", role: bpf.Call},
	{api: "cuLaunchKernelEx", kind: "launch", role: bpf.Call},
	{api: "cuLaunchCooperativeKernel", kind: "launch", role: bpf.Call},
	{api: "cuGraphLaunch", kind: "graph_launch", role: bpf.GraphLaunch},

	{api: "cuStreamSynchronize", kind: "sync", role: bpf.Wait},
	{api: "cuEventSynchronize", kind: "sync", role: bpf.Wait},
	{api: "cuCtxSynchronize", kind: "sync", role: bpf.Wait},

	{api: "cuMemcpy", kind: "copy", role: bpf.Wait, size: 3},
	{api: "cuMemcpyHtoD", kind: "copy", role: bpf.Wait, size: 3, direction: "htod", v2: true},
	{api: "cuMemcpyDtoH", kind: "copy", role: bpf.Wait, size: 3, direction: "dtoh", v2: true},
	{api: "cuMemcpyDtoD", kind: "copy", role: bpf.Call, size: 3, direction: "dtod", v2: true},
	// An "asynchronous" copy to or from pageable host memory blocks.
	{api: "cuMemcpyAsync", kind: "copy", role: bpf.WaitIfSlow, size: 3},
	{api: "cuMemcpyDtoHAsync", kind: "copy", role: bpf.WaitIfSlow, size: 3, direction: "dtoh", v2: true},
	{api: "cuMemcpyHtoDAsync", kind: "copy", role: bpf.WaitIfSlow, size: 3, direction: "htod", v2: true},
	{api: "cuMemcpyDtoDAsync", kind: "copy", role: bpf.Call, size: 3, direction: "dtod", v2: true},
	{api: "cuMemcpyPeerAsync", kind: "copy", role: bpf.Call, size: 5, direction: "peer"},
	// These keep their sizes in memory.
	{api: "cuMemcpy2DAsync", kind: "copy", role: bpf.WaitIfSlow, v2: true},
	{api: "cuMemcpyBatchAsync", kind: "copy", role: bpf.WaitIfSlow},

	{api: "cuMemsetD8", kind: "memset", role: bpf.Call, size: 3, v2: true},
	{api: "cuMemsetD8Async", kind: "memset", role: bpf.Call, size: 3},
	// These count words, and not bytes.
	{api: "cuMemsetD16", kind: "memset", role: bpf.Call, v2: true},
	{api: "cuMemsetD16Async", kind: "memset", role: bpf.Call},
	{api: "cuMemsetD32", kind: "memset", role: bpf.Call, v2: true},
	{api: "cuMemsetD32Async", kind: "memset", role: bpf.Call},

	{api: "cuMemAlloc", kind: "alloc", role: bpf.Alloc, size: 2, handle: 1, v2: true},
	{api: "cuMemAllocManaged", kind: "alloc", role: bpf.Alloc, size: 2, handle: 1},
	{api: "cuMemAllocAsync", kind: "alloc", role: bpf.Alloc, size: 2, handle: 1},
	{api: "cuMemAllocFromPoolAsync", kind: "alloc", role: bpf.Alloc, size: 2, handle: 1},
	{api: "cuMemCreate", kind: "alloc", role: bpf.Create, size: 2, handle: 1},
	{api: "cuMemHostAlloc", kind: "alloc", role: bpf.Call, size: 2}, // Not device memory.
	{api: "cuMemFree", kind: "free", role: bpf.Free, handle: 1, v2: true},
	{api: "cuMemFreeAsync", kind: "free", role: bpf.Free, handle: 1},
	{api: "cuMemRelease", kind: "free", role: bpf.Free, handle: 1},

	{api: "ncclAllReduce", kind: "collective", role: bpf.Call, size: 3, datatype: 4, handle: 6},
	{api: "ncclBroadcast", kind: "collective", role: bpf.Call, size: 3, datatype: 4, handle: 6},
	{api: "ncclReduceScatter", kind: "collective", role: bpf.Call, size: 3, datatype: 4, handle: 6},
	{api: "ncclGather", kind: "collective", role: bpf.Call, size: 3, datatype: 4, handle: 6},
	{api: "ncclScatter", kind: "collective", role: bpf.Call, size: 3, datatype: 4, handle: 6},
	{api: "ncclAllGather", kind: "collective", role: bpf.Call, size: 3, datatype: 4, handle: 5},
	{api: "ncclAlltoAll", kind: "collective", role: bpf.Call, size: 3, datatype: 4, handle: 5},
	{api: "ncclReduce", kind: "collective", role: bpf.Call, size: 3, datatype: 4, handle: 7},
	{api: "ncclSend", kind: "collective", role: bpf.Call, size: 2, datatype: 3, handle: 5},
	{api: "ncclRecv", kind: "collective", role: bpf.Call, size: 2, datatype: 3, handle: 5},
	{api: "ncclGroupEnd", kind: "group", role: bpf.Call},

	// These have no kind: they are watched and not counted.
	{api: "cuStreamBeginCapture", role: bpf.CaptureBegin, v2: true},
	{api: "cuStreamBeginCaptureToGraph", role: bpf.CaptureBegin},
	{api: "cuStreamEndCapture", role: bpf.CaptureEnd},
	// With no size, it takes a further reference to a handle.
	{api: "cuMemRetainAllocationHandle", role: bpf.Alloc, handle: 1},
	// The 128-byte id goes on the stack, which leaves the rank in the third register.
	{api: "ncclCommInitRank", role: bpf.CommInit, handle: 1, size: 2, datatype: 3},
	{api: "ncclCommInitRankConfig", role: bpf.CommInit, handle: 1, size: 2, datatype: 3},
	{api: "ncclCommInitRankScalable", role: bpf.CommInit, handle: 1, size: 2, datatype: 3},
	{api: "ncclCommSplit", role: bpf.CommInit, handle: 4},
	{api: "ncclCommShrink", role: bpf.CommInit, handle: 4},
	{api: "ncclCommGrow", role: bpf.CommInit, handle: 5},
}

// This stops compiling once a function's number no longer fits in a Set, or so in the probes' word.
const _ budget.Set = 1 << len(functions)

// symbols lists the names that a function may be exported under.
func (f function) symbols() (names []string) {
	for variant, exists := range map[string]bool{"_v2": true, "": !f.v2, "Config": f.kind == "collective"} {
		if stem := f.api + variant; exists {
			names = append(names, stem, stem+"_ptsz", stem+"_ptds")
		}
	}
	return names
}

func numbered(number uint8) function { return functions[number-1] }

func setOf(member func(function) bool) (set budget.Set) {
	for i, f := range functions {
		if f.kind != "" && member(f) {
			set |= 1 << (i + 1)
		}
	}
	return set
}

var (
	// Steps are built from waits and graph launches, so those are never sampled.
	samplable  = setOf(func(f function) bool { return f.role == bpf.Call || f.isAllocator() })
	allocators = setOf(function.isAllocator)
)

func (f function) isAllocator() bool {
	return f.role == bpf.Alloc || f.role == bpf.Create || f.role == bpf.Free
}

// runsOnDevice says that a call made while a graph is being captured is only recorded.
func (f function) runsOnDevice() bool {
	return f.kind == "launch" || f.kind == "collective" || f.kind == "memset" || f.kind == "copy" && f.role != bpf.Wait
}
