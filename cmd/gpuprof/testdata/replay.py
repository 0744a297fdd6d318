"""replay.py TRACE STRETCH: plays the host's side of a torch.profiler trace, so many times slower.

Real PyTorch makes the marks, and the stand-in libcuda takes as long over each call as the real one did.
"""

import ctypes
import gzip
import json
import sys
import time

# It is loaded first, so that its probes are on long before PyTorch is ready.
cuda = ctypes.CDLL("libcuda.so.1")

import torch
from probed import await_probes
from torch.autograd.profiler import record_function

path, stretch = sys.argv[1], float(sys.argv[2])
torch.set_num_threads(1)
with (gzip.open if path.endswith(".gz") else open)(path, "rt") as file:
    events = [event for event in json.load(file, strict=False)["traceEvents"] if event.get("ph") == "X"]
events.sort(key=lambda event: (event["ts"], -event["dur"]))


def of_category(*categories):
    return [event for event in events if event.get("cat") in categories]


copies = {event["args"]["correlation"]: event["name"] for event in of_category("gpu_memcpy", "Memcpy")}
operators = of_category("cpu_op", "user_annotation", "Operator")
nodes = [
    e
    for e in operators
    if e["name"].startswith("autograd::engine") or e["name"].rstrip("01").endswith("Backward")
]
ranges = [e for e in operators if e["name"].startswith(("enumerate(DataLoader)#", "Optimizer."))]


def driver_call(event):
    name = event["name"]
    if "Launch" in name:
        return cuda.cuGraphLaunch if "Graph" in name else cuda.cuLaunchKernel
    if "Synchronize" in name:
        return cuda.cuStreamSynchronize
    if "Memcpy" in name:
        copy = copies.get(event["args"].get("correlation"), "")
        return getattr(
            cuda, f"cuMemcpy{next((way for way in ('HtoD', 'DtoH') if way in copy), 'DtoD')}Async_v2"
        )
    return None


# Each is a start, an end, and a call, a range's name, or None for a backward pass.
plan = [
    (e["ts"], e["ts"] + e["dur"], driver_call(e))
    for e in of_category("cuda_runtime", "Runtime")
    if driver_call(e)
]
plan += [(e["ts"], e["ts"] + e["dur"], e["name"]) for e in ranges]
passes = []
for node in nodes:
    if passes and not any(passes[-1][1] <= e["ts"] <= node["ts"] for e in ranges):
        passes[-1][1] = max(passes[-1][1], node["ts"] + node["dur"])
    else:
        passes.append([node["ts"], node["ts"] + node["dur"], None])
plan = sorted(plan + [tuple(one) for one in passes], key=lambda item: (item[0], -item[1]), reverse=True)


class Backward(torch.autograd.Function):
    @staticmethod
    def forward(context, x, end):
        context.end = end
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        play_until(context.end)
        return gradient, None


def clock(microseconds):
    return began + int((microseconds - origin) * 1000 * stretch)


def wait_until(microseconds):
    """Once the replay is late, all that follows is put off, so that nothing is shorter than in the trace."""
    global began
    time.sleep(max(clock(microseconds) - time.monotonic_ns() - 200_000, 0) / 1e9)
    while (late := time.monotonic_ns() - clock(microseconds)) < 0:
        pass
    began += late


def play_until(end):
    while plan and plan[-1][0] < end:
        start, stop, what = plan.pop()
        wait_until(start)
        if what is None:
            Backward.apply(weight, stop).backward()
        elif isinstance(what, str):
            with record_function(what):
                play_until(stop)
        else:
            # A short call stays short, or it would pass for a wait.
            cuda.simcardNextCallEndsAt(ctypes.c_int64(clock(stop) if stop - start >= 100 else 1))
            what(None, None, None)
    wait_until(end)


weight = torch.ones((), requires_grad=True)
await_probes("libtorch_cpu")
origin, began = plan[-1][0], time.monotonic_ns()
play_until(max(stop for _, stop, _ in plan))
