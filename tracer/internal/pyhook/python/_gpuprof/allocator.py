"""Sends what a framework's allocator holds on its cards, within --budget. docs/memory.md has the rules.

An allocator keeps its own peak, so a peak that has risen between two reads lies between them. While there is time
for it, every mark is read. Then only the ends of steps are, and then only a few steps in a row.
"""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Callable, Iterable
from time import monotonic_ns
from typing import NamedTuple

from . import ring
from .guard import after_fork, at_exit
from .ring import Mark, put_reading

# Time for reads builds up to _MOST_CREDIT_NS. The marks within a step are read while it is above _AMPLE_CREDIT_NS.
_MOST_CREDIT_NS, _AMPLE_CREDIT_NS = 30_000_000, 10_000_000
# With none left, there is a pause, and then credit for a burst of reads.
_PAUSE_NS, _BURST_NS = 333_000_000, 500_000
# Until the recorder has said, this is what the default budget allows.
_USUAL_NS_PER_SECOND = 3_000_000
# A read that takes longer lost its CPU.
_LONGEST_READ_NS = 300_000
# A survey looks at every card, and asks the driver how much is free.
_FIRST_SURVEYS, _THEN_SURVEY_EVERY_NS = 16, 1_000_000_000
# A process that has made so many marks with no allocator may never have one, and is looked at less often.
_MARKS_WITH_NONE, _THEN_LOOK_EVERY_NS = 256, 50_000_000
# A read that the job makes necessary waits this long for another thread's.
_LONGEST_WAIT_S = 0.05
# The probes give root its checkpoints with no mark here, and the others start no phase.
_UNREAD = ("checkpoint", "ddp_forward", "zero_grad")
_ENDS_STEP = ("optimizer", "step", "eval", "graphed_step")

_ALLOCATED, _RESERVED = Mark("reading allocated_bytes"), Mark("reading reserved_bytes")
_RETRIES, _FREES = Mark("reading retries_so_far"), Mark("reading frees_so_far")
_PEAK, _PEAK_RESERVED = Mark("reading peak_allocated_bytes"), Mark("reading peak_reserved_bytes")
_HEADROOM, _LIMIT = Mark("reading headroom_bytes"), Mark("reading limit_bytes")
_OUTSIDE, _WINDOW = Mark("reading outside_bytes"), Mark("reading peak_window_ns")


class Card:
    """What an allocator holds on one card. A figure that it does not have stays None."""

    def __init__(self) -> None:
        self.allocated = self.peak = 0
        self.reserved: int | None = None
        self.peak_reserved: int | None = None
        # These count from the process's start.
        self.retries: int | None = None
        self.frees: int | None = None
        # The most that the allocator can have, and how much of the card is held outside it.
        self.limit: int | None = None
        self.outside: int | None = None


class Source(NamedTuple):
    """A framework's allocator."""

    is_started: Callable[[], bool]
    # Updates the cards in use, and gives them. It is told whether this is a survey.
    read: Callable[[bool], Iterable[Card]]


_sources: list[Source] = []


