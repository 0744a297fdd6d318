"""Runs PyTorch's profiler so that the job sees nothing of it."""

from __future__ import annotations

import os
import re
import sys
import warnings
from contextlib import ExitStack, suppress

from . import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_STDERR = 2
# Kineto's log lines, and those of the profiler's C++ half.
_PROFILERS_LINE = re.compile(
    rb"(?:[A-Z]+:\d{4}-\d\d-\d\d [\d:.]+ +\d+:\d+ |\[[WIE][^]\n]*(?:kineto|profiler|collection)[^]\n]*\]).*\n"
)
_IGNORE = ("ignore", None, Warning, re.compile(r"torch\.(autograd|profiler|cuda)|_gpuprof"), 0)


def quietly(action: Callable[[], str | None]) -> str | None:
    with ExitStack() as undo:
        # Dynamo would try to compile the profiler, in a step that is partly compiled.
        set_eval_frame = sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame
        undo.callback(set_eval_frame, set_eval_frame(None))
        # The functions of warnings would make the job's own warnings show again.
        filters: Any = warnings.filters
        filters.insert(0, _IGNORE)
        undo.callback(filters.remove, _IGNORE)
        with suppress(OSError):  # The job may have closed its standard error.
            _hold_stderr(undo)
        return action()


def _hold_stderr(undo: ExitStack) -> None:
    """What the job's other threads write meanwhile is passed on afterwards."""
    real = undo.enter_context(open(os.dup(_STDERR), "wb", buffering=0))  # noqa: SIM115
    held = undo.enter_context(open(os.path.join(settings.DIRECTORY, f"stderr-{os.getpid()}"), "a+b"))  # noqa: SIM115
    os.unlink(held.name)

    def restore() -> None:
        os.dup2(real.fileno(), _STDERR)
        held.seek(0)
        if jobs_own := _PROFILERS_LINE.sub(b"", held.read()):
            with suppress(OSError):
                real.write(jobs_own)

    undo.callback(restore)
    os.dup2(held.fileno(), _STDERR)
