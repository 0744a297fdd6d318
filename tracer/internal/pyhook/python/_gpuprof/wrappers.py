"""Wraps functions in marks, out of torch.compile's sight."""

from __future__ import annotations

import functools

from . import after_import, captures, pipe, settings
from .counter import counter
from .dynamo import hide
from .pipe import send

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from types import ModuleType
    from typing import Any

    Function = Callable[..., Any]

_IS_GENERATOR = 0x20
_RANGES_WITH_NO_END = ("Optimizer.zero_grad#", "DistributedDataParallel.forward")
# By the part of a range's name before its "#".
_PHASES_OF_RANGES = {
    "enumerate(DataLoader)": "data",
    "Optimizer.step": "optimizer",
    "Optimizer.zero_grad": "zero_grad",
}


class _Hook:
    """All that a wrapper needs of the hook. A wrapper that is pickled by value, as Ray does, gets None instead."""

    def __init__(self) -> None:
        # Dynamo takes its own function for a constant, and so leaves the marks out of a graph with no break.
        self.is_tracing: Callable[[], bool] = bool
        self.send, self.as_phase, self.counter = send, as_phase, counter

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
    """Marks each call or, for a generator, the making of each item. It counts steps even if it sends nothing."""
    hook: Any = _hook
    begin, end, replaced = f"begin {phase}", f"end {phase}", False

    def marked(*args: Any, **kwargs: Any) -> Any:
        nonlocal first_call, replaced
        if hook is None or hook.is_tracing() or replaced:
            return function(*args, **kwargs)
        if first_call is not None:
            tell, first_call = first_call, None
            replaced = not tell()
        hook.counter.begin(phase)
        if sends:
            hook.send(begin)
        try:
            return function(*args, **kwargs)
        finally:
            if sends:
                hook.send(end)
            hook.counter.end(phase)

    def marked_items(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        nonlocal first_call, replaced
        items = function(*args, **kwargs)
        if hook is None or hook.is_tracing() or replaced:
            return (yield from items)
        if first_call is not None:
            tell, first_call = first_call, None
            replaced = not tell()
        send_in, throw_in = hook.as_phase(items.send, phase), hook.as_phase(items.throw, phase)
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


_hook = _Hook()


def as_range_start(enter: Function) -> Function:
    @functools.wraps(enter)
    def marked(self: Any) -> Any:
        if _hook.is_tracing():
            return enter(self)
        name = _name_of(self)
        if phase := _PHASES_OF_RANGES.get(name.partition("#")[0]):
            counter.begin(phase)
        entered = enter(self)
        if captures.current:
            captures.open_ranges[id(self)] = self
        if settings.MARKS_TORCH:
            send("open " + name)
        return entered

    return marked


def as_range_end(leave: Function) -> Function:
    @functools.wraps(leave)
    def marked(self: Any, exc_type: Any, exc_value: Any, traceback: Any) -> Any:
        if _hook.is_tracing():
            return leave(self, exc_type, exc_value, traceback)
        name = _name_of(self)
        if settings.MARKS_TORCH and not name.startswith(_RANGES_WITH_NO_END):
            send("close " + name)
        left = leave(self, exc_type, exc_value, traceback)
        if captures.open_ranges:
            captures.open_ranges.pop(id(self), None)
        if phase := _PHASES_OF_RANGES.get(name.partition("#")[0]):
            counter.end(phase)
        return left

    return marked


def _name_of(record: Any) -> str:
    return str(getattr(record, "name", ""))[:64].replace("\n", " ")


def _ask_dynamo(compiler: ModuleType) -> None:
    _hook.is_tracing = compiler.is_dynamo_compiling


hide(as_phase, as_range_start, as_range_end, _name_of, send, pipe._connect, pipe._is_connected, pipe._forget)
after_import("torch.compiler", _ask_dynamo)
