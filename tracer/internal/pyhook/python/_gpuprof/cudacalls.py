"""Has the preloaded library time PyTorch's calls to CUDA once the job starts that, and finds the lines that make most."""

from __future__ import annotations

from functools import partial
from typing import Any

from . import attempt, notes, time_cuda_calls
from .context import tell, users_line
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
    "fp32_matmul_flops",
)
_MAX_LINES = 256

# Each counts samples by their total, their line and whether that is in a module. Start-up's are left out.
_waits: dict[tuple[str, str, bool], int] = {}
_products: dict[tuple[str, str, bool], int] = {}
_has_trained = False


def mark(torch: Any) -> None:
    numbers = [Mark(text).number for text in (*(f"reading {total}" for total in _TOTALS), "waited")]

    def start(result: None) -> None:
        is_timed = all(numbers) and time_cuda_calls(partial(attempt, _note_line), *numbers)
        tell("torch.waits_are_timed", is_timed, unless=True)

    on_return(torch._C, "_cuda_init", start)


def _note_line(total: int) -> None:
    """This can come between any two of the main thread's instructions, as a signal's handler does."""
    counts = _products if _TOTALS[total] == "fp32_matmul_flops" else _waits
    if _has_trained and len(counts) < _MAX_LINES:
        stack = notes.own_stack()
        key = _TOTALS[total], users_line(stack), any(frame[0] == "_call_impl" for frame in stack)
        counts[key] = counts.get(key, 0) + 1


def tell_lines() -> None:
    global _has_trained
    _has_trained = True
    if waits := _waits.copy():
        total, line, is_in_model = max(waits, key=waits.__getitem__)
        tell("torch.commonest_wait", total)
        tell("torch.commonest_wait.in_model", is_in_model)
        tell("torch.commonest_wait.line", line, unless="")
    if products := _products.copy():
        tell("torch.fp32_matmul.line", max(products, key=products.__getitem__)[1], unless="")
