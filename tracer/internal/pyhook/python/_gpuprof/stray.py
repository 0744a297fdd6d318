"""Tells on which cards a process has a context, and on which of those it works."""

from __future__ import annotations

import sys
from functools import partial
from time import monotonic_ns
from typing import Any

from . import attempt, counter, notes
from .guard import at_exit, on_return

_LOOK_EVERY_NS = 1_000_000_000
# It works on a card where it allocates so often in a step, or such a share of the most that it does on any.
_WORKING_ALLOCATIONS, _WORKING_SHARE = 8, 0.05
# These initialise CUDA, and make a context on no card or on the one that the job has chosen.
_HARMLESS = {"set_device", "current_device", "get_device_properties", "init", "device", "__enter__"}


class _Contexts:
    def __init__(self, torch: Any) -> None:
        self._bindings, self._cuda = torch._C, torch.cuda
        self._next_look = self._step = 0
        # By card: how many allocations and bytes it had had at the last look, and the likely origin of its context.
        self._totals: dict[int, tuple[int, int]] = {}
        self._origins: dict[int, tuple[str, notes.Stack]] = {}
        self._working: set[int] = set()
        self._told: dict[int, tuple[bool, int]] = {}

    def note_first_use(self) -> None:
        stack = notes.own_stack()
        if not any(function in _HARMLESS and "/torch/" in file for function, file, _ in stack):
            self._origins.setdefault(self._bindings._cuda_getDevice(), ("first_use", stack))

    def note_load(self, device: Any, *args: object, **kwargs: object) -> None:
        if device.type == "cuda" and self._origins.get(device.index, ("",))[0] != "load":
            self._origins[device.index] = "load", notes.own_stack()

    def before_step(self, step: int) -> None:
        if step and monotonic_ns() > self._next_look:
            self._next_look = monotonic_ns() + _LOOK_EVERY_NS
            self._look(step - self._step)
            self._step = step

    def at_exit(self) -> None:
        # What a job does after its last step is no sign of where it trains, if there is another.
        self._look(0 if self._working else sys.maxsize)

    def _look(self, steps: int) -> None:
        if not self._cuda._initialized or self._bindings._cuda_isInBadFork():
            return
        cards = list(
            filter(self._bindings._cuda_hasPrimaryContext, range(self._bindings._cuda_getDeviceCount()))
        )
        if len(cards) == 1 and self._told:
            return
        held = {index: self._bindings._cuda_memoryStats(index) for index in cards}
        totals = {
            index: (stats["allocation"]["all"]["allocated"], stats["allocated_bytes"]["all"]["allocated"])
            for index, stats in held.items()
        }
        if len(cards) == 1:
            self._working.update(cards)
        elif steps:
            self._judge(totals, steps)
        if steps == sys.maxsize and not self._working:
            # It was too short for two looks, so its start-up must count too.
            most = max((count for count, _ in totals.values()), default=0)
            self._working.update(
                index for index, (count, _) in totals.items() if count > _WORKING_SHARE * most
            )
        self._totals = totals
        for index, stats in held.items():
            self._tell(index, stats["reserved_bytes"]["all"]["current"])

    def _judge(self, totals: dict[int, tuple[int, int]], steps: int) -> None:
        since = {
            i: (totals[i][0] - count, totals[i][1] - size)
            for i, (count, size) in self._totals.items()
            if i in totals
        }
        most = max((size for _, size in since.values()), default=0)
        for index, (count, size) in since.items():
            if count >= _WORKING_ALLOCATIONS * steps or size > _WORKING_SHARE * most:
                self._working.add(index)

    def _tell(self, index: int, reserved: int) -> None:
        works, told = index in self._working, self._told.get(index)
        if told and (told[0] or not works and reserved <= told[1]):
            return
        origin, stack = ("", []) if works else self._origins.get(index, ("", []))
        if origin != "load" and index == self._bindings._cuda_getDevice():
            origin, stack = "default", []
        note = {
            "works": works,
            "reserved_bytes": reserved,
            "origin": "" if works else origin,
            "frames": stack,
        }
        if notes.send("card", {**notes.card(index), **note}):
            self._told[index] = works, reserved


def watch(torch: Any) -> None:
    contexts = _Contexts(torch)
    torch.cuda._queued_calls.insert(0, (partial(attempt, contexts.note_first_use), []))
    if hasattr(torch.serialization, "_validate_device"):
        on_return(torch.serialization, "_validate_device", contexts.note_load)
    counter.watchers.append(contexts.before_step)
    at_exit(contexts.at_exit)
