"""Finds the steps of a JAX loop, and so of Flax's and Keras's.

A step is a call from the main thread to a jitted function that takes a gradient, which shows as it is traced.
The call returns before the device has finished, so the device's time shows where the loop next reads a result.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
import weakref
from _thread import get_ident
from time import monotonic
from types import FunctionType

from . import context, pipe, settings
from .functions import MarkedObject
from .ring import Mark, put

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Function = Callable[..., Any]

_STEP, _DISPATCH, _DISPATCHED = Mark("jax step"), Mark("jax dispatch"), Mark("jax dispatched")
_DATA, _WAIT, _EVAL = (
    (Mark(f"jax begin {name}"), Mark(f"jax end {name}")) for name in ("data", "gpu_wait", "eval")
)
# Their functions are the parts that a step is made of.
_LIBRARIES = ("jax", "optax", "chex")
_STEPS_FOR_OVERLAP = 10


class _Role:
    """What a function has turned out to be."""

    trains = evaluates = False
    # How many steps had been taken when it was last called.
    called_after = 0


class _Overlap:
    """Finds out, in the first steps, whether the device is still at work when the host has made the next batch."""

    def __init__(self) -> None:
        self.began = self._hidden = self._exposed = 0.0
        self._result: Any = None

    def note_step(self, steps: int, result: Any) -> None:
        self._result = None
        if 1 < steps < _STEPS_FOR_OVERLAP:
            arrays = [
                leaf for leaf in sys.modules["jax"].tree_util.tree_leaves(result) if hasattr(leaf, "is_ready")
            ]
            # Keeping the smallest for a step costs no memory to speak of.
            self._result = min(arrays, key=lambda array: array.size, default=None)
        elif steps == _STEPS_FOR_OVERLAP and self._hidden + self._exposed:
            pipe.send(f"context jax.device_waits {str(self._exposed > self._hidden).lower()}")

    def note_data(self) -> None:
        if self._result is None or self._result.is_deleted():
            return
        if self._result.is_ready():
            self._exposed += monotonic() - self.began
        else:
            self._hidden += monotonic() - self.began


class _Loop:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.thread = threading.main_thread().ident
        self.steps = 0
        # The call that is under way, whether its start has been marked, and whether a wait is.
        self.calling: _Role | None = None
        self.is_marked = self.is_waiting = False
        # The end of what has been begun between calls.
        self.between: Mark | None = None
        self.overlap = _Overlap()

    def call(self, role: _Role, function: Function, args: Any, kwargs: Any) -> Any:
        self.calling, self.is_marked = role, False
        # A function that the loop does not call in every step is its evaluation.
        gap, role.called_after = self.steps - role.called_after, self.steps
        role.evaluates = gap > 1 or (gap == 0 and role.evaluates)
        if role.trains or self.steps:
            self.begin(role)
        try:
            result = function(*args, **kwargs)
        finally:
            self.calling = None
            if self.is_marked:
                put(_DISPATCHED)
        if role.trains:
            put(_STEP)
            self.steps += 1
            context.tell_once()
            self.overlap.note_step(self.steps, result)
        self.rest()
        return result

    def begin(self, role: _Role) -> None:
        self.end_between()
        if role.trains and not self.steps:
            put(_STEP)
        if role.evaluates and not role.trains:
            # It lasts until its result has been read, or else until the next call.
            put(_EVAL[0])
            self.between = _EVAL[1]
        else:
            put(_DISPATCH)
            self.is_marked = True

    def note_gradient(self) -> None:
        if self.calling is not None and not self.calling.trains:
            self.calling.trains = True
            if not self.is_marked:
                self.begin(self.calling)

    def rest(self) -> None:
        """Nothing shows where a batch is made, so with no other marks, the host's time between calls is taken for that."""
        loaders = sys.modules.get("_gpuprof.loaders")
        is_marked = getattr(loaders, "is_used", False) or any(
            phase == "data" for phase, _, _ in settings.PHASES
        )
        if self.steps and self.between is None and not is_marked:
            put(_DATA[0])
            self.overlap.began = monotonic()
            self.between = _DATA[1]

    def end_between(self) -> None:
        if self.between is _DATA[1]:
            self.overlap.note_data()
        if self.between is not None:
            put(self.between)
        self.between = None

    def wait(self, function: Function, args: Any, kwargs: Any) -> Any:
        if self.between is _DATA[1]:
            self.end_between()
        self.is_waiting = True
        put(_WAIT[0])
        try:
            return function(*args, **kwargs)
        finally:
            put(_WAIT[1])
            self.is_waiting = False
            if self.between is _EVAL[1]:
                self.end_between()
                # The next step starts on an idle device, as those after a step's own wait do.
                put(_WAIT[0])
                put(_WAIT[1])
            self.rest()


