"""Checks of how much gpuprof slows a job."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator
from statistics import mean, stdev

from plan import Json
from rig import SETTLE_S, Process, Rig, reasons, total
from verdicts import Result

TURN_S = 0.1
ROUNDS, STUDENT_T, TURNS, TARGET = 5, 2.776, 20, 1.01  # Student's t is for 95% and five rounds.


def slowdown(ratios: list[float]) -> Result:
    """Passes or fails only if the whole 95% interval is on one side of the target."""
    ratio, margin = mean(ratios), STUDENT_T * stdev(ratios) / math.sqrt(ROUNDS)
    verdict = "PASS" if ratio + margin <= TARGET else "FAIL" if ratio - margin > TARGET else "SKIP"
    detail = f"{ratio:.4f} (95% interval {ratio - margin:.4f} to {ratio + margin:.4f}), at most {TARGET}"
    return Result(verdict, "time over bare", "too noisy: " * (verdict == "SKIP") + detail, ratios, TARGET)


def steps_in(seconds: float, warmup: Json) -> int:
    """Takes a worker's answer, and pins it to the core that every timed worker gets."""
    os.sched_setaffinity(warmup["pid"], {max(os.sched_getaffinity(0))})
    return math.ceil(seconds / float(min(warmup["seconds"])))


def take_turns(base: Process, other: Process, *warmups: Json) -> float:
    """Gives the other's time over the base's."""
    count, spent = max([steps_in(TURN_S, warmup) for warmup in warmups]), {base: 0.0, other: 0.0}
    for worker in (base, other, other, base) * (TURNS // 2):
        spent[worker] += sum(worker.ask(count)["seconds"])
    return spent[other] / spent[base]


def check_probe_cost(name: str, rig: Rig) -> Iterator[Result]:
    """Proves that the default budget holds on this workload."""
    rig.need_ebpf()
    ratios = []
    for _ in range(ROUNDS):  # Fresh processes each round, since two bare ones differ too.
        bare, profiled = rig.worker(name), rig.worker(name, [])
        ratios.append(take_turns(bare, profiled, bare.answer(), profiled.answer()))
        bare.finish()
        if not total(profiled.report(), "seen", "launch"):
            raise ChildProcessError("gpuprof saw no launch, so there is no cost to judge")
    yield slowdown(ratios)


def check_sampler_cost(rig: Rig) -> Iterator[Result]:
    """Proves that calling NVML does not slow a launch-bound loop.

    NVML could slow any process on the card, which would cancel out of a pair. So this times one process,
    with and without gpuprof watching its card.
    """
    worker = rig.worker("launches")
    count = steps_in(TURN_S * TURNS / 2, worker.answer())
    ratios, before = [], mean(worker.ask(count)["seconds"])
    for _ in range(ROUNDS):
        watcher = Process(rig, "watcher", ["sh", "-c", "echo answer {}; cat"], rig.watch_flags())
        watcher.answer()
        time.sleep(SETTLE_S / 2)
        during = mean(worker.ask(2 * count)["seconds"])
        if not (report := watcher.report())["gpus"]:
            raise ChildProcessError(
                f"gpuprof took no sample, so there is no cost to judge. {reasons(report)}"
            )
        after = mean(worker.ask(count)["seconds"])
        ratios.append(2 * during / (before + after))
        before = after
    yield slowdown(ratios)
