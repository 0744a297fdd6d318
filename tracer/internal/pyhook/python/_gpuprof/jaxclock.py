"""Times the steps of a JAX loop that runs ahead of its device, by when each one's result is ready.

JAX has no events, so a thread of the hook's looks at the results. It starts only once a loop has run ahead, and
it never blocks in JAX: the job may delete an array meanwhile, or exit.
"""

from __future__ import annotations

import sys
from _thread import allocate_lock, start_new_thread
from collections import deque
from time import monotonic_ns, sleep, thread_time_ns
from typing import Any

from . import attempt, ring
from .guard import after_fork, at_exit

_LAG = ring.Mark("reading gpu_lag_ns")
# Keeping more than this of a step's results could change what memory the job needs.
_LARGEST_BYTES, _MOST_UNREAD = 4096, 1024
_STEPS_TO_CHOOSE, _AHEAD_FOR_PROOF = 2, 2
# A result is looked at so often, from when most of the usual step has gone.
_LOOKS_A_STEP, _SHORTEST_PAUSE_NS, _LONGEST_PAUSE_NS, _UNSEEN_SHARE = 200, 250_000, 20_000_000, 0.7


def _parts(result: Any) -> list[Any]:
    return list(result) if type(result) in (tuple, list) else [result]


def _smallest(part: Any) -> Any:
    leaves = sys.modules["jax"].tree_util.tree_leaves(part)
    arrays = [leaf for leaf in leaves if hasattr(type(leaf), "is_ready")]
    small = [array for array in arrays if array.size * array.dtype.itemsize <= _LARGEST_BYTES]
    return min(small, key=lambda array: array.size, default=None)


class Clock:
    def __init__(self) -> None:
        # By its place in a step's result, the array that stands for each part, while the part is being chosen.
        self._candidates: dict[int, Any] = {}
        self._place: int | None = None
        self._steps = self._ahead = 0
        self._last: Any = None
        # Each is the time of a step's end on the host, and one of its results.
        self._unread: deque[tuple[int, Any]] = deque()
        self._has_work, self._looking = allocate_lock(), allocate_lock()
        self._is_started = self._is_over = False

    def note_step(self, result: Any, now: int) -> int:
        """Gives ring.TIMED if it will say when the step was finished, or else 0."""
        self._steps += 1
        parts = _parts(result)
        if self._steps <= _STEPS_TO_CHOOSE:
            self._choose(parts)
        if self._place is None or self._place >= len(parts) or self._is_over:
            return 0
        array = _smallest(parts[self._place])
        if not self._is_started:
            last, self._last = self._last, array
            self._ahead = self._ahead + 1 if last is not None and not _is_over(last) else 0
            if self._ahead < _AHEAD_FOR_PROOF:
                return 0
            self._is_started, self._last = True, None
            start_new_thread(attempt, (self._watch,))
        if array is None or len(self._unread) >= _MOST_UNREAD:
            return 0
        self._unread.append((now, array))
        if self._has_work.locked():
            self._has_work.release()
        return ring.TIMED

    def _choose(self, parts: list[Any]) -> None:
        """What a step is given back may be donated, and so deleted. The loss usually comes last, and is not."""
        kept = [place for place, array in self._candidates.items() if not array.is_deleted()]
        self._place, self._candidates = max(kept, default=None), {}
        if self._steps < _STEPS_TO_CHOOSE:
            found = {place: _smallest(part) for place, part in enumerate(parts)}
            self._candidates = {place: array for place, array in found.items() if array is not None}

    def _watch(self) -> None:
        finished = usual = 0
        while not self._is_over:
            if not self._unread:
                self._has_work.acquire()
                continue
            cost = thread_time_ns()
            marked_at, array = self._unread[0]
            began = max(marked_at, finished)
            sleep(max(began + _UNSEEN_SHARE * usual - monotonic_ns(), 0) / 1e9)
            looks = 0
            while not self._look(array):
                looks += 1
                pause = max(usual, monotonic_ns() - began) / _LOOKS_A_STEP
                sleep(min(max(pause, _SHORTEST_PAUSE_NS), _LONGEST_PAUSE_NS) / 1e9)
            finished = monotonic_ns()
            # A step that was over at the first look may have been much shorter than usual.
            usual = min(finished - began, 2 * usual or _LONGEST_PAUSE_NS) if looks else usual // 2
            self._unread.popleft()
            if not self._is_over and not array.is_deleted():
                ring.put_reading(_LAG, marked_at, finished - marked_at)
            ring.header[ring.CLOCK_COST_NS] += thread_time_ns() - cost

    def _look(self, array: Any) -> bool:
        with self._looking:
            return self._is_over or _is_over(array)

    def stop(self) -> None:
        """The thread must be out of JAX before Python ends."""
        with self._looking:
            if self._unread and _is_over(self._unread[-1][1]) and len(self._unread) == 1:
                ring.put_reading(_LAG, self._unread[-1][0], monotonic_ns() - self._unread[-1][0])
            self._is_over = True


def _is_over(array: Any) -> bool:
    return bool(array.is_deleted() or array.is_ready())


clock = Clock()


def start() -> None:
    after_fork(clock.__init__)  # type: ignore[misc]
    at_exit(clock.stop)
