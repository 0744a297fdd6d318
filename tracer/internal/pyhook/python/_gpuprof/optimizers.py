"""Numbers PyTorch's optimizers, since a step is one update by each, and a new one starts a new stretch."""

from __future__ import annotations

import weakref
from _thread import get_ident
from collections.abc import Callable
from itertools import count
from types import FrameType
from typing import Any

from . import attempt, context, loaders, optimizersetup, pipe, ring, settings
from .counter import counter
from .guard import after_fork, attempt_unseen, wrap

_numbers = count(1)
# These are by an optimizer's id, and go with it, since that may be used again.
_known: dict[int, tuple[int, ring.Mark]] = {}
_last = (0, 0)
_is_announced = False
# The GPU's clock finds a job's cards from its optimizers.
on_first_update: Callable[[Any], object] | None = None


def mark(module: Any) -> None:
    if settings.MARKS_TORCH:
        wrap(module.Optimizer, "add_param_group", _announce)


def _announce(args: Any, kwargs: Any) -> None:
    global _is_announced
    _is_announced = _is_announced or pipe.send("optimizer 0")
    optimizersetup.note_making(args[0])


def before_update(step: FrameType) -> None:
    """Takes the frame that opens an update's range. PyTorch's own hook for that would break a compiled optimizer's graph."""
    optimizer = step.f_locals.get("self")
    # Most loops have one optimizer, and pay only for this comparison.
    if _last != (id(optimizer), get_ident()) and type(optimizer).__weakrefoffset__:
        _switch_to(optimizer)


def _switch_to(optimizer: Any) -> None:
    global _last
    key = id(optimizer)
    _last = key, get_ident()
    if key not in _known:
        number = next(_numbers)
        _known[key] = number, ring.Mark(f"optimizer {number}")
        weakref.finalize(optimizer, attempt, _forget, key)
        context.tell_once()
        loaders.tell_once()
        attempt_unseen(optimizersetup.note_first_update, optimizer)
        if on_first_update is not None:
            attempt(on_first_update, optimizer)
    number, mark = _known[key]
    # The probes cannot tell optimizers apart, and the counter must count as the recorder does.
    if settings.MARKS_TORCH:
        counter.use_optimizer(number)
        ring.put(mark)


def _forget(key: int) -> None:
    global _last
    _known.pop(key, None)
    _last = 0, 0


# A forked child must say again which optimizer it uses. None has an id of 0.
after_fork(lambda: _forget(0))
