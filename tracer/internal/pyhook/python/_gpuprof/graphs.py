"""Marks the replays of CUDA graphs. A capture runs nothing, so the marks made in it are kept for those."""

from __future__ import annotations

import weakref
from time import monotonic_ns
from typing import Any

from . import ring
from .clock import clock
from .counter import counter
from .guard import RAISED, wrap
from .ring import Mark

_REPLAY, _REPLAYED = Mark("begin_replay", "graph"), Mark("end_replay", "graph")
_REPLAYED_STEP, _CAPTURED = Mark("end_replay", "graphed_step"), Mark("graphed", "graphed_step")
# The phases that place the end of a step, in their order.
_HELD = {
    phase: (Mark(f"begin {phase}", phase), Mark(f"end {phase}", phase)) for phase in ("backward", "optimizer")
}

# The phases that were marked while each graph was captured.
_phases: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()


def mark(graphs: Any) -> None:
    wrap(graphs.CUDAGraph, "capture_begin", _before_capture, _after_capture_begins)
    wrap(graphs.CUDAGraph, "capture_end", lambda args, kwargs: args[0], _after_capture)
    wrap(graphs.CUDAGraph, "replay", _before_replay, _after_replay)


def _before_capture(args: Any, kwargs: Any) -> Any:
    clock.captures.add(id(args[0]))
    return args[0]


def _after_capture_begins(graph: Any, result: Any) -> None:
    if result is RAISED:
        clock.captures.discard(id(graph))
    else:
        ring.hold_phases()


def _after_capture(graph: Any, result: Any) -> None:
    clock.captures.discard(id(graph))
    held = ring.release_phases()
    _phases[graph] = [phase for phase in _HELD if phase in held]
    if _phases[graph]:
        _put(_CAPTURED, ring.thread_id())


def _put(mark: Mark, thread: int) -> int:
    now = monotonic_ns()
    timed = ring.observe(mark, now) if ring.observe else 0
    if ring.read_memory and now > ring.next_read_at:
        ring.read_memory(mark, now)
    ring.put_at(mark, now, thread, timed)
    return now


def _before_replay(args: Any, kwargs: Any) -> tuple[Any, int]:
    thread = clock.before_replay()
    _put(_REPLAY, thread)
    return args[0], thread


def _after_replay(call: tuple[Any, int], result: Any) -> None:
    graph, thread = call
    # A graph that autograd replays is only a part of its pass.
    held = _phases.get(graph, ()) if result is not RAISED and thread == ring.thread_id() else ()
    now = _put(_REPLAYED_STEP if held else _REPLAYED, thread)
    # These take no time, and count steps as they did when they were captured.
    for phase in held:
        for each in _HELD[phase]:
            ring.put_at(each, now, thread)
    for phase in held:
        counter.begin(phase)
        counter.end(phase)
