"""Times the making of a DataLoader's iterator, and tells the settings of the loader that is trained on."""

from __future__ import annotations

import functools
import weakref
from time import monotonic_ns

from . import pipe, settings
from .dynamo import hide
from .wrappers import hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SETTINGS = ("batch_size", "num_workers", "persistent_workers", "pin_memory", "prefetch_factor")
_MAX_RECENT = 8

# The latest iterators, each with its loader's settings.
_recent: list[tuple[Any, dict[str, object]]] = []
_is_told = False
is_used = False


def mark(module: Any) -> None:
    make = module.DataLoader.__iter__

    @functools.wraps(make)
    def __iter__(self: Any) -> Any:
        if hook.is_tracing():
            return make(self)
        began = monotonic_ns()
        iterator = make(self)
        _note(self, iterator, began)
        return iterator

    hide(__iter__)
    module.DataLoader.__iter__ = __iter__


def _note(loader: Any, iterator: Any, began: int) -> None:
    global is_used
    is_used = True
    if settings.MARKS_TORCH:
        pipe.send(f"loading {monotonic_ns() - began}")
    if _is_told or not hasattr(iterator, "__weakref__"):
        return
    given = {name: getattr(loader, name, None) for name in _SETTINGS}
    if given["batch_size"] is None:
        given["batch_size"] = getattr(getattr(loader, "batch_sampler", None), "batch_size", None)
    _recent.append((weakref.ref(iterator), given))
    del _recent[:-_MAX_RECENT]


def tell_once() -> None:
    """At the first update, the newest iterator that has given a batch is the one that is trained on."""
    global _is_told
    if _is_told:
        return
    _is_told = True
    for iterator, given in reversed(_recent):
        if getattr(iterator(), "_num_yielded", 0):
            for name, value in given.items():
                if isinstance(value, int):
                    pipe.send(f"context loader.{name} {str(value).lower()}")
            break
    _recent.clear()


hide(_note, tell_once)
