"""Tells of each request that a card had no room for and, at exit, whether the job let the error end it.

The exception itself is never touched. PyTorch's allocator calls an observer before it raises, and any other error is
read from where Python leaves the one that nobody caught.
"""

from __future__ import annotations

import re
import sys
import weakref
from _thread import get_ident
from collections import deque
from contextlib import suppress
from functools import cache, partial
from time import monotonic_ns
from types import FrameType
from typing import Any

from . import after_import, attempt, neighbours, notes, settings
from .guard import after_fork, at_exit, on_return, stored

# After so many errors at once, one is told of in each interval. The last is always told, at exit.
_AT_ONCE, _INTERVAL_NS = 32, 100_000_000
# Who else is on the card is asked only if so much of it is outside the allocator.
_NOTABLE_SHARE = 0.03
_MAX_CHAINED, _MAX_PASSES = 16, 256

_IS_OUT_OF_MEMORY = (
    r"^out of memory \(2\)|(CUDA|HIP|RESOURCE_EXHAUSTED).*[Oo]ut of memory|_STATUS_ALLOC_FAILED"
)
# cuDNN and Accelerate give up with these, once they have caught an error for each thing that they tried.
_GAVE_UP = r"unable to find an engine|valid cuDNN algorithm|No executable batch size"
_REQUEST = r"(?:allocate|allocating|Requested *:) ([\d.]+) ?(bytes|[KMGT]?i?B)"
# Each is a phase, and the directory and the names of functions that show it.
_PHASES = (
    ("backward", "/torch/autograd/", ("backward", "_engine_run_backward")),
    ("optimizer", "/torch/optim/", ("step", "wrapper")),
    ("forward", "/torch/nn/", ("_call_impl",)),
    ("forward", "", ("training_step",)),
    ("eval", "", ("validation_step", "test_step", "predict_step", "prediction_step")),
)
# Inside a model, these turn gradients off for their own ends.
_HIDES_GRADIENTS = ("/torch/autograd/function.py", "/torch/utils/_contextlib.py", "/torch/distributed/")


class _Errors:
    def __init__(self) -> None:
        self.count = self._paid_until = 0
        self.last: dict[str, Any] = {}

    def add(self, figures: dict[str, object], stack: notes.Stack) -> None:
        self.count += 1
        is_between = bool(_passes) and all(each() is None for each in list(_passes))
        where = {"frames": stack, "phase": _phase_of(stack), "between_passes": is_between}
        self.last = {"count": self.count, "at": monotonic_ns(), **where, **figures}

    def may_tell(self) -> bool:
        now = monotonic_ns()
        if self._paid_until >= now + _AT_ONCE * _INTERVAL_NS:
            return False
        self._paid_until = max(self._paid_until, now) + _INTERVAL_NS
        return True

    def tell(self, ending: str) -> None:
        last = self.last
        if "card" in last and "others_bytes" not in last:
            total, reserved = last["total_bytes"], last.get("reserved_bytes", 0)
            if total - last.get("free_bytes", 0) - reserved > total * _NOTABLE_SHARE:
                has_context = sys.modules["torch._C"]._cuda_hasPrimaryContext(last["card"])
                last.update(neighbours.on(_properties(last["card"]), reserved if has_context else None))
        notes.send("out_of_memory", {**last, "ending": ending})


_errors = _Errors()
# The latest passes over a DataLoader. The mark of a fetch does not say that it was the last.
_passes: deque[weakref.ref[Any]] = deque(maxlen=_MAX_PASSES)
after_fork(_errors.__init__)  # type: ignore[misc]


@cache
def watch_exit(module: object = None) -> None:
    at_exit(_tell_ending)


def watch_torch(torch: Any) -> None:
    if settings.MARKS_TORCH and hasattr(torch._C, "_cuda_attach_out_of_memory_observer"):
        from . import stray

        watch_exit()
        # Attaching would initialise CUDA, so it waits in the queue of what PyTorch does once the job has.
        torch.cuda._queued_calls.insert(0, (partial(attempt, _attach), []))
        after_import("torch.utils.data.dataloader", _watch_loaders)
        stray.watch(torch)


def _watch_loaders(module: Any) -> None:
    on_return(module.DataLoader, "_get_iterator", lambda made, *args: _passes.append(weakref.ref(made)))


def _is_native() -> bool:
    """The cudaMallocAsync backend takes no observer, and lacks some figures."""
    return bool(sys.modules["torch._C"]._cuda_getAllocatorBackend() == "native")


def _attach() -> None:
    if _is_native():
        sys.modules["torch._C"]._cuda_attach_out_of_memory_observer(partial(attempt, _observe, get_ident()))


