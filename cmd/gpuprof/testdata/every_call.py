"""Calls every CUDA and NCCL function in every variant, and prints what it called as JSON.

The libraries are loaded late. Where libcuda has cuGetProcAddress, as the real
one does, functions are found through that, as cudart finds them.
"""

import collections
import ctypes
import json
import sys

from announced import load_probed

ROUNDS = 5
PER_THREAD_STREAM = 2
Word = ctypes.c_uint64
Function = ctypes.CFUNCTYPE(ctypes.c_int, *[Word] * 11)

cuda = load_probed(sys.argv[1])
nccl = load_probed(sys.argv[2]) if len(sys.argv) > 2 else None
made = collections.defaultdict(lambda: {"count": 0, "bytes": 0, "failures": 0})
out = Word()
OUT = ctypes.addressof(out)
looked_up = 0


def exported(library, symbol):
    return ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value


def find(api, symbol):
    global looked_up
    if not hasattr(cuda, "cuGetProcAddress_v2"):
        return exported(cuda, symbol)
    address = ctypes.c_void_p()
    version = 13000 if symbol == "cuCtxSynchronize_v2" else 12080
    flags = PER_THREAD_STREAM if symbol.endswith(("_ptsz", "_ptds")) else 0
    cuda.cuGetProcAddress_v2(api.encode(), ctypes.byref(address), version, Word(flags), None)
    assert address.value, symbol
    looked_up += 1
    return address.value


def call(api, address, arguments, size):
    for _ in range(ROUNDS):
        result = Function(address)(*[arguments.get(position, 0) for position in range(1, 12)])
        made[api]["count"] += 1
        made[api]["bytes"] += size
        made[api]["failures"] += result != 0


def cuda_call(stem, per_thread, arguments=None, size_at=None):
    api = stem.removesuffix("_v2")
    for symbol in [stem] + ([stem + per_thread] if per_thread else []):
        size = 1000 + len(made) if size_at else 0
        call(api, find(api, symbol), {**(arguments or {}), size_at: size}, size)


for stem in ["cuLaunchKernel", "cuLaunchCooperativeKernel", "cuLaunchKernelEx", "cuGraphLaunch"]:
    cuda_call(stem, "_ptsz")
cuda_call("cuStreamSynchronize", "_ptsz")
for stem in ["cuEventSynchronize", "cuCtxSynchronize", "cuCtxSynchronize_v2"]:
    cuda_call(stem, None)
for stem in ["cuMemcpy", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2", "cuMemcpyDtoD_v2"]:
    cuda_call(stem, "_ptds", size_at=3)
for stem in ["cuMemcpyAsync", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2"]:
    cuda_call(stem, "_ptsz", size_at=3)
cuda_call("cuMemcpyPeerAsync", "_ptsz", size_at=5)
for stem in ["cuMemcpy2DAsync_v2", "cuMemcpyBatchAsync"]:
    cuda_call(stem, "_ptsz")
for bits in [8, 16, 32]:
    cuda_call(f"cuMemsetD{bits}_v2", "_ptds", size_at=3 if bits == 8 else None)
    cuda_call(f"cuMemsetD{bits}Async", "_ptsz", size_at=3 if bits == 8 else None)
for stem in ["cuMemAlloc_v2", "cuMemAllocManaged", "cuMemHostAlloc", "cuMemCreate"]:
    cuda_call(stem, None, {1: OUT}, size_at=2)
for stem in ["cuMemAllocAsync", "cuMemAllocFromPoolAsync"]:
    cuda_call(stem, "_ptsz", {1: OUT}, size_at=2)
cuda_call("cuMemFree_v2", None)
cuda_call("cuMemFreeAsync", "_ptsz")
cuda_call("cuMemRelease", None)

if nccl:
    TYPE_BYTES = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1]
    GARBAGE = 0xDEAD << 32  # A 32-bit argument leaves the rest of its register undefined.
    collectives = "AllReduce Broadcast ReduceScatter Gather Scatter AllGather AlltoAll Reduce Send Recv"
    for datatype, name in enumerate(collectives.split() + ["AllReduce", "AllReduce"]):
        at = 2 if name in ("Send", "Recv") else 3
        arguments = {at: 100, at + 1: GARBAGE | datatype}
        call("nccl" + name, exported(nccl, "nccl" + name), arguments, 100 * TYPE_BYTES[datatype])
        if hasattr(nccl, f"nccl{name}Config"):
            call("nccl" + name, exported(nccl, f"nccl{name}Config"), arguments, 100 * TYPE_BYTES[datatype])
    call("ncclBroadcast", exported(nccl, "ncclBcast"), {2: 100, 3: 7}, 400)
    call("ncclGroupEnd", exported(nccl, "ncclGroupEnd"), {}, 0)

print(json.dumps({"calls": made, "looked_up": looked_up}))
