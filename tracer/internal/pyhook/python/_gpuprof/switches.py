"""Tells the settings of PyTorch's that can slow a job. They are looked at as a backward pass begins, now and then."""

from __future__ import annotations

import os
import sys
from time import monotonic_ns
from typing import Any

from . import convolutions, cudacalls, optimizersetup
from .context import tell, users_line
from .guard import after_fork, on_return, stored, wrap

torch: Any = sys.modules["torch"]

_FIRST_PASSES, _THEN_EVERY_NS = 4, 1_000_000_000
# This is Ampere's compute capability.
_FIRST_WITH_TF32 = 8

_passes = next_look_at = 0
_anomaly_line = ""


def mark() -> None:
    if hasattr(torch._C, "_cuda_init"):
        on_return(torch._C, "_cuda_init", _note_launch_blocking)
    wrap(torch.autograd.set_detect_anomaly, "__init__", _note_anomaly_line)
    wrap(torch.autograd.detect_anomaly, "__enter__", _note_anomaly_line)


def _note_launch_blocking(result: None) -> None:
    """CUDA reads the variable as it starts, so a change after that has no effect."""
    from . import native  # It needs PyTorch's libraries.

    if (value := native.getenv("CUDA_LAUNCH_BLOCKING")) is not None:
        tell("torch.launch_blocking", value == b"1")


def _note_anomaly_line(args: Any, kwargs: Any) -> None:
    """A framework may turn it off in each step."""
    global _anomaly_line
    if not _anomaly_line and (args[1:] or (kwargs.get("mode", True),))[0] is True:
        _anomaly_line = users_line()


def look(args: Any) -> None:
    """Takes the arguments of a backward pass."""
    global _passes, next_look_at
    # The compiler takes gradients too, and a checkpoint does within a pass.
    if torch._C._current_graph_task_id() != -1 or _is_compiling():
        return
    _passes += 1
    if _passes >= _FIRST_PASSES:
        next_look_at = monotonic_ns() + _THEN_EVERY_NS
    _tell_debugging()
    optimizersetup.tell_settings()
    tell("torch.compiled", _has_compiled(), unless=False)
    if torch.cuda.is_initialized():
        cudacalls.tell_lines()
        tell("torch.cudnn_benchmark", torch._C._get_cudnn_benchmark())
        tell("torch.expandable_segments", has_expandable_segments(), unless=False)
        _tell_precision(args[0] if args and type(args[0]) in (tuple, list) else args[:1])


def _tell_precision(roots: Any) -> None:
    card = torch.cuda.get_device_properties(torch._C._cuda_getDevice())
    tell("cuda.capability", f"{card.major}.{card.minor}")
    tell("cuda.sms", card.multi_processor_count)
    tell("torch.tf32_matmul", _allows_tf32("matmul"))
    tell("torch.tf32_conv", _allows_tf32("conv"))
    # Walking the graph costs a part of a pass. Most jobs need not, since convolutions use TF32 by default.
    if _passes == 1 and (card.major < _FIRST_WITH_TF32 or not _allows_tf32("conv")):
        tell("torch.fp32_conv_flops", convolutions.fp32_flops(roots))


def _is_compiling() -> bool:
    context = stored(sys.modules.get("torch._guards"), "TracingContext")
    return context is not None and context.try_get() is not None


def _tell_debugging() -> None:
    tell("torch.anomaly_detection", torch.is_anomaly_enabled(), unless=False)
    tell("torch.anomaly_detection.line", _anomaly_line, unless="")
    distributed = sys.modules.get("torch.distributed")
    if stored(distributed, "get_debug_level") and distributed and distributed.is_initialized():
        tell("torch.distributed_debug", distributed.get_debug_level().name)


def _has_compiled() -> bool:
    counters = stored(sys.modules.get("torch._dynamo.utils"), "counters") or {}
    return bool(counters.get("stats", {}).get("unique_graphs"))


def has_expandable_segments() -> bool:
    settings = os.environ.get("PYTORCH_ALLOC_CONF", "") + os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    return "expandable_segments:True" in settings.replace(" ", "")


def _allows_tf32(operation: str) -> bool:
    if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return False
    # From PyTorch 2.9, the older getters raise if the job has used the newer setters.
    if hasattr(torch._C, "_get_fp32_precision_getter"):
        return bool(torch._C._get_fp32_precision_getter("cuda", operation) == "tf32")
    return bool(
        torch._C._get_cublas_allow_tf32() if operation == "matmul" else torch._C._get_cudnn_allow_tf32()
    )


def _start_afresh() -> None:
    global _passes, next_look_at
    _passes = next_look_at = 0


after_fork(_start_afresh)
