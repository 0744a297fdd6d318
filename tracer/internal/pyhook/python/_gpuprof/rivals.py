"""Watches for the job's own profilers, since only one can run at a time."""

from __future__ import annotations

from . import captures
from .guard import wrap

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
    wrap(profiler, first_method, _before_start)
    wrap(profiler, "__exit__", lambda args, kwargs: id(args[0]), lambda key, _: captures.rivals.discard(key))


def _before_start(args: Any, kwargs: Any) -> None:
    if getattr(args[0], "enabled", True) and not captures.is_working():
        captures.rivals.add(id(args[0]))
        captures.give_way()
