"""Marks in Python what the probes would mark in libtorch. Under --probes ebpf it only counts steps, for captures."""

from __future__ import annotations

from . import after_import, context, loaders, optimizers, ring, rivals, settings
from .dynamo import hide
from .pipe import send
from .ranges import as_range_end, as_range_start
from .wrappers import as_phase

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any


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
    setattr(autograd, engine, as_phase(backward, "backward", sends=settings.MARKS_TORCH))
    ranges.__enter__, ranges.__exit__ = as_range_start(enter), as_range_end(leave)
    after_import("torch.autograd.profiler", rivals.watch)
    after_import("torch.autograd.profiler_legacy", rivals.watch)
    after_import("torch.optim.optimizer", optimizers.mark)
    after_import("torch.utils.data.dataloader", loaders.mark)
    after_import("torch.distributed.distributed_c10d", context.follow_ranks)
    if settings.MARKS_ARCHIVES:
        after_import("torch.serialization", _mark_archives)
    if settings.MARKS_TORCH:
        after_import("torch.distributed.checkpoint.state_dict_saver", _mark_distributed_checkpoints)
        ring.say_torch_is_marked()


def _mark_archives(serialization: Any) -> None:
    """Pickling a tensor calls torch.save too, but only a checkpoint is written as an archive."""
    open_archive = serialization._open_zipfile_writer
    begin, end = ring.Mark("begin checkpoint", "checkpoint"), ring.Mark("end checkpoint", "checkpoint")

    class MarkedArchive:
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            ring.put(begin)
            try:
                self._archive = open_archive(*args, **kwargs)
            except BaseException:
                ring.put(end)
                raise

        def __enter__(self) -> Any:
            return self._archive.__enter__()

        def __exit__(self, *error: object) -> Any:
            try:
                return self._archive.__exit__(*error)
            finally:
                ring.put(end)

    hide(MarkedArchive.__init__, MarkedArchive.__enter__, MarkedArchive.__exit__)
    serialization._open_zipfile_writer = MarkedArchive


def _mark_distributed_checkpoints(saver: ModuleType) -> None:
    for name in ("save", "async_save", "save_state_dict"):
        if hasattr(saver, name):
            setattr(saver, name, as_phase(getattr(saver, name), "checkpoint"))
