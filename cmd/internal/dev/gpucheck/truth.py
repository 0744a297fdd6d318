"""Runs a training script, and works out its steps on the GPU's clock from the kernels that ran, with no CUDA event.

The GPU has reached a moment of the host's once all that was launched before it has ended. The script's own marks
give the moments, and torch.profiler or the simulated card's timeline gives the kernels. Each step's time and phases
go to truth-PID.json, in nanoseconds.
"""

from __future__ import annotations

import argparse
import json
import os
import runpy
import sys
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from functools import wraps
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.optim import optimizer
from torch.utils.data import dataloader


class Work(NamedTuple):
    launched: int
    start: int
    end: int
    name: str


class Marks:
    """Divides the host's time into phases and steps, by the rules of docs/steps.md."""

    def __init__(self, clock: Callable[[], int]) -> None:
        self.clock, self.open = clock, ["other"]
        # A step is a list of the times at which its phases end, with their names.
        self.steps: list[list[tuple[int, str]]] = [[]]

    def begin(self, phase: str) -> None:
        if not torch.cuda.is_initialized() or not torch.cuda.is_current_stream_capturing():
            self.steps[-1].append((self.clock(), self.open[-1]))
        self.open.append(phase)

    def end(self, ends_step: bool = False) -> None:
        phase = self.open.pop()
        if not torch.cuda.is_initialized() or not torch.cuda.is_current_stream_capturing():
            self.steps[-1].append((self.clock(), phase))
            self.steps += [[]] * ends_step

    def wrap(self, owner: Any, name: str, phase: str, ends_step: bool = False) -> None:
        function = getattr(owner, name)

        @wraps(function)
        def marked(*args: Any, **kwargs: Any) -> Any:
            self.begin(phase)
            try:
                return function(*args, **kwargs)
            finally:
                self.end(ends_step)

        setattr(owner, name, marked)

    def install(self) -> None:
        self.wrap(dataloader._BaseDataLoaderIter, "__next__", "data")
        self.wrap(torch.autograd, "backward", "backward")
        self.wrap(torch.cuda.CUDAGraph, "replay", "graph", ends_step=True)
        optimizer.register_optimizer_step_pre_hook(lambda *_: self.begin("optimizer"))
        optimizer.register_optimizer_step_post_hook(lambda *_: self.end(ends_step=True))


def named(step: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """What has no mark from the first fetch to the last pass is forward, even in an optimizer's closure."""
    names = [name for _, name in step]
    kind = "forward" if "backward" in names else "graph"
    first = names.index("data") if "data" in names else -1
    last = max((at for at, name in enumerate(names) if name in ("backward", "graph")), default=0)
    return [
        (end, kind if first < at < last and name in ("other", "optimizer") else name)
        for at, (end, name) in enumerate(step)
    ]


def covered(work: list[Work], start: int, end: int) -> int:
    total, until = 0, start
    for each in sorted(work, key=lambda each: each.start):
        total += max(min(each.end, end) - max(each.start, until), 0)
        until = max(until, min(each.end, end))
    return total


def times(marks: Marks, work: list[Work], uses_ddp: bool) -> list[dict[str, int]]:
    work.sort()
    launches, ends = [each.launched for each in work], [0, *accumulate((each.end for each in work), max)]
    computing = [each for each in work if "nccl" not in each.name]
    steps, reached = [], 0
    for step in marks.steps[:-1]:
        phases: Counter[str] = Counter()
        for end, name in named(step):
            start, reached = reached or end, max(end, ends[bisect_left(launches, end)])
            phases[name] += reached - start
            if name == "backward" and uses_ddp:
                phases["comm"] += (
                    alone := covered(work, start, reached) - covered(computing, start, reached)
                )
                phases["backward"] -= alone
        steps.append({"duration": sum(phases.values()), **phases})
    return steps


def on_timeline(run: Callable[[], object]) -> list[Work]:
    run()
    torch.cuda.synchronize()
    lines = Path(os.environ["SIMCARD_DIR"], f"timeline-{os.getpid()}").read_text().splitlines()
    return [Work(int(row[0]), int(row[1]), int(row[2]), row[4]) for row in map(str.split, lines)]


def in_profiler(run: Callable[[], object]) -> list[Work]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        run()
        torch.cuda.synchronize()
    path = Path(f"trace-{os.getpid()}.json")
    profiler.export_chrome_trace(str(path))
    trace = json.loads(path.read_text(errors="replace"), strict=False)
    path.unlink()

    def at(microseconds: float) -> int:
        return int(trace.get("baseTimeNanoseconds", 0) + round(microseconds * 1000))

    def of(*categories: str) -> list[Any]:
        return [event for event in trace["traceEvents"] if event.get("cat") in categories]

    calls = {call["args"].get("correlation"): call["ts"] for call in of("cuda_runtime", "cuda_driver")}
    return [
        Work(
            at(calls[each["args"]["correlation"]]), at(each["ts"]), at(each["ts"] + each["dur"]), each["name"]
        )
        for each in of("kernel", "gpu_memcpy", "gpu_memset")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=("profiler", "timeline"))
    parser.add_argument("script", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    clock, watch = (
        (time.time_ns, in_profiler) if options.source == "profiler" else (time.monotonic_ns, on_timeline)
    )
    marks, wrapped = Marks(clock), []
    marks.install()
    construct = torch.nn.parallel.DistributedDataParallel.__init__

    @wraps(construct)
    def note_ddp(*args: Any, **kwargs: Any) -> None:
        wrapped.append(True)
        construct(*args, **kwargs)

    torch.nn.parallel.DistributedDataParallel.__init__ = note_ddp  # type: ignore[method-assign]
    sys.argv = options.script
    work = watch(lambda: runpy.run_path(options.script[0], run_name="__main__"))
    if not work:
        sys.exit(f"the {options.source} saw no kernel")
    Path(f"truth-{os.getpid()}.json").write_text(json.dumps(times(marks, work, uses_ddp=bool(wrapped))))


if __name__ == "__main__":
    main()
