"""Reads PyTorch's CUDA allocator, and never resets it. Its statistics call nothing in CUDA."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterable
from typing import Any

from . import after_import, allocator
from .allocator import gauge
from .clock import clock
from .guard import RAISED, on_return, wrap

torch: Any = sys.modules["torch"]

_RELAXED = 2


class _Card(allocator.Card):
    def __init__(self) -> None:
        super().__init__()
        # What the counts had reached when the job last reset them.
        self.earlier_retries = self.earlier_frees = 0

    def update(self, stats: Any) -> None:
        allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        self.allocated, self.peak = allocated["current"], max(allocated["peak"], self.peak)
        self.reserved, self.peak_reserved = reserved["current"], reserved["peak"]
        self.retries = self.earlier_retries + stats["num_alloc_retries"]
        # Only the first counts expandable segments.
        self.frees = self.earlier_frees + (stats.get("num_device_free") or stats["segment"]["all"]["freed"])


_cards: dict[int, _Card] = {}
# This is for a PyTorch that cannot say what the job has set.
_fractions: dict[int, float] = {}
_driver: dict[str, Any] = {}
_DriverFunction = ctypes.CFUNCTYPE(ctypes.c_int)


def _call_driver(name: str, *args: object) -> int:
    """ctypes.CDLL is written in Python, which torch.compile would try to compile if a compiled function were running."""
    if name not in _driver:
        loader: Any = sys.modules["_ctypes"]
        _driver[name] = _DriverFunction(loader.dlsym(loader.dlopen("libcuda.so.1", os.RTLD_NOLOAD), name))
    return int(_driver[name](*args))


def _is_started() -> bool:
    """Any other backend gives zeros or raises, and may call CUDA."""
    return bool(torch.cuda.is_initialized() and (_cards or torch._C._cuda_getAllocatorBackend() == "native"))


def _read(is_survey: bool) -> Iterable[_Card]:
    for index in range(torch._C._cuda_getDeviceCount()) if is_survey or not _cards else _cards:
        # The driver goes first, so that another thread's allocation cannot seem to be another process's.
        room = _room_on(index) if is_survey and index in _cards else None
        stats = torch._C._cuda_memoryStats(index)
        if index not in _cards:
            if not stats["reserved_bytes"]["all"]["peak"]:
                continue
            _cards[index], room = _Card(), _room_on(index)
        card = _cards[index]
        card.update(stats)
        if room is not None:
            free, total, fraction = room
            card.outside = max(total - free - (card.reserved or 0), 0)
            card.limit = min(total - card.outside, int(total * fraction))
    return _cards.values()


def _room_on(index: int) -> tuple[int, int, float] | None:
    """Gives a card's free and total bytes, and the job's fraction. The driver raises no error, and clears none."""
    if clock.captures:
        return None
    flags, is_active, mode = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(_RELAXED)
    _call_driver("cuDevicePrimaryCtxGetState", index, ctypes.byref(flags), ctypes.byref(is_active))
    if not is_active.value:
        return None
    free, total, bindings = ctypes.c_size_t(), ctypes.c_size_t(), torch._C
    before = bindings._cuda_exchangeDevice(index)
    # Another thread may be capturing unseen.
    _call_driver("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
    try:
        if _call_driver("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total)):
            return None
        if hasattr(bindings, "_cuda_getMemoryFraction"):
            return free.value, total.value, bindings._cuda_getMemoryFraction(index)
        return free.value, total.value, _fractions.get(index, 1.0)
    finally:
        _call_driver("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        bindings._cuda_maybeExchangeDevice(before)


def _before_reset(args: Any, kwargs: Any) -> Any:
    """What the job is about to forget is read first, whatever the budget."""
    index = args[0] if args and type(args[0]) is int else None
    gauge.read_now(is_survey=index not in _cards)
    return _cards.get(index) if index is not None else None


def _after_reset_of_counts(card: _Card, result: Any) -> None:
    if result is not RAISED:
        card.earlier_retries, card.earlier_frees = card.retries or 0, card.frees or 0


def start() -> None:
    bindings = torch._C
    allocator.follow(allocator.Source(_is_started, _read))
    for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
        if hasattr(bindings, name):
            wrap(bindings, name, _before_reset, lambda card, result: None)
    for name in ("_cuda_resetAccumulatedMemoryStats", "_accelerator_resetAccumulatedStats"):
        if hasattr(bindings, name):
            wrap(bindings, name, _before_reset, _after_reset_of_counts)
    if not hasattr(bindings, "_cuda_getMemoryFraction"):
        on_return(
            bindings, "_cuda_setMemoryFraction", lambda _, share, index: _fractions.update({index: share})
        )
    after_import("torch.optim.optimizer", _watch_optimizers)
    after_import("torch.utils.data.dataloader", _watch_loaders)


def _watch_optimizers(module: Any) -> None:
    """In a loop with no loader, only this read divides start-up from the first forward pass."""
    wrap(module.Optimizer, "add_param_group", lambda args, kwargs: gauge.read_if_due())


def _watch_loaders(module: Any) -> None:
    wrap(module.DataLoader, "__iter__", lambda args, kwargs: gauge.wake())
