"""Wraps functions in marks, out of torch.compile's sight."""

from __future__ import annotations

import functools

from . import after_import, ring
from .allowance import allowance
from .counter import counter
from .dynamo import hide
from .ring import Mark, put, put_quickly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from types import ModuleType
    from typing import Any

    Function = Callable[..., Any]

_IS_GENERATOR = 0x20


def _put_range(begin: Mark) -> bool:
    """Marks a named range's start, if the budget has room for it."""
    if allowance.for_user and allowance.take():
        put(begin)
        return True
    ring.header[ring.RANGES_SKIPPED] += 1
    return False


class _Hook:
    """All that a wrapper needs of the hook. A wrapper that is pickled by value, as Ray does, gets None instead."""

    def __init__(self) -> None:
        # Dynamo takes its own function for a constant, and so leaves the marks out of a graph with no break.
        self.is_tracing: Callable[[], bool] = bool
        self.put, self.put_quickly, self.as_phase, self.counter = put, put_quickly, as_phase, counter
        self.put_range = _put_range
        self.marks: dict[str, tuple[Mark, Mark]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class FirstCall:
    """Told of a wrapper's first call. It says whether the wrapper should mark later ones."""

    def __call__(self) -> bool:
        return True

    __reduce__ = _Hook.__reduce__


def as_phase(
    function: Function, phase: str, first_call: FirstCall | None = None, sends: bool = True
) -> Function:
    """Marks each call or, for a generator, the making of each item. It counts steps even if it sends nothing.

    A phase of the form MODULE:FUNCTION is a named range.
    """
    own: Any = hook
    replaced, is_range = False, ":" in phase
    if phase not in hook.marks and is_range:
        hook.marks[phase] = Mark(f"open {phase}"), Mark(f"close {phase}")
    elif phase not in hook.marks:
        hook.marks[phase] = Mark(f"begin {phase}", phase), Mark(f"end {phase}", phase)

    def marked(*args: Any, **kwargs: Any) -> Any:
        nonlocal first_call, replaced
        if own is None or own.is_tracing() or replaced:
            return function(*args, **kwargs)
        if first_call is not None:
            tell, first_call = first_call, None
            replaced = not tell()
        begin, end = own.marks[phase]
        if is_range:
            is_marked = own.put_range(begin)
            try:
                return function(*args, **kwargs)
            finally:
                if is_marked:
                    own.put(end)
        if not (sends and own.put_quickly(begin)):
            own.counter.begin(phase)
            if sends:
                own.put(begin)
        try:
            return function(*args, **kwargs)
        finally:
            if not (sends and own.put_quickly(end)):
                if sends:
                    own.put(end)
                own.counter.end(phase)

    def marked_items(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        nonlocal first_call, replaced
        items = function(*args, **kwargs)
        if own is None or own.is_tracing() or replaced:
            return (yield from items)
        if first_call is not None:
            tell, first_call = first_call, None
            replaced = not tell()
        send_in, throw_in = own.as_phase(items.send, phase), own.as_phase(items.throw, phase)
        # The item is in a list, so that this frame does not keep a batch alive.
        resume, given = send_in, None
        while True:
            try:
                item = [resume(given)]
            except StopIteration as stop:
                return stop.value
            try:
                resume, given = send_in, (yield item.pop())
            except GeneratorExit:
                items.close()
                raise
            except BaseException as error:  # noqa: BLE001 (it is the generator's to handle)
                resume, given = throw_in, error

    generates = getattr(getattr(function, "__code__", None), "co_flags", 0) & _IS_GENERATOR
    wrapper: Any = functools.wraps(function)(marked_items if generates else marked)
    # TorchScript would look the function's names up in this module.
    wrapper.__prepare_scriptable__ = getattr(function, "__prepare_scriptable__", lambda: function)
    return wrapper  # type: ignore[no-any-return]


hook = _Hook()


def _ask_dynamo(compiler: ModuleType) -> None:
    hook.is_tracing = compiler.is_dynamo_compiling


hide(as_phase, _put_range)
after_import("torch.compiler", _ask_dynamo)
