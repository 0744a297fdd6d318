"""The ways in which the job comes to run the hook's code. Each keeps that code inside the guard, contain."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import weakref
from types import FunctionType

from . import after_import, attempt, contain, watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Function = Callable[..., Any]
    # Takes a call's arguments and keyword arguments. Unless it gives None, that and the call's result go to After.
    Before = Callable[[Any, Any], Any]
    After = Callable[[Any, Any], object]

# The result of a call that raised.
RAISED = object()

_HAS_VECTORCALL = 1 << 11


class Transient:
    """The hook's part of a wrapper. One that is pickled by value, as Ray does, gets None, for a reader with no hook."""

    def __init__(self, **parts: Any) -> None:
        vars(self).update(parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


hook: Any = Transient(is_tracing=bool, contain=contain, RAISED=RAISED)


def without_globals(function: Any) -> Any:
    """dill saves the name of the module whose globals a function has, so what this defines must have none."""
    return FunctionType(function.__code__, {"__name__": function.__module__, "__builtins__": __builtins__})


@without_globals
def _wrapper(function: Function, hook: Any, own: Any) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if hook is None or hook.is_tracing():
            return function(*args, **kwargs)
        token = None
        try:
            token = own.before(args, kwargs)
        except Exception as error:  # noqa: BLE001
            hook.contain(error)
        result = hook.RAISED
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            # From Python 3.11, this leaves the job's traceback with no frame of the hook's.
            BaseException.with_traceback(error, error.__traceback__ and error.__traceback__.tb_next)
            raise
        finally:
            try:
                if token is not None:
                    own.after(token, result)
            except Exception as error:  # noqa: BLE001
                hook.contain(error)
        return result

    return wrapper


def around(function: Function, before: Before, after: After | None = None) -> Function:
    """Wraps a function, and does nothing while torch.compile traces it."""
    wrapper = _wrapper(function, hook, Transient(before=before, after=after))
    # A native method may have None for a name, which a function cannot take.
    copied = [name for name in functools.WRAPPER_ASSIGNMENTS if getattr(function, name, None) is not None]
    return functools.wraps(function, copied)(wrapper)


def wrap(owner: Any, name: str, before: Before, after: After | None = None) -> None:
    setattr(owner, name, around(getattr(owner, name), before, after))


def on_return(owner: Any, name: str, take: Callable[..., object]) -> None:
    """Has take see each call's result, and then its arguments."""

    def after(call: tuple[Any, Any], result: Any) -> None:
        if result is not RAISED:
            take(result, *call[0], **call[1])

    wrap(owner, name, lambda args, kwargs: (args, kwargs), after)


_watchers: weakref.WeakKeyDictionary[Any, list[tuple[Before, After]]] = weakref.WeakKeyDictionary()


def watch_calls(native: Any, before: Before, after: After) -> bool:
    """Does as around does for a native callable, with no wrapper. before is not given the arguments."""
    if not type(native).__flags__ & _HAS_VECTORCALL:
        return False
    _watchers.setdefault(native, []).append((before, after))
    return watch(native, object.__basicsize__, _before_native, _after_native)


def _before_native(native: Any) -> list[tuple[After, Any]]:
    begun: list[tuple[After, Any]] = []
    try:
        for before, after in _watchers[native]:
            if (token := before((), {})) is not None:
                begun.append((after, token))
    except Exception as error:  # noqa: BLE001
        contain(error)
    return begun


def _after_native(begun: list[tuple[After, Any]], result: Any = RAISED) -> None:
    try:
        for after, token in reversed(begun):
            after(token, result)
    except Exception as error:  # noqa: BLE001
        contain(error)


def attempt_unseen(action: Callable[..., object], *args: object) -> None:
    """This is for an action that calls PyTorch's Python, which Dynamo would try to compile after a graph break."""
    set_eval_frame = sys.modules["torch._C"]._dynamo.eval_frame.set_eval_frame
    before = set_eval_frame(None)
    try:
        attempt(action, *args)
    finally:
        set_eval_frame(before)


def stored(owner: object, name: str) -> Any:
    """Reads an attribute, or gives None, without running a property or __getattr__ of the job's."""
    try:
        return dict.get(object.__getattribute__(owner, "__dict__"), name)
    except AttributeError:
        return None


def after_fork(action: Callable[[], object]) -> None:
    os.register_at_fork(after_in_child=functools.partial(attempt, action))


def at_exit(action: Callable[..., object], *args: object) -> None:
    atexit.register(attempt, action, *args)


# Dynamo takes its own function for a constant, and so leaves the marks out of a graph with no break.
after_import("torch.compiler", lambda compiler: setattr(hook, "is_tracing", compiler.is_dynamo_compiling))