_loop = _Loop()
# A loop may jit the same function anew in each step, and JAX then traces it only once.
_roles: weakref.WeakKeyDictionary[Any, _Role] = weakref.WeakKeyDictionary()


def _is_outermost() -> bool:
    return _loop.calling is None and not _loop.is_waiting and get_ident() == _loop.thread


class _Own:
    """What a wrapper does. In one that is pickled by value it becomes None, since the reader may have no hook."""

    def __init__(self, act: Callable[[Function, Any, Any], Any]) -> None:
        self.act = act

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def _wrap(real: Function, act: Callable[[Function, Any, Any], Any]) -> Function:
    own: Any = _Own(act)

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return real(*args, **kwargs) if own is None else own.act(real, args, kwargs)

    # A native method has no name that a function can take.
    return functools.wraps(real)(wrapped) if isinstance(real, FunctionType) else wrapped


class _Jitted(MarkedObject):
    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """JAX asks whether a function has been jitted by its type."""
        return type(self._real)


def _watch(jitted: Function, function: Any) -> Function:
    if str(getattr(function, "__module__", "")).partition(".")[0] in _LIBRARIES:
        return jitted
    try:
        role = _roles.setdefault(function, _Role())
    except TypeError:
        role = _Role()

    def call(real: Function, args: Any, kwargs: Any) -> Any:
        return _loop.call(role, real, args, kwargs) if _is_outermost() else real(*args, **kwargs)

    watched = _wrap(jitted, call)
    return watched if isinstance(jitted, FunctionType) else _Jitted(jitted, watched)


def _compile(compiler: Function, args: Any, kwargs: Any) -> Any:
    made, function = compiler(*args, **kwargs), args[0] if args else kwargs.get("fun")
    # With no function it has made a decorator.
    return _watch(made, function) if function is not None else _wrap(made, _compile)


def _differentiate(differentiator: Function, args: Any, kwargs: Any) -> Any:
    return _wrap(differentiator(*args, **kwargs), _take_gradient)


def _take_gradient(gradient: Function, args: Any, kwargs: Any) -> Any:
    if get_ident() == _loop.thread:
        _loop.note_gradient()
    return gradient(*args, **kwargs)


def _find_shape(eval_shape: Function, args: Any, kwargs: Any) -> Any:
    """This goes by the exact type, and would otherwise trace a jitted function's static arguments."""
    if args and type(args[0]) is _Jitted:
        args = args[0]._real, *args[1:]
    return eval_shape(*args, **kwargs)


def _wait(function: Function, args: Any, kwargs: Any) -> Any:
    if _loop.steps and _is_outermost():
        return _loop.wait(function, args, kwargs)
    return function(*args, **kwargs)


def mark(jax: Any) -> None:
    # A job that says where its steps are needs no guess.
    if any(phase == "step" for phase, _, _ in settings.PHASES):
        return
    os.register_at_fork(after_in_child=_loop.reset)
    atexit.register(_loop.end_between)
    acts = {
        "jit": _compile,
        "pmap": _compile,
        "grad": _differentiate,
        "value_and_grad": _differentiate,
        "vjp": _take_gradient,
        "eval_shape": _find_shape,
        "block_until_ready": _wait,
    }
    for name, act in acts.items():
        wrapper = _wrap(getattr(jax, name), act)
        wrapper.__module__ = "jax"  # Pickle looks for it there.
        setattr(jax, name, wrapper)
    array = sys.modules["jax._src.array"].ArrayImpl
    array._value = property(_wrap(array._value.fget, _wait))
    for name in ("block_until_ready", "item"):
        setattr(array, name, _wrap(getattr(array, name), _wait))
