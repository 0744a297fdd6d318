"""Finds the steps of a JAX loop, and so of Flax's and Keras's.

A step is a call from the main thread to a jitted function that takes a gradient, which shows as it is traced.
The call returns before the device has finished, so the device's time shows where the loop next reads a result.
"""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from _thread import get_ident
from contextlib import suppress
from time import monotonic, monotonic_ns
from typing import Any

from . import ROOT, context, jaxclock, jaxmemory, pipe, settings
from .allocator import gauge
from .guard import RAISED, after_fork, around, at_exit, on_return, watch_calls, wrap
from .ring import Mark, put, put_at, thread_id

_STEP, _DISPATCH, _DISPATCHED = Mark("jax step"), Mark("jax dispatch"), Mark("jax dispatched")
_DATA, _WAIT, _EVAL = (
    (Mark(f"jax begin {name}"), Mark(f"jax end {name}")) for name in ("data", "gpu_wait", "eval")
)
# Their functions are the parts that a step is made of.
_LIBRARIES = ("jax", "optax", "chex")
# Each of these makes a function of JAX's own around the job's.
_AROUND_THE_JOBS = ("jax._src.pmap", "jax._src.checkify")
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
            leaves = sys.modules["jax"].tree_util.tree_leaves(result)
            arrays = [leaf for leaf in leaves if hasattr(type(leaf), "is_ready")]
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
        # The function that is being traced with no call, as by lower or eval_shape.
        self.tracing: _Role | None = None
        # The end of what has been begun between calls.
        self.between: Mark | None = None
        self.overlap = _Overlap()

    def before_call(self, role: _Role) -> _Role | None:
        if not self.is_outermost():
            return None
        # A function that the loop does not call in every step is its evaluation.
        gap, role.called_after = self.steps - role.called_after, self.steps
        role.evaluates = gap > 1 or (gap == 0 and role.evaluates)
        self.is_marked = False
        if role.trains or self.steps:
            self.begin(role)
        self.calling = role
        return role

    def after_call(self, role: _Role, result: Any) -> None:
        self.calling = None
        if self.is_marked:
            put(_DISPATCHED)
        if result is RAISED:
            return
        if role.trains:
            now = monotonic_ns()
            timed = jaxclock.clock.note_step(result, now) if settings.TIMES_DEVICE else 0
            gauge.at_dispatch(now, True)
            put_at(_STEP, now, thread_id(), timed)
            self.steps += 1
            context.tell_once()
            self.overlap.note_step(self.steps, result)
        self.rest()

    def is_outermost(self) -> bool:
        return self.calling is None and not self.is_waiting and get_ident() == self.thread

    def begin(self, role: _Role) -> None:
        self.end_between()
        if role.trains and not self.steps:
            gauge.read_now(True)
            put(_STEP)
        if role.evaluates and not role.trains:
            # It lasts until its result has been read, or else until the next call.
            put(_EVAL[0])
            gauge.at_dispatch(monotonic_ns(), False)
            self.between = _EVAL[1]
        else:
            put(_DISPATCH)
            self.is_marked = True

    def note_gradient(self, args: Any, kwargs: Any) -> None:
        role = self.calling or self.tracing
        if get_ident() == self.thread and role is not None and not role.trains:
            role.trains = True
            if self.calling is not None and not self.is_marked:
                self.begin(role)

    def before_trace(self, args: Any, kwargs: Any) -> _Role | None:
        """JAX keeps the trace, so no later call will show the gradient."""
        if self.tracing is not None or not self.is_outermost():
            return None
        with suppress(TypeError):  # It may have no weak reference.
            self.tracing = _roles.get(args[0])
        return self.tracing

    def after_trace(self, role: _Role, result: Any) -> None:
        self.tracing = None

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
        elif self.between is _EVAL[1]:
            gauge.at_dispatch(monotonic_ns(), True)
        if self.between is not None:
            put(self.between)
        self.between = None

    def before_wait(self, args: Any, kwargs: Any) -> bool | None:
        if not self.steps or not self.is_outermost():
            return None
        if self.between is _DATA[1]:
            self.end_between()
        put(_WAIT[0])
        self.is_waiting = True
        return True

    def after_wait(self, token: bool, result: Any) -> None:
        self.is_waiting = False
        put(_WAIT[1])
        if self.between is _EVAL[1]:
            self.end_between()
            # The next step starts on an idle device, as those after a step's own wait do.
            put(_WAIT[0])
            put(_WAIT[1])
        self.rest()


_loop = _Loop()
# A loop may jit the same function anew in each step, and JAX then traces it only once.
_roles: weakref.WeakKeyDictionary[Any, _Role] = weakref.WeakKeyDictionary()


def _is_defined_by_job(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    module = str(getattr(function, "__module__", ""))
    return module in _AROUND_THE_JOBS or module.partition(".")[0] not in _LIBRARIES


def _watch(jitted: Any, *args: Any, **kwargs: Any) -> None:
    """The job gets JAX's own object, whose calls are seen from inside it."""
    function = jitted.__wrapped__
    if not _is_defined_by_job(function):
        return
    try:
        role = _roles.setdefault(function, _Role())
    except TypeError:
        role = _Role()
    if not watch_calls(jitted, lambda args, kwargs: _loop.before_call(role), _loop.after_call):
        raise TypeError("this release of JAX has another kind of jitted function")


def mark(jax: Any) -> None:
    jaxmemory.start()
    # A job that says where its steps are needs no guess.
    if any(phase == "step" for phase, _, _ in settings.PHASES):
        return
    after_fork(_loop.reset)
    at_exit(_loop.end_between)
    jaxclock.start()
    api, array = sys.modules["jax._src.api"], sys.modules["jax._src.array"].ArrayImpl
    # JAX names the innermost frame that is not its own as the source of an operation, or of an error.
    for module in ("source_info_util", "traceback_util"):
        sys.modules[f"jax._src.{module}"].register_exclusion(ROOT.rstrip("/"))

    # These lie beneath jit, pmap, grad and the rest, which so stay as they are.
    pjit = sys.modules["jax._src.pjit"]
    on_return(pjit, "_cpp_pjit", _watch)
    if hasattr(pjit, "_infer_params"):
        wrap(pjit, "_infer_params", _loop.before_trace, _loop.after_trace)
    if hasattr(api, "_cpp_pmap"):
        on_return(api, "_cpp_pmap", _watch)
    wrap(sys.modules["jax._src.interpreters.ad"], "linearize", _loop.note_gradient)

    waits = _loop.before_wait, _loop.after_wait
    wrap(api, "block_until_ready", *waits)
    jax.block_until_ready = api.block_until_ready
    array._value = property(around(array._value.fget, *waits))
    for name in ("block_until_ready", "item"):
        wrap(array, name, *waits)
