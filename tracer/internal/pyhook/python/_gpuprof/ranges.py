"""Marks record_function's ranges: PyTorch's own, which are phases, and the named ones."""

from __future__ import annotations

import functools
from sys import _getframe
from typing import TYPE_CHECKING, Any

from . import captures, contain, optimizers, ring, settings
from .allowance import allowance
from .counter import counter
from .guard import hook
from .ring import Mark, put, put_fast_path

if TYPE_CHECKING:
    from .guard import Function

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

    __slots__ = ("close", "has_end", "has_fast_path", "is_frameworks", "open", "phase")

    def __init__(self, name: str) -> None:
        name = name[:64].replace("\n", " ")
        self.phase, self.has_end = _PHASES.get(name.partition("#")[0], ("", True))
        first, _, rest = name.partition(" ")
        is_microbatch = first in ("Forward", "Backward") and rest.isdigit()
        self.is_frameworks = is_microbatch or name.startswith(_FRAMEWORKS)
        self.has_fast_path = bool(self.phase) and settings.MARKS_TORCH
        self.open, self.close = Mark("open " + name, self.phase), Mark("close " + name, self.phase)


_known: dict[str, _Range] = {}
# The named ranges whose start was marked and whose end is to come, by the id of their record_function.
_open: set[int] = set()


def _learn(name: str) -> _Range:
    # Names with a step's number in them never come again. Those that already have a number in the ring are kept.
    if len(_known) >= _MAX_KNOWN:
        for old, known in _known.copy().items():
            if not known.open.number:
                _known.pop(old, None)
    # A range that is never left would stay for good.
    if len(_open) >= _MAX_KNOWN:
        _open.clear()
    known = _known[name] = _known.get(name) or _Range(str(name))
    if known.is_frameworks:
        allowance.has_framework = True
        ring.allow_fast_path_until(0)
    return known


# These two wrappers run hundreds of times a step under FSDP, too often to afford the calls that guard.around adds.
def as_range_start(enter: Function) -> Function:
    @functools.wraps(enter)
    def marked(self: Any) -> Any:
        if hook.is_tracing():
            return enter(self)
        is_slow = False
        try:
            name = self.name
            known = (
                None if allowance.skips_fsdp and name[:6] == "FSDP::" else _known.get(name) or _learn(name)
            )
            if known is not None and known.phase == "optimizer":
                optimizers.before_update(_getframe(1))
            if known is not None and not (known.has_fast_path and put_fast_path(known.open)):
                is_slow = True
                # Before the probes' mark, if they are still on: a forked child's first mark says to ignore theirs.
                if known.phase or not known.is_frameworks or allowance.for_framework:
                    _begin(known, self)
        except Exception as error:  # noqa: BLE001
            contain(error)
        entered = enter(self)
        try:
            if is_slow and captures.current:
                captures.open_ranges[id(self)] = self
        except Exception as error:  # noqa: BLE001
            contain(error)
        return entered

    return marked


def _begin(known: _Range, record: Any) -> None:
    if known.phase:
        counter.begin(known.phase)
    elif known.is_frameworks and allowance.room <= 0:
        # No step has ended for long, as in an evaluation. The room that is left is the user's.
        allowance.for_framework = False
        return
    elif allowance.for_user and allowance.take():
        _open.add(id(record))
        allowance.framework_ranges += known.is_frameworks
    else:
        ring.header[ring.RANGES_SKIPPED] += not known.is_frameworks
        return
    if settings.MARKS_TORCH:
        put(known.open)


def as_range_end(leave: Function) -> Function:
    @functools.wraps(leave)
    def marked(self: Any, exc_type: Any, exc_value: Any, traceback: Any) -> Any:
        if hook.is_tracing():
            return leave(self, exc_type, exc_value, traceback)
        ended = ""
        try:
            name = self.name
            known = (
                None if allowance.skips_fsdp and name[:6] == "FSDP::" else _known.get(name) or _learn(name)
            )
            if known is not None and not (
                known.has_fast_path and known.has_end and put_fast_path(known.close)
            ):
                ended = known.phase if known.has_end else ""
                if ended or (_open and id(self) in _open):
                    _open.discard(id(self))
                    if settings.MARKS_TORCH:
                        put(known.close)
        except Exception as error:  # noqa: BLE001
            contain(error)
        left = leave(self, exc_type, exc_value, traceback)
        try:
            if captures.open_ranges:
                captures.open_ranges.pop(id(self), None)
            if ended:
                counter.end(ended)
        except Exception as error:  # noqa: BLE001
            contain(error)
        return left

    return marked
