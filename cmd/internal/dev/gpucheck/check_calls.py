"""Checks of what the probes count and time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from statistics import median

from plan import GRAPH_KERNELS, STEPS, WARMUP, Json
from rig import Rig, own_trace, reasons, total
from verdicts import Result, Skip, judge, near


def counted(rig: Rig, name: str) -> tuple[Callable[[str, str], int], Json]:
    """Subtracts a run that only warms up from one with STEPS more, which leaves start-up out."""
    rig.need_ebpf()
    short, long = (rig.worker(name, ["--budget", "100%"]) for _ in range(2))
    short.answer()
    long.answer()
    long.ask(STEPS)
    short.stop()
    after, before = long.report(), short.report()
    return lambda key, calls: total(after, key, calls) - total(before, key, calls), after


def check_launches(name: str, rig: Rig) -> Iterator[Result]:
    """Proves that these kernels launch only through the probed functions, and that none calls another."""
    rig.need_ebpf()
    bare = rig.worker(name)  # In a process of its own, since the profiler hooks the driver.
    added, _ = counted(rig, name)
    bare.answer()
    events = own_trace(bare)
    bare.stop()
    calls = (event for event in events if event.get("cat") in ("cuda_runtime", "cuda_driver"))
    apis = {call["args"].get("correlation"): call["name"] for call in calls}
    kernels = Counter(apis.get(e["args"]["correlation"], "other") for e in events if e.get("cat") == "kernel")
    if not kernels:
        raise Skip(f"torch.profiler saw no kernel, gpuprof {added('count', 'launch')}")
    source = f"torch.profiler ({', '.join(f'{api} {count}' for api, count in sorted(kernels.items()))})"
    yield near("launches", added("count", "launch"), source, sum(kernels.values()), STEPS / 10)


def check_graph(rig: Rig) -> Iterator[Result]:
    """Proves that a replay counts once, and that captured launches are kept apart."""
    added, report = counted(rig, "graph")
    yield near("replays", added("count", "graph_launch"), "made", STEPS)
    yield near("captured", total(report, "captured", "launch"), "made", GRAPH_KERNELS)
    # PyTorch may launch two kernels before a replay, to set the random state.
    yield judge("launches", added("count", "launch"), 0, 2 * STEPS, f"at most {2 * STEPS}")


def check_bytes(name: str, calls: str, sizes: tuple[int, ...], rig: Rig) -> Iterator[Result]:
    """Proves that copies in every direction, or PyTorch's NCCL calls, are seen with their sizes."""
    added, _ = counted(rig, name)
    yield near("calls", added("count", calls), "made", STEPS * len(sizes))
    yield near("bytes", added("bytes", calls), "made", STEPS * sum(sizes))


def check_steps(rig: Rig) -> Iterator[Result]:
    """Proves that steps are found with CUDA, and that .item() and synchronizing count as gpu_wait."""
    rig.need_ebpf()
    worker = rig.worker("waits", [])
    worker.answer()
    truth, report = worker.ask(STEPS), worker.report()
    steps, why = report["steps"], reasons(report, probes=True)
    yield near("count", steps["count"], "made", WARMUP + STEPS)
    for what, got, source, want in (
        ("step p50_ns", steps["duration"], "the loop's clock", median(truth["seconds"]) * 1e9),
        ("gpu_wait p50_ns", steps["phases"]["gpu_wait"], "CUDA events", median(truth["returned"])),
    ):
        yield near(what, got and got["p50_ns"], source, want, 0.1 * want, why)
