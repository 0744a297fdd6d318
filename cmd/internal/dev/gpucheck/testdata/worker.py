"""Stand-ins for gpucheck.py's workloads, which drive the stand-in libcuda without loading PyTorch.

FAULT names a way in which the machine differs from what gpuprof assumes.
"""

import ctypes
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

name, fault, parent = sys.argv[2], os.environ.get("FAULT"), os.getppid()
cuda, nccl = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnccl.so.2")
if name == "waits":
    import cpu_torch

    cpu_torch.train(fault)
    sys.exit()

if name in ("spins", "graph_training", "launch_training"):
    import cpu_torch

    cpu_torch.train_captured(name, fault)
    sys.exit()

import serving

size, MIB = ctypes.c_size_t, 1 << 20
profiled = Path(f"/proc/{parent}/comm").read_text() == "gpuprof\n"
repeats = 2 if fault == "nested" else 1  # One export calls another.
clock, cost = 0.0, {"slow": 0.03}.get(fault, 0.002)


def await_probes():
    """A probe is a breakpoint written over the function's first byte."""
    for function in (cuda.cuLaunchKernel, cuda.cuStreamBeginCapture_v2, nccl.ncclAllReduce):
        while ctypes.string_at(ctypes.cast(function, ctypes.c_void_p), 1) != b"\xcc":
            time.sleep(0.01)
    time.sleep(0.1)


def kernels():
    for _ in range(3 * repeats):
        cuda.cuLaunchKernel(0)
    if fault != "hidden":  # A library has a way of its own into the driver.
        cuda.cuLaunchKernelEx(None, 0)


def trace(_, path):
    step = [("cuda_runtime", "cudaLaunchKernel", "kernel")] * 3
    step += [("cuda_driver", "cuLaunchKernelEx", "kernel"), ("cuda_runtime", "cudaMemsetAsync", "gpu_memset")]
    events = [{"ph": "M", "name": "process_name"}]
    for number, (category, api, activity) in enumerate(step * (0 if fault == "no-cupti" else 20)):
        args = {"correlation": number}
        events += [{"cat": category, "name": api, "args": args}, {"cat": activity, "args": args}]
    Path(path).write_text(json.dumps({"traceEvents": events}))
    return {}


def graph():
    for _ in range(repeats):
        cuda.cuGraphLaunch(0)
    if fault == "nested":
        kernels()


def copies():
    for _ in range(repeats):
        cuda.cuMemcpyHtoDAsync_v2(None, None, size(MIB))
    cuda.cuMemcpyDtoHAsync_v2(None, None, size(2 * MIB))
    cuda.cuMemcpyAsync(None, None, size(4 * MIB))


def all_reduce():
    for _ in range(repeats):
        nccl.ncclAllReduce(None, None, size(MIB), 7, 0, ctypes.c_void_p(1), None)


def load(seconds=256 * MIB / 50e9):
    """Time passes on a clock of our own, so that a loaded machine changes no verdict."""
    global clock
    cuda.cuLaunchKernel(0)
    clock += seconds
    time.sleep(0.002)


def watched():
    for sibling in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
        if b"--gpus" in Path(f"/proc/{sibling}/cmdline").read_bytes():
            time.sleep(0.02)  # Twenty of these give the watcher time for a sample.
            return True
    return False


def timed():
    load(0.1 * (1 + cost if profiled or watched() else 1))


if name == "describe":
    serving.say({"uuid": "GPU-aaaa1111", "name": "Stand-in", "major": 8 if fault == "ampere" else 9})
    sys.exit()
if fault == "broken" and name == "nccl":
    raise RuntimeError("no socket interface\nand some advice")
if fault == "broken" and name == "upload":
    Path(os.environ["PIDS"] + ".stuck").write_text(str(os.getpid()))
    time.sleep(600)
if name in ("spin", "matmul"):
    Path(os.environ["PIDS"]).write_text(f"{os.getpid()} {os.environ.get('STRANGER', '')}")
if profiled:
    await_probes()
if profiled and fault == "noisy":
    with open(os.environ["PIDS"] + ".rounds", "a") as rounds:
        cost = (-0.05, 0.05)[rounds.tell() % 2]
        rounds.write("x")
if name == "graph":
    cuda.cuStreamBeginCapture_v2()
    for _ in range(10 * repeats):
        cuda.cuLaunchKernel(0)
    cuda.cuStreamEndCapture()

steps = {"graph": graph, "copies": copies, "nccl": all_reduce, "launches": timed, "transformer": timed}
steps.update(dict.fromkeys(("elementwise", "cublas", "cudnn"), kernels))
steps.update(dict.fromkeys(("spin", "matmul", "upload"), load))
serving.time = SimpleNamespace(perf_counter=lambda: clock)
print("a library's chatter", end="")
serving.serve(steps[name], trace)
