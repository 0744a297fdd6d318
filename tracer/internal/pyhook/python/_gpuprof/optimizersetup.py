"""Tells how the job's largest optimizer is set up: whether it updates tensors one by one, and what it could do."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any

from .context import tell, users_line
from .guard import stored

torch: Any = sys.modules["torch"]

_MAX_MADE = 64

# The lines that made the latest optimizers, by their ids.
_made_at: dict[int, str] = {}
_largest: Callable[[], Any] = type(None)
_most_tensors = 0


def note_making(optimizer: Any) -> None:
    if len(_made_at) >= _MAX_MADE:
        _made_at.clear()
    _made_at[id(optimizer)] = users_line()


def note_first_update(optimizer: Any) -> None:
    global _largest, _most_tensors
    tensors = sum(len(group["params"]) for group in _groups_of(optimizer))
    if not tensors or tensors < _most_tensors:
        return
    _largest, _most_tensors = weakref.ref(optimizer), tensors
    tell("optimizer.tensors", tensors)
    tell("optimizer.class", type(optimizer).__name__[:40])
    tell("optimizer.line", _made_at.get(id(optimizer), ""), unless="")
    tell_settings()


def tell_settings() -> None:
    """Loading a checkpoint can change these."""
    optimizer = _largest()
    group = max(_groups_of(optimizer), key=lambda group: len(group["params"]), default=None)
    if not group or not group["params"]:
        return
    with torch._C.DisableTorchFunction():
        tell("optimizer.on_card", group["params"][0].is_cuda)
        tell("optimizer.kernels", _kernels_of(group))
        tell("optimizer.best_kernels", _best_kernels_of(optimizer, group))
        tell("optimizer.counters_on_card", _reads_counters_from_card(optimizer, group), unless=False)


def _groups_of(optimizer: Any) -> list[dict[str, Any]]:
    return [
        group
        for group in stored(optimizer, "param_groups") or ()
        if type(group) is dict and "params" in group
    ]


def _kernels_of(group: dict[str, Any]) -> str:
    """PyTorch chooses foreach by itself only if it was given neither option."""
    if group.get("fused"):
        return "fused"
    if "foreach" not in group:
        return "own"
    is_default = group["foreach"] is None and group.get("fused") is None
    choose = stored(sys.modules["torch.optim.optimizer"], "_default_to_fused_or_foreach")
    is_foreach = (
        choose(group["params"][:1], bool(group.get("differentiable")))[1] if is_default else group["foreach"]
    )
    return "foreach" if is_foreach else "each_tensor"


def _best_kernels_of(optimizer: Any, group: dict[str, Any]) -> str:
    if group.get("differentiable"):
        return _kernels_of(group)
    # Adagrad's fused kernel is for the CPU.
    if "fused" in group and "Adagrad" not in type(optimizer).__name__:
        return "fused"
    return "foreach" if "foreach" in group else "own"


def _reads_counters_from_card(optimizer: Any, group: dict[str, Any]) -> bool:
    """A checkpoint that is loaded onto the card takes them there, and each then needs an item()."""
    if group.get("fused") or group.get("capturable") or "capturable" not in group:
        return False
    state = next(iter((stored(optimizer, "state") or {}).values()), None)
    counter = state.get("step") if type(state) is dict else None
    return isinstance(counter, torch.Tensor) and counter.is_cuda
