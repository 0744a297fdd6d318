"""Marks in Python what the probes would mark in libtorch. Under --probes ebpf it only counts steps, for captures."""

from __future__ import annotations

from time import monotonic_ns
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import after_import, attempt, captures, context, loaders, optimizers, ring, settings, switches
from .guard import RAISED, around, attempt_unseen, wrap
from .pipe import send
from .ranges import as_range_end, as_range_start
from .wrappers import phase_marks

if TYPE_CHECKING:
    from .guard import After, Before


def mark(torch: ModuleType) -> None:
    try:
        autograd, ranges = torch.autograd, torch.autograd.profiler.record_function
        # Before PyTorch 2.3 nothing lies between backward and the engine.
        engine = "_engine_run_backward" if hasattr(autograd, "_engine_run_backward") else "backward"
        backward, enter, leave = getattr(autograd, engine), ranges.__enter__, ranges.__exit__
    except AttributeError as error:
        if settings.MARKS_TORCH:
            send(f"unhooked PyTorch {getattr(torch, '__version__', '')} lacks its marks: {str(error)[:200]}")
        return
    marks = phase_marks("backward", settings.MARKS_TORCH)
    if settings.MARKS_TORCH and torch.version.cuda:
        marks = _mark_cuda(torch, marks)
    attempt(switches.mark)
    setattr(autograd, engine, around(backward, _with_switches(marks[0]), marks[1]))
    ranges.__enter__, ranges.__exit__ = as_range_start(enter), as_range_end(leave)
    after_import("torch.autograd.profiler", captures.watch_job_profilers)
    after_import("torch.autograd.profiler_legacy", captures.watch_job_profilers)
    after_import("torch.optim.optimizer", optimizers.mark)
    after_import("torch.utils.data.dataloader", loaders.mark)
    after_import("torch.distributed.distributed_c10d", context.follow_ranks)
    if settings.MARKS_ARCHIVES:
        after_import("torch.serialization", _mark_archives)
    if settings.MARKS_TORCH:
        after_import("torch.distributed.checkpoint.state_dict_saver", _mark_distributed_checkpoints)
        ring.say_torch_is_marked()


def _with_switches(begin: Before) -> Before:
    def before(args: Any, kwargs: Any) -> Any:
        if monotonic_ns() >= switches.next_look_at:
            attempt_unseen(switches.look, args)
        return begin(args, kwargs)

    return before


def _mark_cuda(torch: Any, backward_marks: tuple[Before, After]) -> tuple[Before, After]:
    from . import clock, cudacalls, graphs, nvtx, torchmemory

    after_import("torch.cuda.graphs", graphs.mark)
    attempt(nvtx.mark, torch._C._nvtx)
    attempt(torchmemory.start)
    if not settings.TIMES_DEVICE:
        return backward_marks
    clock.start()
    attempt(cudacalls.mark, torch)
    optimizers.on_first_update = clock.clock.note_optimizer
    return clock.clock.around_backward(*backward_marks)


def _mark_archives(serialization: Any) -> None:
    """Pickling a tensor calls torch.save too, but only a checkpoint is written as an archive."""
    begin, end = ring.Mark("begin checkpoint", "checkpoint"), ring.Mark("end checkpoint", "checkpoint")

    def before_opening(args: Any, kwargs: Any) -> bool:
        ring.put(begin)
        return True

    def after_opening(token: bool, result: Any) -> None:
        if result is RAISED:
            ring.put(end)

    for archive in (serialization._open_zipfile_writer_file, serialization._open_zipfile_writer_buffer):
        wrap(archive, "__init__", before_opening, after_opening)
        wrap(archive, "__exit__", lambda args, kwargs: True, lambda token, result: ring.put(end))


def _mark_distributed_checkpoints(saver: ModuleType) -> None:
    for name in ("save", "async_save", "save_state_dict"):
        if hasattr(saver, name):
            wrap(saver, name, *phase_marks("checkpoint"))
