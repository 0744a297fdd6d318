"""Reads the pools of JAX's local devices, whose insides NVML cannot see."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from . import allocator
from .guard import after_fork

# The devices that have statistics, which a CPU's do not. It is None until JAX has started.
_cards: list[tuple[Any, allocator.Card]] | None = None


def _has_backends() -> bool:
    """Asking JAX for its devices would start it."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_default_backend", None))


def _is_started() -> bool:
    global _cards
    if _cards is None and _has_backends():
        _cards = [(each, allocator.Card()) for each in sys.modules["jax"].local_devices() if _stats_of(each)]
    return bool(_cards)


def _stats_of(device: Any) -> dict[str, int] | None:
    try:
        stats = device.memory_stats()
    except RuntimeError:
        return None  # Its allocator keeps none.
    return stats if stats and stats.get("peak_bytes_in_use", -1) >= 0 else None


def _read(is_survey: bool) -> Iterable[allocator.Card]:
    for device, card in _cards or ():
        if (stats := _stats_of(device)) and stats["peak_bytes_in_use"]:
            card.allocated, card.peak = stats["bytes_in_use"], stats["peak_bytes_in_use"]
            card.reserved, card.peak_reserved, card.limit = (
                stats[key] if stats.get(key, 0) > 0 else None
                for key in ("pool_bytes", "peak_pool_bytes", "bytes_limit")
            )
            yield card


def _leave_parents() -> None:
    """The parent may have held the allocator's lock as it forked."""
    global _cards
    if _has_backends():
        _cards = []


def start() -> None:
    allocator.follow(allocator.Source(_is_started, _read))
    after_fork(_leave_parents)
