"""Drives PyTorch's profiler for one capture. docs/gpu.md says when a capture is skipped."""

from __future__ import annotations

import os
import shutil
import sys
from contextlib import ExitStack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

torch: Any = sys.modules["torch"]

_STEP_MARK = "gpuprof::step"
_MIN_FREE_MIB = 256
_OTHER_CUPTI_CLIENTS = {"CUDA_INJECTION64_PATH": "Nsight", "KINETO_USE_DAEMON": "dynolog"}
_TEARDOWN = "TEARDOWN_CUPTI"


def obstacle(directory: str) -> str | None:
    """Says why a capture must not start, if there is a reason."""
    for variable, tool in _OTHER_CUPTI_CLIENTS.items():
        if variable in os.environ:
            return f"{variable} is set, as under {tool}, and CUPTI takes one client"
    if not hasattr(torch._C._profiler, "_RecordFunctionFast"):
        return f"PyTorch {torch.__version__} is older than 2.3"
    if torch.autograd._profiler_enabled():
        return "the job's own profiler was running"
    if shutil.disk_usage(directory).free < _MIN_FREE_MIB << 20:
        return f"TMPDIR has under {_MIN_FREE_MIB} MiB free"
    if _is_capturing_graph(_card_in_use()):
        return "the job was capturing a CUDA graph"
    return None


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


def _is_capturing_graph(card: int | None) -> bool:
    return (
        card is not None
        and card == torch.cuda.current_device()
        and bool(torch.cuda.is_current_stream_capturing())
    )


class Profiler:
    def __init__(self) -> None:
        self._card = _card_in_use()
        kinds = torch.profiler.ProfilerActivity
        self._profile = torch.profiler.profile(
            activities=[kinds.CPU] if self._card is None else [kinds.CPU, kinds.CUDA]
        )
        self._is_prepared = self._is_started = False

    def must_wait(self) -> bool:
        return _is_capturing_graph(self._card)

    def prepare(self) -> None:
        with self._on_card():
            self._profile.prepare_trace()
        self._is_prepared = True

    def start(self) -> None:
        self._is_started = True
        with self._on_card():
            self._profile.start_trace()

    def mark_step(self) -> None:
        with torch._C._profiler._RecordFunctionFast(_STEP_MARK):
            pass

    def drain(self) -> None:
        """Waits for the card, as stopping does."""
        if self._card is not None:
            torch.cuda.synchronize(self._card)

    def stop(self, is_cupti_wanted: bool) -> None:
        if not self._is_prepared:
            return
        if not self._is_started:
            self.start()  # That is the only way out of being prepared.
        if torch.autograd.kineto_available():
            # Older releases make a Python object of every event here, which takes ten times as long as the rest.
            self._profile.profiler._parse_kineto_results = lambda *_, **__: []
        if self._can_tear_down() and _TEARDOWN not in os.environ:
            # Kineto reads it again later, on a thread of its own, so it stays set. os.environ does not show it.
            os.putenv(_TEARDOWN, "0" if is_cupti_wanted else "1")
        try:
            with self._on_card():
                self._profile.stop_trace()
        finally:
            # An exception from a signal handler must not leave it recording.
            if torch.autograd._profiler_enabled():
                torch.autograd._disable_profiler()
                torch.autograd.profiler._run_on_profiler_stop()

    def free(self) -> None:
        """The profile is in a reference cycle, and many jobs turn the garbage collector off."""
        self._profile.profiler = None

    def save(self, path: str) -> None:
        self._profile.export_chrome_trace(path)

    def silence_in_child(self) -> None:
        """A loader's worker would otherwise record events for as long as it lives."""
        torch.autograd._enable_record_function(False)

    def _can_tear_down(self) -> bool:
        """CUPTI slows training until it is torn down. Before CUDA 12.6, doing so can crash CUDA graphs."""
        version = torch.version.cuda
        return self._card is not None and bool(version) and tuple(map(int, version.split(".")[:2])) >= (12, 6)

    def _on_card(self) -> ExitStack:
        stack = ExitStack()
        if self._card is not None:
            stack.enter_context(torch.cuda.device(self._card))
        return stack
