"""Bounds the memory that a capture takes in the job's process.

PyTorch keeps about 200 bytes of each operator while it records, and needs eight times as much to stop.
So the limit is on the number of operators, which must be enforced before the stop, even within one step.
"""

from __future__ import annotations

import ctypes
import os
import resource
import sys
from collections.abc import Iterator
from itertools import chain, repeat
from operator import length_hint
from pathlib import Path
from typing import Any

from . import native
from .context import read_text

torch: Any = sys.modules["torch"]

MIB = 1 << 20
# A capture may take half as much as the process has, within these bounds. With under LEAST it is skipped.
LEAST, _USUAL, _MOST = 16 * MIB, 192 * MIB, 2048 * MIB
# It may take only this share of what is free.
_SHARE_OF_FREE = 4
# An allowance for starting CUPTI, which no limit on operators reduces.
_CUPTI_BYTES = 256 * MIB
# These include the trace, since TMPDIR may be in memory. On a card, an operator also has a launch and a kernel.
_OPERATOR_BYTES, _CUDA_OPERATOR_BYTES = 2560, 5120
_STOP_FACTOR = 8
# Of each version of cgroups: its usual mount, its files of limits and of use, and its prefix in memory.stat.
_CGROUP_V1 = ("/sys/fs/cgroup/memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_")
_CGROUP_V2 = ("/sys/fs/cgroup", ("memory.max", "memory.high"), "memory.current", "")


def allowance(uses_card: bool) -> int:
    """Gives the bytes that a capture may take."""
    own = _read_table("/proc/self/status")
    # The job may come back to its peak, and its other ranks capture at the same time.
    shared = min(_free_in_node_and_cgroups(), default=sys.maxsize) // _local_ranks()
    free = min([shared - (own["VmHWM:"] - own["VmRSS:"]), *_free_under_rlimits(own)])
    if uses_card:
        free -= _CUPTI_BYTES
    return min(max(own["VmRSS:"] // 2, _USUAL), _MOST, free // _SHARE_OF_FREE)


def give_back() -> None:
    """glibc would keep most of what the profiler has freed."""
    if trim := native.function("malloc_trim", ctypes.c_int, ctypes.c_size_t):
        trim(0)


def _read_table(path: str | Path) -> dict[str, int]:
    """Reads lines of a name and a number of bytes, or of kB."""
    rows = (line.split() for line in read_text(path).splitlines())
    return {row[0]: int(row[1]) << 10 * ("kB" in row) for row in rows if row[1:] and row[1].isdecimal()}


def _free_in_node_and_cgroups() -> Iterator[int]:
    if (available := _read_table("/proc/meminfo").get("MemAvailable:")) is not None:
        yield available
    for line in read_text("/proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limits, usage, prefix = _CGROUP_V1 if controllers else _CGROUP_V2
        # Slurm limits an ancestor, and a container may have its own group mounted as the root.
        for group in (Path(name), *Path(name).parents):
            directory = Path(f"{mount}/{group}")
            stat = _read_table(directory / "memory.stat")
            cache = stat.get(prefix + "active_file", 0) + stat.get(prefix + "inactive_file", 0)
            for limit in limits:
                if (most := read_text(directory / limit)).isdecimal():
                    yield int(most) - int(read_text(directory / usage) or 0) + cache


def _free_under_rlimits(own: dict[str, int]) -> Iterator[int]:
    for limit, used in ((resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:")):
        if (most := resource.getrlimit(limit)[0]) != resource.RLIM_INFINITY:
            yield most - own[used]


def _local_ranks() -> int:
    if (ranks := os.environ.get("LOCAL_WORLD_SIZE", "")).isdecimal():
        return max(int(ranks), 1)
    usual_node = 8
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return min(torch.distributed.get_world_size(), usual_node) if is_distributed else 1


def _anonymous_bytes() -> int:
    return _read_table("/proc/self/status").get("RssAnon:", 0)


_OnEnd = ctypes.CFUNCTYPE(None)


class _Callback(ctypes.Structure):
    """at::RecordFunctionCallback. Its ten scopes are followed by options, which all stay false."""

    _fields_ = (
        ("on_start", ctypes.c_void_p),
        ("on_end", _OnEnd),
        ("probability", ctypes.c_double),
        ("scopes", ctypes.c_bool * 8),
        ("rest", ctypes.c_bool * 56),
    )


_add_callback = native.function(
    "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE", ctypes.c_uint64, _Callback
)
_remove_callback = native.function("_ZN2at14removeCallbackEm", None, ctypes.c_uint64)
# Work that is in flight keeps its copy of a callback after that is removed, so none is ever freed.
_callbacks: list[_Callback] = []
# So many samples make a full meter, which is then right to about a tenth.
_SAMPLES = 128


class Meter:
    """Counts the operators that are recorded, by sampling, and pauses the recording once they fill the allowance."""

    def __init__(self, allowed_bytes: int, uses_card: bool) -> None:
        self.allowed_bytes, self._uses_card = allowed_bytes, uses_card
        self._room, self._excess = repeat(None, _SAMPLES), repeat(False, sys.maxsize)
        self._handle = self._bytes_at_start = 0

    def prepare(self) -> None:
        self._bytes_at_start = _anonymous_bytes()

    def is_filled_by_warm_up(self) -> bool:
        """CUPTI fills its buffers from the time that it is prepared, when no operator is counted yet."""
        return self._uses_card and _anonymous_bytes() - self._bytes_at_start > self.allowed_bytes

    def start(self) -> None:
        # This runs no bytecode, so the job's signal handlers cannot run in it and lose their exceptions.
        on_sample = chain(self._room, map(torch.autograd._enable_record_function, self._excess)).__next__
        operators = self.allowed_bytes / (_CUDA_OPERATOR_BYTES if self._uses_card else _OPERATOR_BYTES)
        callback = _Callback(None, _OnEnd(on_sample), _SAMPLES / operators, (True,) * 8)
        _callbacks.append(callback)
        self._bytes_at_start = _anonymous_bytes()
        self._handle = _add_callback(callback)

    def stop(self) -> None:
        if self._handle:
            handle, self._handle = self._handle, 0
            _remove_callback(handle)
            if self.used() > 1:
                torch.autograd._enable_record_function(True)

    def used(self) -> float:
        """Gives a share of the allowance. Past 1 recording is paused, but a backward pass goes on to its end."""
        return (_SAMPLES - length_hint(self._room) + sys.maxsize - length_hint(self._excess)) / _SAMPLES

    def has_room_after(self, steps: int) -> bool:
        """Says whether one more step like these would fit."""
        used = self.used()
        if self._uses_card:
            # A CUDA graph runs many kernels and no operator, so those show only as CUPTI's buffers.
            used = max(used, _STOP_FACTOR * (_anonymous_bytes() - self._bytes_at_start) / self.allowed_bytes)
        return used * (steps + 1) / steps <= 1


def can_meter() -> bool:
    return _add_callback is not None and _remove_callback is not None
