"""Checks steps and phases on the GPU's clock against torch.profiler."""

from __future__ import annotations

import importlib.util
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from rig import Process, Rig
from verdicts import Result, Skip, near, same

HERE = Path(__file__).resolve().parent
STEPS, SHARE = 40, 0.02
HEALTHY = (
    "logs-each-step",
    "never-waits",
    "logs-every-tenth",
    "plain-to-device",
    "hidden-loading",
    "whole-step-graph",
)
# Each has the package that it needs, and its script's arguments.
JOBS = {
    **{
        name: ("torch", [str(HERE.parent / "cases/gpu.py"), name, str(STEPS), "--products"])
        for name in HEALTHY
    },
    **{
        name: (package, [str(HERE.parents[2] / "gpuprof/testdata/card_frameworks.py"), name, str(STEPS)])
        for name, package in (("lightning", "lightning"), ("trainer", "transformers"))
    },
}


def check_clock(name: str, rig: Rig) -> Iterator[Result]:
    """Proves that step time is within 2%, and each phase within 2% of a step, of what the job's kernels show."""
    package, script = JOBS[name]
    if importlib.util.find_spec(package) is None:
        raise Skip(f"this Python has no {package}")
    directory = rig.folder("job")
    job = Process(rig, name, [sys.executable, str(HERE / "truth.py"), "profiler", *script], [], cwd=directory)
    steps = job.report()["steps"]
    truth = json.loads(next(directory.glob("truth-*.json")).read_text())[steps["warmup"] :]
    yield same("basis", steps["basis"], "needed", "device")
    step_ns = median(step["duration"] for step in truth)
    figures = {"duration": steps["duration"], **(steps["device_phases"] or {})}
    for what in sorted({key for step in truth for key in step} | {key for key in figures if figures[key]}):
        got, want = figures.get(what), median(step.get(what, 0) for step in truth)
        # A phase that the loop does not have may be null.
        ns = got["p50_ns"] if got else None if want else 0
        yield near(f"{what} p50_ns", ns, "torch.profiler", want, SHARE * step_ns)
