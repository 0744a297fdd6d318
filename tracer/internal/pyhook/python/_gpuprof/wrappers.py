"""Wraps functions in marks, out of torch.compile's sight."""

from __future__ import annotations

import functools
from types import CodeType

from . import after_import, pipe
from .pipe import send

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from types import ModuleType
    from typing import Any

    Function = Callable[..., Any]

_IS_GENERATOR = 0x20
_RANGES_WITH_NO_END = ("Optimizer.zero_grad#", "DistributedDataParallel.forward")


class _Hook:
    """All that a wrapper needs of the hook. A wrapper that is pickled by value, as Ray does, gets None instead."""

    def __init__(self) -> None:
        # Dynamo takes its own function for a constant, and so leaves the marks out of a graph with no break.
        self.is_tracing: Callable[[], bool] = bool
        self.send, self.as_phase = send, as_phase

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class FirstCall:
    """Told of a wrapper's first call. It says whether the wrapper should mark later ones."""

    def __call__(self) -> bool:
        return True

    __reduce__ = _Hook.__reduce__


def as_phase(function: Function, phase: str, first_call: FirstCall | None = None) -> Function:
    """Marks each call or, for a generator, the making of each item."""
    hook: Any = _hook
    begin, end, replaced = f"begin {phase}", f"end {phase}", False

    def marked(*args: Any, **kwargs: Any) -> Any:
        nonlocal first_call, replaced
        if hook is None or hook.is_tracing() or replaced:
            return function(*args, **kwargs)
        if first_call is not None:
            tell, first_call = first_call, None
            replaced = not tell()
        hook.send(begin)
        try:
            return function(*args, **kwargs)
        finally:
            hook.send(end)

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
        entered = enter(self)
        if not _hook.is_tracing():
            send("open " + _name_of(self))
        return entered

    return marked


def as_range_end(leave: Function) -> Function:
    @functools.wraps(leave)
    def marked(self: Any, exc_type: Any, exc_value: Any, traceback: Any) -> Any:
        if not _hook.is_tracing() and not (name := _name_of(self)).startswith(_RANGES_WITH_NO_END):
            send("close " + name)
        return leave(self, exc_type, exc_value, traceback)

    return marked


def _name_of(record: Any) -> str:
    return str(getattr(record, "name", ""))[:64].replace("\n", " ")


def hide(*functions: Function) -> None:
    """After a graph break Dynamo tries to compile every frame that starts, unless told not to."""

    def skip(eval_frame: ModuleType) -> None:
        codes = [function.__code__ for function in functions]
        for code in codes:
            codes.extend(inner for inner in code.co_consts if isinstance(inner, CodeType))
            eval_frame.skip_code(code)

    after_import("torch._dynamo.eval_frame", skip)


def _ask_dynamo(compiler: ModuleType) -> None:
    _hook.is_tracing = compiler.is_dynamo_compiling


hide(as_phase, as_range_start, as_range_end, _name_of, send, pipe._connect, pipe._is_connected, pipe._forget)
after_import("torch.compiler", _ask_dynamo)
