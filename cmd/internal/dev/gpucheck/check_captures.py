"""Checks of captures: what they measure, and what they leave behind."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median

from check_costs import ROUNDS, slowdown, take_turns
from plan import GRAPH_KERNELS, WARMUP, Json
from rig import Process, Rig, own_trace, reasons
from verdicts import Result, judge, near, same

FIRST, CAPTURED, AFTERWARDS = 8, 4, 8
FLAGS = ["--capture", f"{FIRST}:{FIRST + CAPTURED}"]
# What --capture auto allows for a pause until it has measured one.
PAUSE_NS = 3e9


def run_through_capture(worker: Process) -> Json:
    """Gives the worker's own account of the captured steps."""
    worker.answer()
    worker.ask(FIRST - WARMUP)
    captured = worker.ask(CAPTURED)
    worker.ask(AFTERWARDS)
    return captured


def check_capture(rig: Rig) -> Iterator[Result]:
    """Proves that a capture times kernels rightly, and leaves CUPTI usable for the job's own profiler."""
    worker = rig.worker("waits", FLAGS)
    truth = median(run_through_capture(worker)["returned"])
    sees_kernels = any(event.get("cat") == "kernel" for event in own_trace(worker))
    report = worker.report()
    device = report["device"]
    compute = device and device["compute_ns"] / device["steps"]
    yield near("compute_ns", compute, "CUDA events", truth, 0.1 * truth, reasons(report))
    yield same("the job's profiler sees kernels", sees_kernels, "needed", True)


def check_captured_graph(rig: Rig) -> Iterator[Result]:
    """Proves that a CUDA graph survives a capture, and that the capture has its kernels."""
    worker = rig.worker("graph_training", FLAGS)
    run_through_capture(worker)
    report = worker.report()
    kernels = report["device"]["kernels"] if report["device"] else []
    count = sum(kernel["count"] for kernel in kernels if "atanh" in kernel["name"])
    yield near("kernels", count, "replayed", CAPTURED * GRAPH_KERNELS)


def check_capture_cost(rig: Rig) -> Iterator[Result]:
    """Proves that a capture pauses a launch-bound loop only briefly, and leaves it no slower.

    Both of a pair are profiled, so that they differ only in the capture.
    """
    ratios, pauses, during = [], [], []
    for _ in range(ROUNDS):
        plain, captured = rig.worker("launch_training", []), rig.worker("launch_training", FLAGS)
        # The last of them holds the pause.
        usual, slowed = (median(run_through_capture(worker)["seconds"][:-1]) for worker in (plain, captured))
        during.append(slowed / usual)
        ratios.append(take_turns(plain, captured, plain.ask(WARMUP), captured.ask(WARMUP)))
        plain.finish()
        if not (report := captured.report())["captures"]:
            raise ChildProcessError(f"nothing was captured, so there is no cost to judge. {reasons(report)}")
        pauses.append(report["captures"][0]["pause_ns"])
    against = f"at most {PAUSE_NS:,.0f}; captured steps took {median(during):.2f} times as long"
    yield judge("pause_ns", max(pauses), 0, PAUSE_NS, against)
    yield slowdown(ratios)._replace(what="time afterwards")
