"""Has the preloaded library time the calls in which PyTorch waits for CUDA, once the job starts to use that."""

from __future__ import annotations

from typing import Any

from . import time_cuda_calls
from .context import tell
from .guard import on_return
from .ring import Mark

# These are in the order of enum total, in preload.h.
_TOTALS = (
    "launches",
    "synchronizes",
    "synchronize_ns",
    "pinned_copy_ns",
    "pageable_copy_ns",
    "allocator_ns",
    "cudnn_search_ns",
)


def mark(torch: Any) -> None:
    numbers = [Mark(text).number for text in (*(f"reading {total}" for total in _TOTALS), "waited")]

    def start(result: None) -> None:
        tell("torch.waits_are_timed", all(numbers) and time_cuda_calls(*numbers), unless=True)

    on_return(torch._C, "_cuda_init", start)
