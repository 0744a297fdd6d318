"""Decides which named ranges are marked, so that they stay within --budget.

The user's are all marked while they fit. A framework's come by the hundred, and are marked only in
some steps, which are the same on every rank.
"""

from __future__ import annotations

from time import monotonic_ns

from . import captures, ring

# A burst of this many ranges is marked whatever the budget.
_BURST = 10_000
# Until the recorder has said, this is what the default budget allows.
_USUAL_PER_SECOND = 2500
_FIRST_STEPS, _THEN_EVERY = 8, 16


class Allowance:
    __slots__ = (
        "_refilled",
        "for_framework",
        "for_user",
        "framework_ranges",
        "has_framework",
        "room",
        "skips_fsdp",
    )

    def __init__(self) -> None:
        self.room: float = _BURST
        self._refilled = monotonic_ns()
        self.for_user = self.for_framework = True
        self.has_framework = False
        # FSDP2's ranges are so many that even looking their names up would cost 1%.
        self.skips_fsdp = False
        # How many a framework had in the last step in which they were marked.
        self.framework_ranges = 0

    def before_step(self, step: int) -> None:
        """A step has all its ranges or none, so that their sums are true."""
        if self.room < _BURST:
            self._refill()
            self.for_user = self.room > 0
        if not self.has_framework:
            return
        # The framework's never take the room that the user's need.
        self.for_framework = (step <= _FIRST_STEPS or not step % _THEN_EVERY) and self.room > _BURST / 2
        self.skips_fsdp = not self.for_framework and not captures.current and not captures.open_ranges
        if self.for_framework:
            self.framework_ranges = 0
        else:
            ring.header[ring.RANGES_PASSED] += self.framework_ranges

    def needs_steps(self) -> bool:
        """Says that it must hear of every step as it comes."""
        return self.has_framework or self.room < _BURST / 2

    def take(self) -> bool:
        """This stops a process that has ranges by the thousand in one step, or no steps."""
        if self.room < _BURST / 2:
            ring.allow_fast_path_until(0)
        if self.room <= -_BURST:
            self._refill()
            if self.room < 1 - _BURST:
                return False
        self.room -= 1
        return True

    def _refill(self) -> None:
        now, per_second = monotonic_ns(), ring.header[ring.RANGES_PER_SECOND] or _USUAL_PER_SECOND
        self.room = min(self.room + (now - self._refilled) * per_second / 1e9, _BURST)
        self._refilled = now


allowance = Allowance()
