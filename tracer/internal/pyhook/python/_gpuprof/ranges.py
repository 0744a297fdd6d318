"""Marks record_function's ranges: PyTorch's own, which are phases, and the named ones."""

from __future__ import annotations

import functools

from . import captures, ring, settings
from .allowance import allowance
from .counter import counter
from .dynamo import hide
from .ring import Mark, put
from .wrappers import hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .wrappers import Function

# By the part of a range's name before its "#": its phase, and whether its end is a mark.
_PHASES = {
    "enumerate(DataLoader)": ("data", True),
    "Optimizer.step": ("optimizer", True),
    "Optimizer.zero_grad": ("zero_grad", False),
    "DistributedDataParallel.forward": ("ddp_forward", False),
}
_FRAMEWORKS = ("FSDP::", "FullyShardedDataParallel.", "## Call CompiledFxGraph", "PP:")
_MAX_KNOWN = 8192


class _Range:
    """What a name means. Most come again in every step."""

    __slots__ = ("close", "is_frameworks", "open", "phase")

    def __init__(self, name: str) -> None:
        name = name[:64].replace("\n", " ")
        self.phase, ends = _PHASES.get(name.partition("#")[0], ("", True))
        first, _, rest = name.partition(" ")
        is_microbatch = first in ("Forward", "Backward") and rest.isdigit()
        self.is_frameworks = is_microbatch or name.startswith(_FRAMEWORKS)
        self.open = Mark("open " + name, bool(self.phase)) if settings.MARKS_TORCH else None
        self.close = Mark("close " + name, bool(self.phase)) if settings.MARKS_TORCH and ends else None


_known: dict[str, _Range] = {}
# The ranges whose end is still to be marked or counted, by the id of their record_function.
_open: dict[int, _Range] = {}


def _learn(record: Any) -> _Range:
    name = str(getattr(record, "name", ""))
    # Names with a step's number in them never come again, and nor does the end of a range that is never left.
    for remembered in (_known, _open):
        if len(remembered) >= _MAX_KNOWN:
            remembered.clear()
    if name not in _known:
        _known[name] = _Range(name)
    return _known[name]


def as_range_start(enter: Function) -> Function:
    @functools.wraps(enter)
    def marked(self: Any) -> Any:
        if hook.is_tracing():
            return enter(self)
        try:
            known = _known[self.name]
        except (KeyError, TypeError, AttributeError):
            known = _learn(self)
        if known.phase:
            counter.begin(known.phase)
            is_marked = True
        elif known.is_frameworks:
            is_marked = allowance.for_framework and allowance.take()
        else:
            is_marked = allowance.for_user and allowance.take()
            if not is_marked:
                ring.header[ring.RANGES_SKIPPED] += 1
        if is_marked:
            _open[id(self)] = known
            # Before the probes' mark, if they are still on: a forked child's first mark says to ignore theirs.
            if known.open:
                put(known.open)
        entered = enter(self)
        if captures.current:
            captures.open_ranges[id(self)] = self
        return entered

    return marked


def as_range_end(leave: Function) -> Function:
    @functools.wraps(leave)
    def marked(self: Any, exc_type: Any, exc_value: Any, traceback: Any) -> Any:
        if hook.is_tracing():
            return leave(self, exc_type, exc_value, traceback)
        known = _open.pop(id(self), None)
        if known and known.close:
            put(known.close)
        left = leave(self, exc_type, exc_value, traceback)
        if captures.open_ranges:
            captures.open_ranges.pop(id(self), None)
        if known and known.phase:
            counter.end(known.phase)
        return left

    return marked


hide(as_range_start, as_range_end, _learn, _Range)