class Gauge:
    def __init__(self) -> None:
        ring.next_read_at = 0
        self._reading = allocate_lock()
        self._credit: float = _MOST_CREDIT_NS
        self._refilled = monotonic_ns()
        self._reads_phases, self._woken_at = True, 0
        # The phases that have come since a step ended. One that comes again may end a step that has no update.
        self._seen: set[str] = set()
        self._surveys = self._surveyed_at = self._card_count = self._marks_with_none = 0
        # When the peak was last seen, and whether a mark has gone unread since.
        self._read_at, self._has_gap = self._refilled, False
        # The extremes so far, by the readings that send them.
        self._extremes: dict[Mark, int] = {}

    def at_mark(self, mark: Mark, now: int) -> None:
        phase = mark.phase
        if phase in _UNREAD:
            return
        if phase in _ENDS_STEP and not mark.begins:
            self._seen.clear()
            may_end = True
        elif phase == ("data" if mark.begins else "backward"):
            may_end = phase in self._seen
            self._seen.add(phase)
        else:
            may_end = phase == "eval"
        if may_end or self._reads_phases:
            self.read(now, may_end)
            self._has_gap = ring.next_read_at > now
        else:
            self._has_gap = True

    def at_dispatch(self, now: int, may_end: bool) -> None:
        """This is for a loop whose marks show no phases."""
        if now > ring.next_read_at:
            self._has_gap = True
            self.read(now, may_end)

    def wake(self) -> None:
        """A new pass over some data may be an evaluation, whose peak is worth a burst."""
        now = monotonic_ns()
        if ring.next_read_at > now > self._woken_at + _PAUSE_NS:
            ring.next_read_at, self._woken_at, self._refilled, self._reads_phases = 0, now, now, True

    def read_now(self, is_survey: bool) -> None:
        self.read(monotonic_ns(), False, is_survey, _LONGEST_WAIT_S)

    def read_if_due(self) -> None:
        if (now := monotonic_ns()) > ring.next_read_at:
            self.read(now, False)

    def read(self, now: int, may_end: bool, is_survey: bool = False, wait: float = 0) -> None:
        sources = [source for source in _sources if source.is_started()]
        if not sources:
            self._read_at, self._marks_with_none = now, self._marks_with_none + 1
            if self._marks_with_none > _MARKS_WITH_NONE:
                ring.next_read_at = now + _THEN_LOOK_EVERY_NS
        elif self._reading.acquire(timeout=wait):
            try:
                ring.last_read_at, began = now, monotonic_ns()
                self._read(sources, now, may_end, is_survey)
                self._charge(min(monotonic_ns() - began, _LONGEST_READ_NS), now, may_end)
            finally:
                self._reading.release()

    def _read(self, sources: list[Source], now: int, may_end: bool, is_survey: bool) -> None:
        is_survey |= self._surveys < _FIRST_SURVEYS or now - self._surveyed_at > _THEN_SURVEY_EVERY_NS
        cards = [card for source in sources for card in source.read(is_survey)]
        has_risen = any(card.peak > self._extremes.get(_PEAK, 0) for card in cards)
        if has_risen and not is_survey:
            is_survey, cards = True, [card for source in sources for card in source.read(True)]
        if len(cards) > self._card_count and self._surveyed_at and self._surveyed_at < self._read_at:
            self._read_at, self._has_gap = self._surveyed_at, True  # The new card was last seen then.
        if is_survey:
            self._surveys, self._surveyed_at, self._card_count = self._surveys + 1, now, len(cards)
            self._send_extremes(cards, now)
        if may_end and cards:
            _send_step(cards, now)
        self._read_at = now

    def _send_extremes(self, cards: list[Card], now: int) -> None:
        extremes = dict(self._extremes)
        for card in cards:
            for reading, value in (
                (_PEAK, card.peak),
                (_PEAK_RESERVED, card.peak_reserved),
                (_OUTSIDE, card.outside),
            ):
                if value is not None:
                    extremes[reading] = max(value, extremes.get(reading, 0))
            if card.limit is not None and max(card.limit - card.peak, 0) < extremes.get(
                _HEADROOM, card.limit + 1
            ):
                extremes[_HEADROOM], extremes[_LIMIT] = max(card.limit - card.peak, 0), card.limit
        if extremes == self._extremes:
            return
        self._extremes, since = extremes, self._read_at + 1
        for reading, value in extremes.items():
            if reading is not _PEAK:
                put_reading(reading, since, value, now)
        put_reading(_WINDOW, since, max(now - since, 1) if self._has_gap else 0, now)
        put_reading(_PEAK, since, extremes[_PEAK], now)  # This completes them.

    def _charge(self, ns: int, now: int, may_end: bool) -> None:
        ring.header[ring.CLOCK_COST_NS] += ns
        if ring.next_read_at > now:
            return
        per_second = ring.header[ring.CLOCK_NS_PER_SECOND] or _USUAL_NS_PER_SECOND
        earned, self._refilled = max(now - self._refilled, 0) * per_second / 1e9, now
        self._credit = min(self._credit + earned, _MOST_CREDIT_NS) - ns
        if may_end:
            self._reads_phases = self._credit > _AMPLE_CREDIT_NS
        if self._credit < (0 if may_end else -_BURST_NS):
            pause = int(_PAUSE_NS * max(_USUAL_NS_PER_SECOND / per_second, 1))
            ring.next_read_at = self._refilled = now + pause
            self._credit, self._reads_phases, self._has_gap = _BURST_NS, False, True


def _send_step(cards: list[Card], now: int) -> None:
    """Bytes are the fullest card's, since each must fit by itself. Counts are of all the cards."""
    put_reading(_ALLOCATED, now, max([card.allocated for card in cards]), now)
    if reserved := [card.reserved for card in cards if card.reserved is not None]:
        put_reading(_RESERVED, now, max(reserved), now)
    if retries := [card.retries for card in cards if card.retries is not None]:
        put_reading(_RETRIES, now, sum(retries), now)
        put_reading(_FREES, now, sum([card.frees or 0 for card in cards]), now)


gauge = Gauge()


def follow(source: Source) -> None:
    if not _sources:
        ring.read_memory = gauge.at_mark
        after_fork(gauge.__init__)  # type: ignore[misc]
        at_exit(gauge.read_now, True)
    _sources.append(source)
