"""Allocates and frees device memory, and uses two NCCL communicators."""

import ctypes
import time


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_char * 128)]


cuda, nccl = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnccl.so.2")
time.sleep(1)


def allocate(function, size):
    handle = ctypes.c_uint64()
    function(ctypes.byref(handle), ctypes.c_size_t(size))
    return handle


first = allocate(cuda.cuMemAlloc_v2, 5 << 30)
allocate(cuda.cuMemCreate, 2 << 30)
cuda.cuMemFree_v2(first)
allocate(cuda.cuMemAllocAsync, 1 << 30)
allocate(cuda.cuMemHostAlloc, 9 << 30)
allocate(cuda.cuMemAlloc_v2, 1 << 40)

world, part = ctypes.c_void_p(), ctypes.c_void_p()
nccl.ncclCommInitRank(ctypes.byref(world), 8, UniqueId(), 5)
nccl.ncclCommSplit(world, 0, 0, ctypes.byref(part), None)
FLOAT32 = 7
nccl.ncclAllReduce(None, None, ctypes.c_size_t(10), FLOAT32, 0, world, None)
nccl.ncclReduce(None, None, ctypes.c_size_t(20), FLOAT32, 0, 0, world, None)
nccl.ncclAllReduce(None, None, ctypes.c_size_t(30), FLOAT32, 0, part, None)
