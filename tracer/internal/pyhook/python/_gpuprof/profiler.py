"""Drives PyTorch's profiler for one capture. docs/gpu.md says when a capture is skipped."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any

from . import cupti, memory, native, quiet

torch: Any = sys.modules["torch"]

_STEP_MARK = "gpuprof::step"
_MIN_FREE_MIB = 256
# PyTorch sets these as it starts a profiler in a job that compiles CUDA graphs.
_SET_BY_START = (cupti.TEARDOWN, "DISABLE_CUPTI_LAZY_REINIT")
# With up to this share of its allowance, a capture that has run out still saves its whole steps.
_MOST_TO_SAVE = 1.1
_PROFILE_IT = "run torch.profiler on fewer steps or on part of one, and give its trace to `gpuprof import`"
JOB_PROFILER_WAS_RUNNING = "the job's own profiler was running | give its trace to `gpuprof import`"
_is_kineto_stopped = getattr(torch._C._autograd, "_is_kineto_stopped", bool)
# torch::autograd::profiler::disableProfilerInChildThread, which the oldest releases lack.
_leave_session = native.function("_ZN5torch8autograd8profiler28disableProfilerInChildThreadEv", None)


def end_ranges(ranges: dict[int, Any]) -> None:
    """A range from one session that ends in the next writes to freed memory. Ending it twice does no harm."""
    while ranges:
        record = ranges.popitem()[1].record
        with torch._C.DisableTorchFunctionSubclass():
            torch.ops.profiler._record_function_exit._RecordFunction(record)


def _card_in_use() -> int | None:
    """Stopping synchronizes the current card, which would take memory on it if the job had never used it."""
    if not torch.cuda.is_initialized():
        return None
    cards = [torch.cuda.current_device(), *range(torch.cuda.device_count())]
    return next((card for card in cards if torch._C._cuda_hasPrimaryContext(card)), None)


def _put_back(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is not None:
            os.environ[name] = value
        elif name in os.environ:
            del os.environ[name]


class Profiler:
    """Its reasons are in the form that captures.py sends."""

    def __init__(self) -> None:
        self._card = _card_in_use()
        uses_card = self._card is not None
        kinds = torch.profiler.ProfilerActivity
        self._profile = torch.profiler.profile(
            activities=[kinds.CPU, kinds.CUDA] if uses_card else [kinds.CPU]
        )
        # Otherwise it would use up a warning that the job's own profiler gives once.
        self._profile.acc_events = True
        self._meter = memory.Meter(memory.allowance(uses_card), uses_card)
        self._log = quiet.KinetoLog()
        self._undo = ExitStack()
        self._is_prepared = self._is_started = False

    def obstacle(self, directory: str) -> str | None:
        """Says why it must not be prepared, if there is a reason."""
        if not hasattr(torch._C._profiler, "_RecordFunctionFast"):
            return f"PyTorch {torch.__version__} is older than 2.3 | upgrade it"
        if not quiet.can_silence_kineto() or not memory.can_meter():
            return f"this build of PyTorch {torch.__version__} hides what a capture needs | {_PROFILE_IT}"
        if torch.autograd._profiler_enabled():
            return JOB_PROFILER_WAS_RUNNING
        if shutil.disk_usage(directory).free < _MIN_FREE_MIB << 20:
            return f"TMPDIR has under {_MIN_FREE_MIB} MiB free | free space there, or set it to another directory"
        if self.must_wait():
            return "the job was capturing a CUDA graph | capture later steps"
        if self._meter.allowed_bytes < memory.LEAST:
            return "the job is too near its memory limit | give it more memory"
        return cupti.obstacle(self._card is not None)

    def must_wait(self) -> bool:
        """It must while the job captures a CUDA graph."""
        is_on_card = self._card is not None and self._card == torch.cuda.current_device()
        return is_on_card and bool(torch.cuda.is_current_stream_capturing())

    def is_in_backward(self) -> bool:
        """Autograd puts a thread's profiler back after each node, so one that stops here would come back."""
        return bool(torch._C._current_graph_task_id() != -1)

    def prepare(self, make_way: Callable[[str], None]) -> None:
        cupti.watch_imports(make_way)
        cupti.watch_sessions(make_way, self._undo)
        self._undo.callback(self._log.restore)
        cupti.kineto_is_attached = True
        self._log.silence(self._prepare)

    def _prepare(self) -> None:
        with self._on_card():
            self._profile.prepare_trace()
        self._is_prepared = True
        self._meter.prepare()

    def start(self) -> None:
        self._is_started = True
        own = {name: os.environ.get(name) for name in _SET_BY_START}
        try:
            with self._on_card():
                self._profile.start_trace()
        finally:
            _put_back(own)
        if torch.autograd.kineto_available():
            # The trace's reader can then tell a job on the CPU from one whose GPU went unrecorded.
            self._profile.add_metadata_json("gpuprof_uses_card", "false" if self._card is None else "true")
        self._meter.start()

    def mark_step(self) -> None:
        with torch._C._profiler._RecordFunctionFast(_STEP_MARK):
            pass

    def overflow(self) -> str | None:
        """Says why the open step is not being recorded whole, if it is not."""
        if self._meter.used() > 1 if self._is_started else self._meter.is_filled_by_warm_up():
            return self._out_of_memory()
        if self._is_started and self._card is not None and _is_kineto_stopped():
            return f"CUPTI's buffer filled | {_PROFILE_IT}"
        return None

    def lack_of_room(self, steps: int) -> str | None:
        """Says why there should be no step after so many, if there is a reason."""
        return None if self._meter.has_room_after(steps) else self._out_of_memory()

    def _out_of_memory(self) -> str:
        mib = self._meter.allowed_bytes // memory.MIB
        return f"its events would take over {mib} MiB of the job's memory | {_PROFILE_IT}"

    def is_too_large_to_save(self) -> bool:
        return self._meter.used() > _MOST_TO_SAVE

    def stop(self, keeps_events: bool, is_cupti_wanted: bool) -> None:
        if not self._is_prepared:
            return
        if not self._is_started:
            self.start()  # That is the only way out of being prepared.
        try:
            self._meter.stop()
            if not keeps_events and _leave_session and torch.autograd._profiler_enabled():
                # A stop would process the events. Starting again frees them, and leaves nothing to process.
                _leave_session()
                self._profile.profiler._start_trace()
            # This would make a Python object of every event, which takes ten times as long as the rest.
            self._profile.profiler._parse_kineto_results = lambda *_, **__: []
            with self._on_card():
                if self._card is None:
                    self._profile.stop_trace()
                else:
                    cupti.stop_kineto(self._profile.stop_trace, is_cupti_wanted)
        finally:
            # An exception from a signal handler must not leave it recording.
            if torch.autograd._profiler_enabled():
                torch.autograd._disable_profiler()
                torch.autograd.profiler._run_on_profiler_stop()

    def free(self) -> None:
        # The profile is in a reference cycle, and many jobs turn the garbage collector off.
        self._profile.profiler = None
        self._undo.close()
        if self._is_started:
            memory.give_back()

    def save(self, path: str) -> None:
        if torch.autograd.kineto_available():
            self._profile.export_chrome_trace(path)
            return
        # PyTorch would merge operators of one name that nest, or seem to because they start in one microsecond.
        inner = self._profile.profiler
        events = type(inner)._parse_kineto_results(inner, inner.kineto_results)
        torch.autograd.profiler_util.EventList(events).export_chrome_trace(path)

    def silence_in_child(self) -> None:
        """A loader's worker would otherwise record events for as long as it lives."""
        torch.autograd._enable_record_function(False)
        self._undo.close()

    def _on_card(self) -> Any:
        return nullcontext() if self._card is None else torch.cuda.device(self._card)
