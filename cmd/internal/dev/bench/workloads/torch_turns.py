"""Trains one of torch_loops.py's loops in the turns that job.go gives it."""

import contextlib
import gc
import os
import socket
import sys
import time

import torch
import torch_loops


def pin(core: int) -> None:
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), {core})


def main() -> None:
    torch.manual_seed(0)
    step = getattr(torch_loops, sys.argv[1])()
    # Lazy imports and first allocations happen here, on any core.
    step()
    # A full collection of PyTorch's own objects would outweigh a turn.
    gc.collect()
    gc.freeze()
    if core := os.environ["BENCH_CORE"]:
        pin(int(core))
    if os.environ["BENCH_TORCH_PROFILER"] == "1":
        profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
        profiler.start()

    line = socket.socket(socket.AF_UNIX)
    line.connect("turns")
    line.sendall(f"{os.getpid()}\n".encode())
    for order in line.makefile():
        start = time.monotonic_ns()
        for _ in range(int(order)):
            step()
        line.sendall(f"{start} {time.monotonic_ns()} 0 0\n".encode())
    # Neither the profiler's export nor the process group's teardown is measured.
    os._exit(0)


if __name__ == "__main__":
    main()
