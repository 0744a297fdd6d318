"""Counts the main thread's steps as the recorder does, so that every rank can capture the same ones.

The rules are those of docs/steps.md. The recorder can wait to see what follows an update before
it ends a step. This cannot, so it expects a step to have as many updates as the last one had.
"""

from __future__ import annotations

import os
import threading
from _thread import get_ident, get_native_id

from . import captures, ring, settings
from .allowance import allowance
from .guard import after_fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MAX_UPDATES, _MAX_UNKNOWN = 16, 3
_ZEROED_CYCLES_FOR_PROOF = 32
_CYCLES_FOR_PROOF = 1024
_NESTING = ("data", "forward", "backward", "optimizer", "eval")

# These hear of a step's number before it begins, unless the fast path has passed it by.
watchers: list[Callable[[int], object]] = []


class _Cycles:
    """The backward passes since the last update. They are the steps of a loop whose optimizer leaves no mark."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.passes = self._zeroed = self._fetched = 0
        self._awaits_zero = self._awaits_fetch = False
        # This stays 0 until there are enough of them to be sure.
        self.steps = 0

    def add_pass(self) -> None:
        self.passes += 1
        self._awaits_zero = self._awaits_fetch = True

    def add_mark(self, phase: str) -> None:
        if phase == "zero_grad":
            self._zeroed, self._awaits_zero = self._zeroed + self._awaits_zero, False
        elif phase == "data":
            self._fetched, self._awaits_fetch = self._fetched + self._awaits_fetch, False
        if self._zeroed >= _ZEROED_CYCLES_FOR_PROOF or self.passes >= _CYCLES_FOR_PROOF:
            self.steps = self._zeroed or self._fetched or self.passes


class Counter:
    def __init__(self) -> None:
        # This runs on whichever thread imports PyTorch, or after a fork on the child's only one.
        self._main_thread = get_ident() if get_native_id() == os.getpid() else threading.main_thread().ident
        is_declared = any(phase == "step" for phase, _, _ in settings.PHASES)
        self._nesting = ("step",) if is_declared else _NESTING
        self._depth, self._is_live = 0, True
        self._closed, self._announced = 0, -1
        # For each update of the open step, whether a backward pass came before it.
        self._updates: list[bool] = []
        # The optimizer that is in use, and those that have updated in the open step.
        self._optimizer, self._optimizers = 0, set[int]()
        self._usual_updates = 1
        self._fed = self._fetches = self._computed = False
        self._cycles = _Cycles()

    def begin(self, phase: str) -> None:
        if get_ident() == self._main_thread and not ring.holds_phases():
            self._catch_up()
            if captures.current:
                captures.check_time()
            self._begin(phase)

    def end(self, phase: str) -> None:
        if get_ident() == self._main_thread and not ring.holds_phases():
            self._catch_up()
            self._end(phase)

    def use_optimizer(self, number: int) -> None:
        if get_ident() == self._main_thread:
            self._catch_up()
            self._optimizer = number

    def _catch_up(self) -> None:
        """Marks are several times cheaper to count together than one by one, between a step's work."""
        if not ring.uncounted:
            return
        ring.allow_fast_path_until(0)
        marks, ring.uncounted[:] = ring.uncounted[:], []
        self._is_live = False
        try:
            for mark in marks:
                (self._begin if mark.begins else self._end)(mark.phase)
        finally:
            self._is_live = True

    def _begin(self, phase: str) -> None:
        if self._depth == 0:
            if phase == "data":
                self._close()
                self._fed = self._fetches = True
            if self._cycles.passes:
                self._cycles.add_mark(phase)
            if (step := self._closed + self._cycles.steps) > self._announced:
                self._announce(step)
                if phase == "backward":
                    captures.note_mark()  # No step ends here, and one may end with this pass.
        self._computed = self._computed or phase == "backward"
        self._depth += phase in self._nesting

    def _end(self, phase: str) -> None:
        if phase not in self._nesting or self._depth == 0:
            return
        self._depth -= 1
        if self._depth > 0:
            return
        if phase == "step":
            self._closed += 1
            self._announce(self._closed)
        elif phase == "backward":
            self._cycles.add_pass()
        elif phase == "optimizer":
            self._add_update()
            self._announce(self._closed + (len(self._updates) >= self._usual_updates))

    def _add_update(self) -> None:
        fresh, self._computed = self._computed, False
        self._closed += self._cycles.steps
        self._cycles.clear()
        if self._updates and self._starts_step(fresh):
            self._close()
        self._updates.append(fresh)
        self._optimizers.add(self._optimizer)
        if len(self._updates) > _MAX_UPDATES or (not self._optimizer and sum(self._updates) > _MAX_UNKNOWN):
            self._split()

    def _starts_step(self, fresh: bool) -> bool:
        if self._optimizer and fresh and self._optimizer in self._optimizers:
            return True
        if self._fed or (self._optimizer and self._fetches and fresh):
            return False
        return fresh or not self._updates[0]

    def _split(self) -> None:
        """A loop with so many updates on one batch is stepping on that batch."""
        updates, self._updates = self._updates, []
        keeps_computing = any(updates[1:])
        for fresh in updates:
            if fresh or not keeps_computing:
                self._close()
            self._updates.append(fresh)

    def _close(self) -> None:
        if self._updates:
            self._closed += 1
            self._usual_updates = len(self._updates)
            self._updates, self._fed = [], False
            self._optimizers.clear()

    def _announce(self, step: int) -> None:
        if step <= self._announced:
            return
        self._announced = step
        if self._is_live:
            captures.before_step(step)
            allowance.before_step(step)
            for watcher in watchers:
                watcher(step)
            ring.allow_fast_path_until(0 if allowance.needs_steps() else captures.idle_until())


counter = Counter()
after_fork(counter.__init__)  # type: ignore[misc]
