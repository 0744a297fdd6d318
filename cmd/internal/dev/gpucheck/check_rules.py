"""Checks the card against what the simulated card assumes of a real one.

A number is read from the card's source, and so stands only there. A behaviour is restated here, and
TestTheSimulatedCardKeepsItsRules holds the card to it.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from plan import CALLERS, DEVICE_ASSERT, MODES, REFUSED
from rig import Process, Rig
from verdicts import Result, show

MEASURE = [sys.executable, str(Path(__file__).absolute().with_name("measure.py"))]
CARD = Path(__file__).resolve().parents[1] / "simcard"
INVALID_VALUE, INVALID_HANDLE, NOT_READY, INVALIDATED, CAPTURED_EVENT = 1, 400, 600, 901, 907
MERGE, UNMATCHED, ISOLATION, WRONG_THREAD = 902, 903, 905, 908


class Rule(NamedTuple):
    assumed: object
    # What to correct in the simulation, if a real card differs.
    where: str
    # A number may be off by this factor either way. With none, the value must be the same.
    factor: float | None = None


def number(file: str, name: str, factor: float = 2, index: int = 0) -> Rule:
    """Reads `NAME = 5`, `NAME = 5 << 10`, or an item of `NAME[] = {5, 6}`."""
    found = re.search(rf"\b{name}(?:\[\])? = (?:{{(.*?)}}|([^,;]*))", (CARD / file).read_text())
    if not found:
        raise LookupError(f"simcard/{file} no longer sets {name}")
    value, _, shift = (found[1] or found[2]).split(",")[index].partition("<<")
    return Rule(float(value) * 2 ** int(shift or 0), f"{name} in simcard/{file}", factor)


def behaviours(file: str, function: str, assumed: Mapping[str, object]) -> dict[str, Rule]:
    if f"{function}(" not in (CARD / file).read_text():
        raise LookupError(f"simcard/{file} no longer has {function}")
    return {what: Rule(value, f"{function} in simcard/{file}") for what, value in assumed.items()}


def forbidden(mode: str, is_capturing: bool, own_mode: str) -> str:
    strict = "relaxed" not in (mode, own_mode) if is_capturing else mode == own_mode == "global"
    return "event-query event-sync stream-query stream-sync allocate pin free " * strict + "card-sync"


def waiting() -> dict[str, Rule]:
    copies, memory = "libcuda/copies.cc", "libcuda/memory.cc"
    depth = number("libcuda/state.h", "QUEUE_DEPTH", 1.1)
    places = depth._replace(where="launch_together in simcard/libcuda/kernels.cc")
    uploads = {
        "a small copy from pageable to card blocks": False,
        "a large copy from pageable to card blocks": True,
        "a small copy from pinned to card blocks": False,
        "a large copy from pinned to card blocks": False,
        "a synchronous copy from pageable to card blocks": True,
        "a synchronous copy from pinned to card blocks": True,
    }
    downloads = {
        "a small copy from card to pageable blocks": True,
        "a large copy from card to pageable blocks": True,
        "a small copy from card to pinned blocks": False,
        "a large copy from card to pinned blocks": False,
        "a synchronous copy from card to pageable blocks": True,
        "a synchronous copy from card to pinned blocks": True,
    }
    spins = {
        "a synchronize spins": True,
        "a wait for an event spins": True,
        "a wait for a blocking event spins": False,
    }
    return {
        "queue depth": depth,
        "queue depth, with an event for each launch": places,
        "queue depth, in graphs": places,
        "queue depth, over two streams": places,
        **behaviours(copies, "upload", uploads),
        **behaviours(copies, "download", downloads),
        **behaviours(copies, "copy_on_card_async", {"a copy within the card blocks": False}),
        **behaviours(copies, "copy_on_card", {"a synchronous copy from card to card blocks": False}),
        "largest pageable upload that does not block, bytes": number(copies, "MOST_STAGED", 1),
        **behaviours(copies, "set_words", {"a memset blocks": False}),
        **behaviours(memory, "allocate_on_card", {"an allocation blocks": False}),
        **behaviours(memory, "free_on_card", {"a free blocks": True}),
        **behaviours(memory, "cuMemFreeHost", {"a free of pinned memory blocks": True}),
        **behaviours("libcuda/calls.cc", "wait_for", spins),
        **behaviours("libcuda/schedule.cc", "schedule", {"kernels on two streams overlap": True}),
    }


def costs() -> dict[str, Rule]:
    state, copies = "libcuda/state.h", "libcuda/copies.cc"
    return {
        "a context's memory, bytes": number("libcuda/devices.cc", "CONTEXT_BYTES"),
        "an event's record, ns": number(state, "RECORD_NS"),
        "an event's query, ns": number(state, "QUERY_NS"),
        "an elapsed time, ns": number(state, "ELAPSED_NS"),
        "a launch, ns": number(state, "LAUNCH_NS"),
        "a graph's launch, ns": number(state, "LAUNCH_NS"),
        "an allocation, ns": number(state, "MAPPING_NS"),
        "a free, ns": number(state, "MAPPING_NS"),
        "a copy from pageable to card, bytes a ns": number(copies, "PAGEABLE_BYTES_PER_NS"),
        "a copy from pinned to card, bytes a ns": number(copies, "PINNED_BYTES_PER_NS"),
        "a copy from card to card, bytes a ns": number(copies, "ON_CARD_BYTES_PER_NS"),
        "a memset, bytes a ns": number(copies, "MEMSET_BYTES_PER_NS"),
        "the shortest copy, ns": number(copies, "LEAST_COPY_NS"),
        "the shortest kernel, ns": number("include/work.h", "LEAST_NS"),
        "a spin, cycles a ns": number("libcudart/kernels.cc", "CYCLES_PER_NS", 1.1),
        **{
            f"a product in {name}, flops a ns": number("include/products.h", "FLOPS_PER_NS", index=index)
            for index, name in enumerate(("fp32", "tf32", "bf16"))
        },
    }


def errors() -> dict[str, Rule]:
    events = "libcuda/events.cc"
    elapsed = {
        "elapsed time of an event never recorded, status": INVALID_HANDLE,
        "elapsed time of an event without timing, status": INVALID_HANDLE,
        "elapsed time of an unfinished event, status": NOT_READY,
        "elapsed time of a captured event, statuses": [INVALID_VALUE, 0],
        "elapsed time of a captured event afterwards, status": INVALID_VALUE,
    }
    captures = {
        f"a {mode} capture forbids {caller}": forbidden(mode, *how)
        for mode in MODES
        for caller, how in CALLERS.items()
    }
    streams = {}
    captured: dict[str, object] = {}
    for call in ("query", "synchronize"):
        streams[f"{call} of a capturing stream, statuses"] = REFUSED
        captured[f"{call} of a captured event, statuses"] = [CAPTURED_EVENT, INVALIDATED]
        captured[f"{call} of a captured event afterwards, status"] = CAPTURED_EVENT
    waits = {
        "a capture's wait for an earlier event, statuses": [ISOLATION, INVALIDATED],
        "a capture's external wait, statuses": [0, 0],
        "a capture's wait for another capture, statuses": [MERGE, INVALIDATED],
    }
    endings = {
        "ending a capture on a joined stream, status": UNMATCHED,
        "ending a global capture on another thread, status": WRONG_THREAD,
        "ending a relaxed capture on another thread, status": 0,
    }
    sticky = {"calls after a failed kernel, statuses": [DEVICE_ASSERT] * 5}
    return {
        **behaviours(events, "cuEventQuery", {"query of an event never recorded, status": 0}),
        **behaviours(events, "cuEventElapsedTime", elapsed),
        **behaviours(events, "why_not_ask_after", captured),
        **behaviours("libcuda/graphs.cc", "is_forbidden_by_capture", captures),
        **behaviours(events, "cuStreamWaitEvent", waits),
        **behaviours("libcuda/graphs.cc", "end_capture", endings),
        **behaviours("libcuda/streams.cc", "may_ask_after", streams),
        **behaviours("libcuda/calls.cc", "sticky_error", sticky),
    }


def rules() -> dict[str, Rule]:
    """Gives each rule under the name by which measure.py reports it."""
    return {**waiting(), **costs(), **errors()}


def hold(what: str, measured: object, rule: Rule) -> Result:
    if measured is None:
        return Result("SKIP", what, "this machine cannot measure it", None, rule.assumed)
    if rule.factor and isinstance(measured, (int, float)) and isinstance(rule.assumed, float):
        agrees = rule.assumed / rule.factor <= measured <= rule.assumed * rule.factor
        detail = f"measured {show(measured)}, assumed {show(rule.assumed)} within a factor of {rule.factor}"
    else:
        agrees, detail = measured == rule.assumed, f"measured {measured!r}, assumed {rule.assumed!r}"
    if agrees:
        return Result("PASS", what, detail, measured, rule.assumed)
    return Result("FAIL", what, f"{detail}. Correct {rule.where}", measured, rule.assumed)


def check_rules(rig: Rig) -> Iterator[Result]:
    """Proves that the simulated card behaves as this one does. A failure here is the simulation's."""
    left, worker = rules(), Process(rig, "measure", MEASURE)
    while answer := worker.answer():
        yield hold(answer["what"], answer["value"], left.pop(answer["what"]))
    worker.finish()
    for what, rule in left.items():
        yield Result("FAIL", what, f"measuring it failed; see {worker.dir / 'log.txt'}", None, rule.assumed)
