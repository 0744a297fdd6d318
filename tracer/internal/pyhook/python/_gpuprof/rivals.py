"""Watches for the job's own profilers, since only one can run at a time."""

from __future__ import annotations

import functools

from . import captures
from .dynamo import hide

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any


def watch(profilers: ModuleType) -> None:
    """Takes torch.autograd.profiler, on which torch.profiler is built, or its legacy twin."""
    for name in ("profile", "emit_nvtx", "emit_itt"):
        if hasattr(profilers, name):
            _watch_class(getattr(profilers, name))


def _watch_class(profiler: Any) -> None:
    first_method = "_prepare_trace" if hasattr(profiler, "_prepare_trace") else "__enter__"
    real_start, real_exit = getattr(profiler, first_method), profiler.__exit__

    @functools.wraps(real_start)
    def start(self: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(self, "enabled", True) and not captures.is_working():
            captures.rivals.add(id(self))
            captures.give_way()
        return real_start(self, *args, **kwargs)

    @functools.wraps(real_exit)
    def leave(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return real_exit(self, *args, **kwargs)
        finally:
            captures.rivals.discard(id(self))

    setattr(profiler, first_method, start)
    profiler.__exit__ = leave


hide(_watch_class)
