"""Runs PyTorch's profiler so that the job sees nothing of it.

Each kind of message is stopped at its source. Descriptor 2 is the job's, its threads' and its children's.
"""

from __future__ import annotations

import re
import sys
import warnings
from _thread import get_ident
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any

from . import native

torch: Any = sys.modules["torch"]

# libkineto::Logger::severityLevel_, below which Kineto logs nothing.
_KINETO_LEVEL = native.integer("_ZN9libkineto6Logger14severityLevel_E")
_LEVEL_VARIABLE = "KINETO_LOG_LEVEL"
_SILENT = 100
_PROFILERS_MODULES = re.compile(r"torch\.(autograd|profiler|cuda)|_gpuprof")


class _ThisThread:
    """Stands for a filter's pattern of messages, so that the job's other threads keep their warnings."""

    def __init__(self) -> None:
        self._thread = get_ident()

    def match(self, _: str) -> bool:
        return get_ident() == self._thread


def quietly(action: Callable[[], str | None]) -> str | None:
    with ExitStack() as undo:
        # Dynamo would try to compile the profiler, in a step that is partly compiled.
        set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
        undo.callback(set_eval_frame, set_eval_frame(None))
        # The functions of warnings would make the job's own warnings show again.
        filters: Any = warnings.filters
        ignore = ("ignore", _ThisThread(), Warning, _PROFILERS_MODULES, 0)
        filters.insert(0, ignore)
        undo.callback(filters.remove, ignore)
        # The profiler's bindings print their C++ warnings. Under this one, a thread's become Python's.
        why: str | None = torch._C._disabled_torch_function_impl(action, (), (), {})
        return why


def can_silence_kineto() -> bool:
    return _KINETO_LEVEL is not None or not torch.autograd.kineto_available()


class KinetoLog:
    """Is silent for a whole capture, since CUPTI's threads log too. The job's profiler then gets its level back."""

    def __init__(self) -> None:
        self._jobs_level = _SILENT

    def silence(self, prepare: Callable[[], None]) -> None:
        """The first prepare in a process chooses the level, from the environment if that has one."""
        asked = native.getenv(_LEVEL_VARIABLE)
        self._take_level()
        try:
            with native.variable_set(_LEVEL_VARIABLE, str(_SILENT)) if asked else nullcontext():
                prepare()
        finally:
            self._take_level()
            if asked:
                self._jobs_level = int(asked) if asked.isdigit() else 0

    def _take_level(self) -> None:
        if _KINETO_LEVEL is not None and _KINETO_LEVEL.value != _SILENT:
            self._jobs_level, _KINETO_LEVEL.value = _KINETO_LEVEL.value, _SILENT

    def restore(self) -> None:
        if _KINETO_LEVEL is not None and _KINETO_LEVEL.value == _SILENT:
            _KINETO_LEVEL.value = self._jobs_level
