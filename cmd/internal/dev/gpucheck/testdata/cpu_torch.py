"""Points the real workloads at the CPU, and torch.cuda at mocks that keep its signatures.

As a program, it runs every workload and writes a trace to the path that it is given.
"""

import ctypes
import json
import os
import sys
import time
from types import SimpleNamespace
from unittest.mock import create_autospec

import torch
import workloads

workloads.DEVICE, workloads.WIDTH, workloads.UPLOAD_BYTES = "cpu", 16, 1024
torch.set_num_threads(1)
torch.optim.SGD([torch.zeros(1)])  # This imports the compiler, which must see the real torch.cuda.
for attribute in ("synchronize", "_sleep", "Event", "CUDAGraph", "graph", "get_device_properties"):
    setattr(torch.cuda, attribute, create_autospec(getattr(torch.cuda, attribute)))
torch.cuda.get_device_properties.return_value = SimpleNamespace(uuid="aaaa1111", name="Stand-in", major=9)
torch.cuda.Event.return_value.elapsed_time.return_value = 1.0
torch.cuda.graph.side_effect = lambda _: torch.no_grad()
torch.backends.cudnn.is_available = lambda: True


def work(name):
    """Only workloads.py is told of a GPU: PyTorch itself would go on to use it."""
    torch.cuda.is_available = lambda: sys._getframe(1).f_globals is vars(workloads)
    workloads.work(name)


def train(fault):
    """Serves the training loop, with its kernels and waits on the stand-in libcuda."""
    cuda, item, recorded = ctypes.CDLL("libcuda.so.1"), torch.Tensor.item, []

    def read_back(tensor):
        if tensor.requires_grad and fault:
            time.sleep(0.03)  # A wait that no probe sees.
        elif tensor.requires_grad:
            cuda.cuMemcpyDtoHAsync_v2(None, None, ctypes.c_size_t(4))
        return item(tensor)

    # Plain functions, since a mock's own time would be a part of what is measured.
    torch.Tensor.item, torch.cuda.synchronize = read_back, cuda.cuCtxSynchronize_v2
    torch.cuda._sleep = lambda cycles: cuda.cuLaunchKernel(cycles // 2)
    event = SimpleNamespace(
        record=lambda: recorded.append(time.perf_counter()), synchronize=cuda.cuEventSynchronize
    )
    # The stand-in's waits overrun on a loaded machine, so the time is read when the wait has ended.
    event.elapsed_time = lambda _: 1e3 * (time.perf_counter() - recorded[-1])
    torch.cuda.Event = lambda enable_timing: event
    if fault:
        step = workloads.WORKLOADS["waits"]()
        workloads.WORKLOADS["waits"] = lambda: lambda: (step(), step())[0]
    work("waits")


def train_captured(name, fault):
    """Serves a loop whose traces get the kernels that a card would have run."""
    import serving

    kernels = {"spin": ("spin_kernel", 1, 1000), "replay": ("erfinv_kernel", workloads.GRAPH_KERNELS, 1)}
    real_export, exports = torch.profiler.profile.export_chrome_trace, []

    def export(self, path):
        real_export(self, path)
        with open(path) as file:
            trace = json.load(file)
        exports.append(path)
        card = 0
        for number, launch in enumerate(
            sorted((e for e in trace["traceEvents"] if e["name"] in kernels), key=lambda e: e["ts"])
        ):
            kernel, count, length = kernels[launch["name"]]
            launch.update(cat="cuda_runtime", name="cudaGraphLaunch", args={"correlation": number + 1})
            if fault and (len(exports) > 1 or number % 2):
                continue
            for _ in range(count):
                card = max(card + length, launch["ts"])
                trace["traceEvents"].append(
                    {**launch, "cat": "kernel", "name": kernel, "ts": card, "dur": length}
                )
        with open(path, "w") as file:
            json.dump(trace, file)

    def launcher(name):
        def launch(*_):
            with torch.profiler.record_function(name):
                pass

        return launch

    clock = [0.0]

    def tick():
        clock[0] += 0.1 * (1.03 if fault and exports else 1)
        return clock[0]

    serving.time = SimpleNamespace(perf_counter=tick)
    torch.profiler.profile.export_chrome_trace = export
    torch.cuda._sleep, torch.cuda.CUDAGraph.return_value.replay = launcher("spin"), launcher("replay")
    work(name)


if __name__ == "__main__":
    os.dup2(os.pipe()[0], 0)
    workloads.STEPS, served = 2, []
    workloads.serve = lambda step, _: served.append(json.dumps(workloads.take(step, 10)) and step)
    work("describe")
    for name in workloads.WORKLOADS:
        work(name)
    workloads.trace(served[0], sys.argv[1])
    cuda, ran = torch.cuda, len(served)
    print(
        f"{ran} workloads, {cuda._sleep.call_count} spins, {cuda.CUDAGraph.return_value.replay.call_count} replays"
    )
