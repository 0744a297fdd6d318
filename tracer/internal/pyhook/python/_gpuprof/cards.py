"""Records CUDA events, and finds out later when the GPU reached them. It never waits for one.

Events are the driver's and not PyTorch's, which would raise errors, clear the job's own, and call CUDA when freed.
"""

from __future__ import annotations

import ctypes
import os
import sys
from _thread import allocate_lock
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

torch: Any = sys.modules["torch"]

_MAX_EVENTS = 2048
_NOT_READY, _RELAXED = 600, 2
# A card's clock is taken to run this much fast. An event that then seems to end too early sets it right.
_NS_PER_MS = 1e6 * (1 - 200e-6)


class _Card:
    def __init__(self) -> None:
        self.unused: list[ctypes.c_void_p] = []
        # The event that was read last, and its time on the host's clock. Only neighbours are compared, since
        # CUDA gives their distance as a float32.
        self.last: ctypes.c_void_p | None = None
        self.last_time = 0


class Cards:
    """The events of a process that has initialised CUDA. Any of its threads may call it."""

    def __init__(self) -> None:
        # Like PyTorch's own calls, only a record lets go of the GIL. It blocks if the launch queue is full.
        self._driver = ctypes.PyDLL("libcuda.so.1", os.RTLD_NOLOAD)
        self._record = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).cuEventRecord
        self._record.argtypes = ctypes.c_void_p, ctypes.c_void_p
        self._cards: dict[int, _Card] = {}
        self._made, self._has_failed = 0, False
        # Each is a mark's time, and an event on each of its cards.
        self.unread: deque[tuple[int, list[tuple[int, ctypes.c_void_p]]]] = deque()
        self._reading = allocate_lock()
        # Of the oldest unread mark: when its cards so far reached it, that by their events alone, and when the
        # next card was seen not to have.
        self._reached = self._counted = self._unfinished_at = 0
        self._ms, self._mode, self._flags, self._active = ctypes.c_float(), *map(ctypes.c_int, (0, 0, 0))
        self._to_ms, self._to_mode = ctypes.byref(self._ms), ctypes.byref(self._mode)

    def has_context(self, index: int) -> bool:
        self._active.value = 0
        self._driver.cuDevicePrimaryCtxGetState(index, ctypes.byref(self._flags), ctypes.byref(self._active))
        return bool(self._active.value)

    def record(self, indices: Iterable[int], now: int) -> bool:
        """Records an event on each card's current stream, and says whether it could. Each must have a context."""
        if self._has_failed:
            return False
        events: list[tuple[int, ctypes.c_void_p]] = []
        for index in indices:
            if (event := self._record_on(index)) is None:
                for other, recorded in events:
                    self._cards[other].unused.append(recorded)
                return False
            events.append((index, event))
        self.unread.append((now, events))
        return True

    def _record_on(self, index: int) -> ctypes.c_void_p | None:
        bindings = torch._C
        if bindings._cuda_getDevice() == index:
            return self._record_here(index)
        before = bindings._cuda_exchangeDevice(index)
        try:
            return self._record_here(index)
        finally:
            # Unlike set_device, this makes no context on a card that the job has not used.
            bindings._cuda_maybeExchangeDevice(before)

    def _record_here(self, index: int) -> ctypes.c_void_p | None:
        try:
            # This sees a capture that C++ began. It also gives a new thread its context.
            if torch._C._cuda_isCurrentStreamCapturing():
                return None
        except RuntimeError as error:
            if "CUDA error" not in str(error):
                raise
            return None  # The card has failed, or another stream's capture forbids the use of this one.
        card = self._cards.get(index) or self._cards.setdefault(index, _Card())
        try:
            event = card.unused.pop()
        except IndexError:
            if self._made >= _MAX_EVENTS:
                return None
            self._made += 1
            event = ctypes.c_void_p()
            if self._driver.cuEventCreate(ctypes.byref(event), 0):
                self._give_up()
        if self._has_failed or self._record(event, torch._C._cuda_getCurrentRawStream(index)):
            self._give_up()
            return None
        return event

    def _give_up(self) -> None:
        """After an error CUDA is left alone. The job will meet that in its own calls, as it would have."""
        self._has_failed = True

    def read(self, now: int, tell: Callable[[int, int, int], object]) -> None:
        """Tells of each mark that the GPU has passed: its time, its lag, and by how much earlier lags fell short.

        They do if work was queued before the first event, since only an empty queue shows the clocks' offset.
        """
        if not self.unread or not self._reading.acquire(False):
            return
        # Another thread may be capturing unseen, which in any other mode forbids a look at an event.
        self._mode.value = _RELAXED
        try:
            # Resetting a card destroys its events.
            if not all(map(self.has_context, list(self._cards))):
                self._give_up()
            if self._has_failed:
                self.unread.clear()
                return
            self._driver.cuThreadExchangeStreamCaptureMode(self._to_mode)
            try:
                self._read_finished(now, tell)
            finally:
                self._driver.cuThreadExchangeStreamCaptureMode(self._to_mode)
        finally:
            self._reading.release()

    def _read_finished(self, now: int, tell: Callable[[int, int, int], object]) -> None:
        while self.unread:
            marked_at, events = self.unread[0]
            while events:
                index, event = events[-1]
                card = self._cards[index]
                status = self._driver.cuEventElapsedTime(self._to_ms, card.last or event, event)
                if status == _NOT_READY:
                    self._unfinished_at = now
                    return
                if status:
                    self._give_up()
                    return
                events.pop()
                counted = card.last_time + int(self._ms.value * _NS_PER_MS)
                # No event ends before it is recorded, or before it was seen to be unfinished.
                time = max(counted, marked_at, self._unfinished_at)
                self._counted = max(self._counted, time if card.last is None else counted)
                spare, card.last, card.last_time = card.last, event, time
                if spare is not None:
                    card.unused.append(spare)
                self._reached, self._unfinished_at = max(self._reached, time), 0
            self.unread.popleft()
            reached, counted, self._reached, self._counted = self._reached, self._counted, 0, 0
            tell(marked_at, max(reached - marked_at, 0), reached - counted)
