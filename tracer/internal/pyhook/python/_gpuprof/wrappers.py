"""Marks the calls of a function as a phase, or as a named range."""

from __future__ import annotations

import functools

from . import ring
from .allowance import allowance
from .counter import counter
from .guard import Transient, around, hook, without_globals
from .ring import Mark, put, put_fast_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

    from .guard import After, Before, Function

_IS_GENERATOR = 0x20


@functools.cache
def phase_marks(phase: str, sends: bool = True) -> tuple[Before, After]:
    """These count steps even if they send nothing."""
    begin, end = Mark(f"begin {phase}", phase), Mark(f"end {phase}", phase)

    def before(args: Any, kwargs: Any) -> bool:
        if not (sends and put_fast_path(begin)):
            counter.begin(phase)
            if sends:
                put(begin)
        return True

    def after(token: Any, result: Any) -> None:
        if not (sends and put_fast_path(end)):
            if sends:
                put(end)
            counter.end(phase)

    return before, after


# A job's own names may have a step's number in them.
@functools.lru_cache(8192)
def range_marks(name: str) -> tuple[Before, After]:
    """These mark a call only if the budget has room for it."""
    begin, end = Mark(f"open {name}"), Mark(f"close {name}")

    def before(args: Any, kwargs: Any) -> bool | None:
        if allowance.for_user and allowance.take():
            put(begin)
            return True
        ring.header[ring.RANGES_SKIPPED] += 1
        return None

    return before, lambda token, result: put(end)


@without_globals
def _generator_wrapper(function: Function, hook: Any, own: Any) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        items = function(*args, **kwargs)
        if hook is None or hook.is_tracing():
            return (yield from items)
        send_in, throw_in = items.send, items.throw
        try:
            send_in, throw_in = own.mark(send_in), own.mark(throw_in)
        except Exception as error:  # noqa: BLE001
            hook.contain(error)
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

    return wrapper


@without_globals
def _giving(function: Function) -> Function:
    return lambda: function


def marked(function: Function, before: Before, after: After) -> Function:
    """Marks each call or, for a generator, the making of each item."""
    wrapper: Any
    if getattr(getattr(function, "__code__", None), "co_flags", 0) & _IS_GENERATOR:
        own = Transient(mark=lambda resume: around(resume, before, after))
        wrapper = functools.wraps(function)(_generator_wrapper(function, hook, own))
    else:
        wrapper = around(function, before, after)
    # TorchScript would look the function's names up in the wrapper's globals.
    vars(wrapper).setdefault("__prepare_scriptable__", _giving(function))
    return wrapper  # type: ignore[no-any-return]
