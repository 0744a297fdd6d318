"""Allocates and frees device memory, and uses three NCCL communicators."""

import ctypes
import time

from announced import load_probed


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_char * 128)]


cuda, nccl = load_probed("libcuda.so.1"), load_probed("libnccl.so.2")
time.sleep(1)  # Otherwise gpuprof doubts that it saw the first allocation.
DEVICE, HOST_NUMA = 1, 3


def allocate(function, size, location=DEVICE):
    handle = ctypes.c_uint64()
    function(ctypes.byref(handle), ctypes.c_size_t(size), (ctypes.c_uint32 * 8)(1, 0, location))
    return handle


first = allocate(cuda.cuMemAlloc_v2, 5 << 30)
created = allocate(cuda.cuMemCreate, 2 << 30)
# As NCCL does.
allocate(cuda.cuMemCreate, 16 << 30, HOST_NUMA)
address, retained = allocate(cuda.cuMemAddressReserve, 2 << 30), ctypes.c_uint64()
cuda.cuMemMap(address, ctypes.c_size_t(2 << 30), None, created)
assert cuda.cuMemRetainAllocationHandle(ctypes.byref(retained), address) == 0
cuda.cuMemRelease(retained)
cuda.cuMemFree_v2(first)
allocate(cuda.cuMemAllocAsync, 1 << 30)
allocate(cuda.cuMemHostAlloc, 9 << 30)
allocate(cuda.cuMemAlloc_v2, 1 << 40)

world, part = ctypes.c_void_p(), ctypes.c_void_p()
nccl.ncclCommInitRank(ctypes.byref(world), 6, UniqueId(), 5)
nccl.ncclCommSplit(world, 0, 0, ctypes.byref(part), None)
FLOAT32 = 7
nccl.ncclAllReduce(None, None, ctypes.c_size_t(10), FLOAT32, 0, world, None)
nccl.ncclReduce(None, None, ctypes.c_size_t(20), FLOAT32, 0, 0, world, None)
nccl.ncclAllReduce(None, None, ctypes.c_size_t(30), FLOAT32, 0, part, None)
grown = ctypes.c_void_p()
nccl.ncclCommGrow(world, 7, None, -1, ctypes.byref(grown), None)
nccl.ncclAllReduceConfig(None, None, ctypes.c_size_t(40), FLOAT32, 0, grown, None, None)
