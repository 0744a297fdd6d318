"""Times the making of a DataLoader's iterator, and tells the settings of the loader that is trained on."""

from __future__ import annotations

import weakref
from time import monotonic_ns
from typing import Any

from . import pipe, settings
from .guard import RAISED, stored, wrap

_SETTINGS = ("batch_size", "num_workers", "persistent_workers", "pin_memory", "prefetch_factor")
_MAX_RECENT = 8

# The latest iterators, each with its loader's settings.
_recent: list[tuple[Any, dict[str, object]]] = []
_is_told = False
is_used = False


def mark(module: Any) -> None:
    wrap(module.DataLoader, "__iter__", lambda args, kwargs: (args[0], monotonic_ns()), _note)


def _note(call: tuple[Any, int], iterator: Any) -> None:
    global is_used
    if iterator is RAISED:
        return
    loader, began = call
    is_used = True
    if settings.MARKS_TORCH:
        pipe.send(f"loading {monotonic_ns() - began}")
    if _is_told or not type(iterator).__weakrefoffset__:
        return
    given = {name: stored(loader, name) for name in _SETTINGS}
    if given["batch_size"] is None:
        given["batch_size"] = stored(stored(loader, "batch_sampler"), "batch_size")
    _recent.append((weakref.ref(iterator), given))
    del _recent[:-_MAX_RECENT]


def tell_once() -> None:
    """At the first update, the newest iterator that has given a batch is the one that is trained on."""
    global _is_told
    if _is_told:
        return
    _is_told = True
    for iterator, given in reversed(_recent):
        if stored(iterator(), "_num_yielded"):
            for name, value in given.items():
                if type(value) in (int, bool):
                    pipe.send(f"context loader.{name} {str(value).lower()}")
            break
    _recent.clear()
