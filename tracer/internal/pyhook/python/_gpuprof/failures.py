"""Tells the hook's own exceptions from the job's, which can be raised inside the hook, and reports the former."""

from __future__ import annotations

import sys

from . import ROOT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any

_HAS_VARARGS = 0x4
_MAX_TOLD = 8

_told: set[str] = set()


def _entries(error: Exception) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _is_hooks(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(ROOT)


def _is_called_as_handler(frame: FrameType, caller: FrameType) -> bool:
    """A handler is given a signal's number, and then the frame that it interrupted."""
    code, values = frame.f_code, frame.f_locals
    arguments = [values.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & _HAS_VARARGS:
        arguments.extend(values.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount], ()))
    return any(type(number) is int and given is caller for number, given in zip(arguments, arguments[1:]))


def _handlers_code() -> list[Any]:
    """These are for a handler that has deleted its arguments, or that names both _."""
    signal = sys.modules["_signal"]
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    functions = [getattr(handler, "func", handler) for handler in handlers if callable(handler)]
    return [getattr(f, "__code__", None) or getattr(f.__call__, "__code__", None) for f in functions]


def is_raised_by_job(error: Exception) -> bool:
    """Says that one of the job's signal handlers raised it, or that another of its threads did."""
    frames = [entry.tb_frame for entry in _entries(error)]
    # PyThreadState_SetAsyncExc, on which some timeouts are built, can pass only a class. The hook raises none so.
    if _is_hooks(frames[-1]) and not error.args and not isinstance(error, (MemoryError, StopIteration)):
        return True
    handlers = _handlers_code()
    return any(
        frame.f_code in handlers or _is_called_as_handler(frame, caller)
        for caller, frame in zip(frames, frames[1:])
        if not _is_hooks(frame)
    )


def tell(error: Exception) -> None:
    """The error's own words are left out, since they may hold the job's data."""
    last = [entry for entry in _entries(error) if _is_hooks(entry.tb_frame)][-1]
    file = last.tb_frame.f_code.co_filename.removeprefix(ROOT)
    failure = f"{type(error).__name__[:64]} at {file}:{last.tb_lineno}"
    if failure not in _told and len(_told) < _MAX_TOLD:
        from .pipe import send

        _told.add(failure)
        send(f"failed {failure}")
