"""The workloads. Only workers load PyTorch: a harness that held the card would count as another job on it.

Each workload returns a function that takes one step and waits for the card.
"""

from __future__ import annotations

import json
import os
import select
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import chain, repeat

import torch
import torch.distributed as dist
from plan import COPY_BYTES, GRAPH_KERNELS, REDUCE_BYTES, SPIN_CYCLES, STEPS, UPLOAD_BYTES, WARMUP, Json
from torch import nn

Step = Callable[[], object]

DEVICE, WIDTH = "cuda", 1024


def synchronized(*actions: Step, times: int = 1) -> Step:
    def step() -> None:
        for action in actions * times:
            action()
        torch.cuda.synchronize()

    return step


def elementwise() -> Step:
    x = torch.randn(WIDTH, WIDTH, device=DEVICE)
    return synchronized(lambda: (x * 2 + 1).relu().softmax(1).sum())


def cublas() -> Step:
    x = torch.randn(WIDTH, WIDTH, device=DEVICE)
    y = x.bfloat16()
    # The product with a bias goes through cuBLASLt.
    return synchronized(lambda: (x @ x, y @ y, x @ x[0], nn.functional.linear(y, y, y[0])))


def cudnn() -> Step:
    if not torch.backends.cudnn.is_available():
        sys.exit("this PyTorch has no cuDNN")
    net = nn.Sequential(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.Conv2d(32, 32, 3)).to(DEVICE)
    images = torch.randn(8, 16, 32, 32, device=DEVICE)
    return synchronized(lambda: net(images).sum().backward())


def graph(kernel: Callable[[torch.Tensor], torch.Tensor] = lambda x: x.add_(1)) -> Step:
    x, recording = kernel(torch.zeros(WIDTH, device=DEVICE)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording):
        for _ in range(GRAPH_KERNELS):
            kernel(x)
    return synchronized(recording.replay, lambda: x)  # x must outlive the graph that writes to it.


def copy(size: int, source: str, target: str) -> Step:
    a, b = (torch.zeros(size // 4, device=d, pin_memory=d == "cpu") for d in (source, target))
    return lambda: b.copy_(a, non_blocking=True)


def nccl() -> Step:
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    x = torch.zeros(REDUCE_BYTES // 4, device=DEVICE)
    return synchronized(lambda: dist.all_reduce(x))


def matmul() -> Step:
    x = torch.randn(8 * WIDTH, 8 * WIDTH, device=DEVICE, dtype=torch.bfloat16)
    return synchronized(lambda: x @ x, times=100)


def training(model: nn.Module, *batch: int, wait: Callable[[torch.Tensor], object]) -> Step:
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters(), lr=1e-6)
    data = torch.utils.data.TensorDataset(torch.randn(8 * batch[0], *batch[1:], device=DEVICE))
    batches = chain.from_iterable(repeat(torch.utils.data.DataLoader(data, batch_size=batch[0])))

    def step() -> object:
        (inputs,) = next(batches)
        optimizer.zero_grad()
        with torch.autocast(DEVICE, dtype=torch.bfloat16):
            loss = model(inputs).float().square().mean()
        loss.backward()
        waited = wait(loss)
        optimizer.step()
        return waited

    return step


def timed_waits(loss: torch.Tensor) -> float:
    """Waits for a spin kernel in each of three ways, and returns the card's time in nanoseconds."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    total_ms = 0.0
    for wait in (loss.item, torch.cuda.synchronize, end.synchronize):
        start.record()
        torch.cuda._sleep(SPIN_CYCLES)
        end.record()
        wait()
        total_ms += start.elapsed_time(end)
    return total_ms * 1e6


def training_with(work: Step) -> Step:
    return training(nn.Linear(64, 64), 8, 64, wait=lambda _: work())


def transformer() -> Step:
    layers = (nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, batch_first=True) for _ in range(8))
    return training(nn.Sequential(*layers), 32, WIDTH // 2, WIDTH, wait=torch.Tensor.item)


WORKLOADS: dict[str, Callable[[], Step]] = {
    **{build.__name__: build for build in (elementwise, cublas, cudnn, graph, nccl, matmul, transformer)},
    "graph_training": lambda: training_with(graph(torch.Tensor.atanh_)),
    "launch_training": lambda: training_with(WORKLOADS["launches"]()),
    "copies": lambda: synchronized(*map(copy, COPY_BYTES, ("cpu", DEVICE, DEVICE), (DEVICE, "cpu", DEVICE))),
    "upload": lambda: synchronized(copy(UPLOAD_BYTES, "cpu", DEVICE)),
    "spin": lambda: synchronized(partial(torch.cuda._sleep, SPIN_CYCLES), times=10),
    "launches": lambda: synchronized(partial(torch.zeros(8, device=DEVICE).add_, 1), times=2000),
    "waits": lambda: training(nn.Linear(64, 64), 8, 64, wait=timed_waits),
}


def take(step: Step, count: int) -> Json:
    """Takes count steps, or fewer if standard input ends."""
    seconds: list[float] = []
    returned = []
    while len(seconds) < count and not select.select([sys.stdin], [], [], 0)[0]:
        start = time.perf_counter()
        returned.append(step())
        seconds.append(time.perf_counter() - start)
    return {"seconds": seconds, "returned": returned, "pid": os.getpid()}


def say(answer: Json) -> None:
    print("\nanswer", json.dumps(answer), flush=True)


def trace(step: Step, path: str) -> Json:
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profiler:
        time.sleep(0.1)  # The profiler drops a kernel that the card's clock puts outside its window.
        answer = take(step, STEPS)
        time.sleep(0.1)
    profiler.export_chrome_trace(path)
    return answer


def describe() -> Json:
    card = torch.cuda.get_device_properties(0)
    return {
        "name": card.name,
        "simulated": card.name.startswith("Simulated"),
        "uuid": f"GPU-{card.uuid}" if hasattr(card, "uuid") else None,  # From PyTorch 2.5.
        "major": card.major,
        "torch": torch.__version__,
    }


def work(name: str) -> None:
    """Warms up, then answers each line of standard input: a number of steps, or a path for a trace."""
    if not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} " + ("sees no GPU" if torch.version.cuda else "has no CUDA"))
    if name == "describe":
        return say(describe())
    step = WORKLOADS[name]()
    say(take(step, WARMUP))
    for request in map(json.loads, sys.stdin):
        say(take(step, request) if isinstance(request, int) else trace(step, request))
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    work(sys.argv[1])
