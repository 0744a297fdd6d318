"""Measures when a call makes the host wait for the card.

Each experiment keeps the card busy with a spin, and asks the card whether that is over. A busy host can only
make a call seem to wait, so one try in which it did not settles the matter.
"""

from __future__ import annotations

import resource
import time
from collections.abc import Callable
from ctypes import c_size_t, c_void_p
from functools import partial
from statistics import median

import torch
from libcuda import BLOCKING_SYNC, driver, made, must, new_memory, recorded_event
from plan import GRAPH_KERNELS, MIB, Measurements

Action = Callable[[], object]

MOST_LAUNCHES = 20_000
SYNCHRONOUS_COPIES = {
    ("pageable", "card"): "cuMemcpyHtoD_v2",
    ("pinned", "card"): "cuMemcpyHtoD_v2",
    ("card", "pageable"): "cuMemcpyDtoH_v2",
    ("card", "pinned"): "cuMemcpyDtoH_v2",
    ("card", "card"): "cuMemcpyDtoD_v2",
}


def stall(ms: float) -> torch.cuda.Event:
    """Keeps the card busy for about that long. The event is done when it no longer is."""
    torch.cuda.synchronize()
    torch.cuda._sleep(int(ms * 2e6))
    over = torch.cuda.Event()
    over.record()
    return over


def blocks(prepare: Callable[[], Action]) -> bool:
    """Says whether an action waits for the work that was queued before it."""
    for ms in (20, 40, 80, 160):
        action = prepare()
        over = stall(ms)
        action()
        if not over.query():
            return False
    return True


def copy_blocks(size: int, source: str, target: str) -> bool:
    one, other = (buffer(size, kind) for kind in (source, target))
    return blocks(lambda: partial(other.copy_, one, non_blocking=True))


def synchronous_copy_blocks(function: str, source: str, target: str) -> bool:
    """PyTorch never makes one: it copies asynchronously, and then waits."""
    buffers = [buffer(4, kind) for kind in (target, source)]
    addresses = [c_void_p(each.data_ptr()) for each in buffers]
    return blocks(lambda: lambda: must(getattr(driver, function)(*addresses, c_size_t(4))))


def buffer(size: int, kind: str) -> torch.Tensor:
    device = "cuda" if kind == "card" else "cpu"
    return torch.empty(size, dtype=torch.uint8, device=device, pin_memory=kind == "pinned")


def copies() -> Measurements:
    for host in ("pageable", "pinned"):
        for source, target in ((host, "card"), ("card", host)):
            for word, size in (("small", 4), ("large", 64 * MIB)):
                yield f"a {word} copy from {source} to {target} blocks", copy_blocks(size, source, target)
    yield "a copy within the card blocks", copy_blocks(64 * MIB, "card", "card")
    for (source, target), function in SYNCHRONOUS_COPIES.items():
        what = f"a synchronous copy from {source} to {target} blocks"
        yield what, synchronous_copy_blocks(function, source, target)
    size = 1024
    while size < 64 * MIB and not copy_blocks(2 * size, "pageable", "card"):
        size *= 2
    yield "largest pageable upload that does not block, bytes", size


def memory() -> Measurements:
    kept = new_memory()
    yield "an allocation blocks", blocks(lambda: new_memory)
    yield "a memset blocks", blocks(lambda: lambda: must(driver.cuMemsetD8Async(kept, 0, c_size_t(4), None)))
    yield "a free blocks", blocks(lambda: partial(driver.cuMemFree_v2, new_memory()))
    pinned = partial(made, "cuMemHostAlloc", c_size_t(MIB), 0)
    yield "a free of pinned memory blocks", blocks(lambda: partial(driver.cuMemFreeHost, pinned()))


def queue_depth(launch: Action, other: torch.cuda.Stream | None = None) -> int:
    """Counts the launches up to the first that blocks. Tries go on until two agree on a long block."""
    launch()  # A kernel's first launch loads it.
    most = 0
    for ms in (100, 200, 400, 800, 1600, 3200):
        over, count, began = stall(ms), 0, 0.0
        if other:
            other.wait_event(over)
        while count < MOST_LAUNCHES and not over.query():
            began = time.perf_counter()
            launch()
            count += 1
        if count == most and time.perf_counter() - began > ms / 2000:
            break
        most = max(most, count)
    return most


def queue() -> Measurements:
    launch, event, side = partial(torch.cuda._sleep, 0), torch.cuda.Event(), torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    yield "queue depth", queue_depth(launch)
    yield "queue depth, with an event for each launch", queue_depth(lambda: (event.record(), launch()))
    with torch.cuda.graph(graph):
        for _ in range(GRAPH_KERNELS):
            launch()
    yield "queue depth, in graphs", queue_depth(graph.replay)

    def on_both_streams() -> None:
        launch()
        with torch.cuda.stream(side):
            launch()

    yield "queue depth, over two streams", 2 * queue_depth(on_both_streams, side)


def sleeps_during(action: Action) -> int:
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    action()
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before


def spins(wait: Callable[[c_void_p], object], flags: int = 0) -> bool | None:
    if not sleeps_during(partial(time.sleep, 0.02)):  # Some sandboxes do not count them.
        return None
    sleeps = []
    for _ in range(5):
        stall(30)
        sleeps.append(sleeps_during(partial(wait, recorded_event(flags=flags))))
    return median(sleeps) == 0


def waits() -> Measurements:
    yield "a synchronize spins", spins(lambda _: torch.cuda.synchronize())
    yield "a wait for an event spins", spins(driver.cuEventSynchronize)
    yield "a wait for a blocking event spins", spins(driver.cuEventSynchronize, BLOCKING_SYNC)