def _observe(first_thread: int, index: int, requested: int, limit: int, free: int) -> None:
    stack = notes.own_stack()
    if get_ident() != first_thread:
        # Autograd's threads have no frame of the job's, which is waiting for them in backward.
        others = {thread: notes.stack_of(frame) for thread, frame in sys._current_frames().items()}
        is_autograds = sys.modules["torch._C"]._current_graph_task_id() >= 0
        callers = [other for other in others.values() if other != stack and _phase_of(other) == "backward"]
        stack = (callers[0] if is_autograds and callers else others.get(first_thread, [])) + stack
    figures = {
        **_card(index),
        **_allocator(index),
        **_mode_of_model(),
        "requested_bytes": requested,
        "limit_bytes": limit,
        "free_bytes": free,
    }
    _errors.add(figures, stack)
    if _errors.may_tell():
        _errors.tell("")


def _mode_of_model() -> dict[str, object]:
    """Says whether the outermost module that is running is in eval mode, and was called with gradients off."""
    model, is_hidden, hides = None, False, False
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        hides = hides or any(part in code.co_filename for part in _HIDES_GRADIENTS)
        if code.co_name == "_call_impl" and "/torch/nn/" in code.co_filename:
            model, is_hidden = frame, hides
        frame = frame.f_back
    no_grad = not sys.modules["torch._C"].is_grad_enabled()
    return {
        "no_grad": None if no_grad and (is_hidden or model is None and hides) else no_grad,
        "eval_mode": model is not None and stored(model.f_locals.get("self"), "training") is False,
    }


def _phase_of(stack: notes.Stack) -> str:
    """The innermost wins, but for a forward pass inside backward or evaluation."""
    found = ""
    for function, file, _ in stack:
        for phase, directory, functions in _PHASES:
            if function in functions and directory in file and found not in ("backward", "eval"):
                found = phase
    return found


def _properties(index: int) -> Any:
    return sys.modules["torch.cuda"]._get_device_properties(index)


def _card(index: int) -> dict[str, object]:
    return {**notes.card(index), "total_bytes": _properties(index).total_memory}


def _allocator(index: int) -> dict[str, object]:
    from .switches import has_expandable_segments  # It needs PyTorch, which a JAX job lacks.

    held = sys.modules["torch._C"]._cuda_memoryStats(index)
    return {
        "allocated_bytes": held["allocated_bytes"]["all"]["current"],
        "reserved_bytes": held["reserved_bytes"]["all"]["current"],
        "split_bytes": held["inactive_split_bytes"]["all"]["current"],
        "expandable": has_expandable_segments(),
    }


def _text_of(error: BaseException) -> str:
    """str would run the job's code."""
    return error.args[0] if error.args and isinstance(error.args[0], str) else ""


def _is_allocators(error: BaseException) -> bool:
    return type(error).__name__ == "OutOfMemoryError" and type(error).__module__.startswith("torch")


def _is_out_of_memory(error: BaseException) -> bool:
    # A launcher's error quotes its worker's, further down.
    return _is_allocators(error) or bool(re.search(_IS_OUT_OF_MEMORY, _text_of(error).partition("\n")[0]))


def _tell_ending() -> None:
    # At a prompt, an error ends nothing.
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    chain: list[BaseException] = []
    while isinstance(uncaught, BaseException) and len(chain) < _MAX_CHAINED:
        chain.append(uncaught)
        uncaught = uncaught.__cause__ or uncaught.__context__
    ending = "other" if chain else ""
    if chain and _is_out_of_memory(chain[0]):
        ending = "raised"
        if not (_errors.count and _is_allocators(chain[0])):
            _add_unobserved(chain[0])
    elif any(_is_out_of_memory(error) or re.search(_GAVE_UP, _text_of(error)) for error in chain):
        ending = "follows"
    if _errors.count:
        _errors.tell(ending)


def _add_unobserved(error: BaseException) -> None:
    """This is for JAX, the cudaMallocAsync backend, and what CUDA and its libraries allocate for themselves."""
    stack, entry = [], error.__traceback__
    while entry is not None:
        stack += [(*frame[:2], entry.tb_lineno or 0) for frame in notes.stack_of(entry.tb_frame)[-1:]]
        entry = entry.tb_next
    figures: dict[str, object] = {}
    if size := re.search(_REQUEST, _text_of(error)):
        figures["requested_bytes"] = int(float(size[1]) * 1024 ** ("KMGT".find(size[2][0]) + 1))
    cuda: Any = sys.modules.get("torch.cuda")
    if cuda and cuda.is_initialized() and "RESOURCE_EXHAUSTED" not in _text_of(error):
        # The traceback still holds the job's tensors.
        with suppress(RuntimeError):
            figures.update(_card(index := cuda.current_device()))
            if _is_native() and sys.modules["torch._C"]._cuda_hasPrimaryContext(index):
                figures.update(_allocator(index), free_bytes=cuda.mem_get_info(index)[0])
    _errors.add(figures, stack)
