"""Calls the CUDA driver directly, where PyTorch would hide a call's status or add to its cost."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_float, c_size_t, c_void_p

BLOCKING_SYNC, DISABLE_TIMING, NON_BLOCKING = 1, 2, 1

driver = ctypes.CDLL("libcuda.so.1")


def must(status: int) -> None:
    if status:
        raise RuntimeError(f"the driver returned error {status}")


def made(function: str, *arguments: object) -> c_void_p:
    """Calls a function whose first argument receives a handle."""
    handle = c_void_p()
    must(getattr(driver, function)(byref(handle), *arguments))
    return handle


def new_stream() -> c_void_p:
    return made("cuStreamCreate", NON_BLOCKING)


def new_memory() -> c_void_p:
    return made("cuMemAlloc_v2", c_size_t(2 << 20))


def recorded_event(stream: c_void_p | None = None, flags: int = 0) -> c_void_p:
    event = made("cuEventCreate", flags)
    must(driver.cuEventRecord(event, stream))
    return event


def allocate() -> int:
    """Gives only the status. The memory is lost."""
    return int(driver.cuMemAlloc_v2(byref(c_void_p()), c_size_t(2 << 20)))


def elapsed_time(start: c_void_p, end: c_void_p) -> int:
    """Gives only the status."""
    return int(driver.cuEventElapsedTime(byref(c_float()), start, end))
