"""Marks the ranges of torch.cuda.nvtx as named ranges."""

from __future__ import annotations

from _thread import _local
from typing import TYPE_CHECKING, Any

from .guard import RAISED, wrap
from .wrappers import range_marks

if TYPE_CHECKING:
    from .guard import After

_MAX_OPEN = 1024


class _Thread(_local):
    def __init__(self) -> None:
        # Each ends a pushed range, or is None if its start was not marked.
        self.pushed: list[After | None] = []


_thread = _Thread()
# The same, by the id of a started range. With no tool attached they all get one id, and are taken to nest.
_started: dict[int, list[After | None]] = {}


def mark(bindings: Any) -> None:
    """torch.compile knows the functions above these by name, so those stay as they are."""
    wrap(bindings, "rangePushA", lambda args, kwargs: args, _push)
    wrap(bindings, "rangePop", lambda args, kwargs: _end(_thread.pushed.pop() if _thread.pushed else None))
    wrap(bindings, "rangeStartA", lambda args, kwargs: args, _start)
    wrap(bindings, "rangeEnd", _finish)


def _begin(name: object) -> After | None:
    if type(name) is not str or not name.strip():
        return None
    begin, end = range_marks(name[:64].replace("\n", " "))
    return end if begin((), {}) else None


def _end(end: After | None) -> None:
    if end is not None:
        end(True, None)


def _push(args: Any, result: Any) -> None:
    if result is not RAISED and args:
        del _thread.pushed[:-_MAX_OPEN]
        _thread.pushed.append(_begin(args[0]))


def _start(args: Any, number: Any) -> None:
    if number is not RAISED and args and len(_started) < _MAX_OPEN:
        ends = _started.setdefault(number, [])
        del ends[:-_MAX_OPEN]
        ends.append(_begin(args[0]))


def _finish(args: Any, kwargs: Any) -> None:
    if args and type(args[0]) is int and (ends := _started.get(args[0])):
        _end(ends.pop())
        if not ends:
            _started.pop(args[0], None)
