"""Measures what calls cost the host, and what work costs the card."""

from __future__ import annotations

import time
import timeit
from ctypes import byref, c_float, c_int, c_size_t
from functools import partial

import torch
from libcuda import driver, must, new_memory, recorded_event
from measure_waits import Action, buffer, stall
from plan import GRAPH_KERNELS, MIB, Measurements

CALLS, SIDE, COPIED, CYCLES = 50, 8192, 256 * MIB, 20_000_000


def context() -> Measurements:
    """Must come first, before the process has allocated anything."""
    free, total = torch.cuda.mem_get_info()
    yield "a context's memory, bytes", total - free


def host_ns(call: Action) -> float:
    """The quickest batch is the one that the host disturbed least. No batch fills the queue."""
    return min(timeit.repeat(call, torch.cuda.synchronize, repeat=20, number=CALLS)) / CALLS * 1e9


def calls() -> Measurements:
    start, end, graph = recorded_event(), recorded_event(), torch.cuda.CUDAGraph()
    ctypes_ns = host_ns(partial(driver.cuDriverGetVersion, byref(c_int())))
    for what, call in (
        ("an event's record", partial(driver.cuEventRecord, end, None)),
        ("an event's query", partial(driver.cuEventQuery, end)),
        ("an elapsed time", partial(driver.cuEventElapsedTime, byref(c_float()), start, end)),
    ):
        torch.cuda.synchronize()  # The last batch of records may be unfinished.
        must(call())
        yield f"{what}, ns", host_ns(call) - ctypes_ns
    yield "a launch, ns", host_ns(partial(torch.cuda._sleep, 0))
    with torch.cuda.graph(graph):
        for _ in range(GRAPH_KERNELS):
            torch.cuda._sleep(0)
    yield "a graph's launch, ns", host_ns(graph.replay)
    allocations, frees = [], []
    for _ in range(CALLS):
        began = time.perf_counter_ns()
        address = new_memory()
        allocated = time.perf_counter_ns()
        must(driver.cuMemFree_v2(address))
        allocations.append(allocated - began)
        frees.append(time.perf_counter_ns() - allocated)
    yield "an allocation, ns", min(allocations)
    yield "a free, ns", min(frees)


def card_ns(work: Action, times: int = 1) -> float:
    """Queues the work behind a spin, so that the host's pace is no part of its time."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    tries = []
    for ms in (5, 10, 20):
        stall(ms)
        start.record()
        for _ in range(times):
            work()
        end.record()
        end.synchronize()
        tries.append(start.elapsed_time(end) * 1e6 / times)
    return float(min(tries))


def rates() -> Measurements:
    card, tiny = buffer(COPIED, "card"), torch.zeros(1, device="cuda")
    for kind in ("pageable", "pinned", "card"):
        copy = partial(card.copy_, buffer(COPIED, kind), non_blocking=True)
        yield f"a copy from {kind} to card, bytes a ns", COPIED / card_ns(copy)
    memset = partial(driver.cuMemsetD8Async, c_size_t(card.data_ptr()), 0, c_size_t(COPIED), None)
    yield "a memset, bytes a ns", COPIED / card_ns(lambda: must(memset()))
    yield "the shortest copy, ns", card_ns(partial(tiny.copy_, tiny.clone()), CALLS)
    yield "the shortest kernel, ns", card_ns(partial(tiny.add_, 1), CALLS)
    yield "a spin, cycles a ns", CYCLES / card_ns(partial(torch.cuda._sleep, CYCLES))
    for name, dtype in (("fp32", torch.float32), ("tf32", torch.float32), ("bf16", torch.bfloat16)):
        torch.set_float32_matmul_precision("high" if name == "tf32" else "highest")
        x = torch.randn(SIDE, SIDE, device="cuda", dtype=dtype)
        yield f"a product in {name}, flops a ns", 2 * SIDE**3 / card_ns(partial(torch.mm, x, x))


def streams() -> Measurements:
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    spin = partial(torch.cuda._sleep, CYCLES)

    def on_both() -> None:
        side.wait_stream(main)
        spin()
        with torch.cuda.stream(side):
            spin()
        main.wait_stream(side)

    yield "kernels on two streams overlap", card_ns(on_both) < 1.5 * card_ns(spin)
